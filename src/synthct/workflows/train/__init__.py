"""`synthct train`."""
