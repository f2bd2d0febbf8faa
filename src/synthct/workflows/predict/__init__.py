"""`synthct predict`."""
