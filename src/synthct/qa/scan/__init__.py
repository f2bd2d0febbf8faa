"""Checks on a scan and its synthetic CT."""
