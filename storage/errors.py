class StorageError(Exception):
    """What was asked of the archive or the record can't be done. The message says why."""
