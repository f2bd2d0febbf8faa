"""Checks and tolerances for dose comparisons."""
