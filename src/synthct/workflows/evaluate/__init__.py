"""`synthct evaluate`."""
