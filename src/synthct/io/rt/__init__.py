"""DICOM-RT: structures, plans, doses and registrations."""
