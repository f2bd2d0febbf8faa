"""The DICOM service and its queue."""
