"""`synthct dose`."""
