"""Formats that hold a whole volume in one file: NIfTI, MetaImage and NRRD."""
