"""Volumes in, labels and numbers out. Knows no DICOM, SQL or network."""
