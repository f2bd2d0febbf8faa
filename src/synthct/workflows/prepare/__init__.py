"""`synthct prepare`."""
