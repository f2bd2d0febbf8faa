"""`synthct challenge`."""
