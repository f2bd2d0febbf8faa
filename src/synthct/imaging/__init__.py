"""Masks, bias correction, registration and phantoms."""
