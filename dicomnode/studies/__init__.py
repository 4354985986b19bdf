"""Which animal, day and phase a scan belongs to."""

from dicomnode.studies.identity import identify, identity_doubts
from dicomnode.studies.wording import parse_timepoint

__all__ = ["identify", "identity_doubts", "parse_timepoint"]
