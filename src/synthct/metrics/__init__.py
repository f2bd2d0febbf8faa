"""Scores of an image or a dose against its reference."""
