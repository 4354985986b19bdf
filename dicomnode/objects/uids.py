"""UIDs that show by themselves that lungnode made them. Light to import.

Each is a version 8 UUID under the root 2.25 (PS3.5 B.2) that starts with a fixed mark, so a result
is recognised when a PACS sends it back, with no database and whatever became of its header.
"""

import re
import secrets

_MARK = int.from_bytes(b"lungnd") << 80 | 8 << 76 | 0b10 << 62
_FIXED_BITS = (2**52 - 1) << 76 | 0b11 << 62


def new_uid() -> str:
    """Return a UID for a result's series or instance."""
    return f"2.25.{_MARK | secrets.randbits(128) & ~_FIXED_BITS}"


def is_ours(uid: str) -> bool:
    """Tell whether a SOP Instance UID or Series Instance UID came from `new_uid`."""
    match = re.fullmatch(r"2\.25\.([0-9]{39})", uid)
    return match is not None and int(match[1]) & (_FIXED_BITS | -1 << 128) == _MARK
