"""The `synthct dose` commands."""
