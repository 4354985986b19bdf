"""Scans in, and label files out."""
