"""Resampling of images, and rasterisation of contours."""
