"""DICOM images: finding, stacking and writing them."""
