"""`synthct demo`."""
