"""Safe writing, paths, checksums and format versions."""
