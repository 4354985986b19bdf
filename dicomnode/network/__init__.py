"""DICOM over the network: the receiver, and the sender that empties the outbox."""
