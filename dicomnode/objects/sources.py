"""Repaired copies of the source's headers, from which highdicom takes patient, study and geometry.

Identifiers are repeated verbatim, valid or not: an archive files our objects by them.
"""

import logging
import re
import uuid
from datetime import date

from pydicom import Dataset
from pydicom.datadict import dictionary_VR
from pydicom.uid import CTImageStorage
from pydicom.valuerep import MAX_VALUE_LEN

from dicomnode.formats.headers import text
from dicomnode.formats.stacks import SERIES_KEY, Stack
from dicomnode.formats.write_series import decimals, plane_attributes

logger = logging.getLogger(__name__)

_REQUIRED = (
    "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate",
    "StudyTime", "ReferringPhysicianName",
)  # fmt: skip
_OPTIONAL = ("IssuerOfPatientID", "StudyDescription", "Manufacturer", "ManufacturerModelName")


def source_images(stack: Stack) -> dict[int, Dataset]:
    """Return a small, valid header for each slice, by its index on the grid."""
    shared = _shared(stack)
    images = {}
    for index, one in stack.slices.items():
        image = images[index] = Dataset(dict(shared.items()))
        image.SOPInstanceUID = one.uid
        # The grid's position, not the header's: readers refuse a SEG whose rounded positions
        # make its spacing uneven.
        image.ImagePositionPatient = decimals(stack.grid.position_mm([index, 0, 0]))
    return images


def parse_date(written: str) -> date | None:
    """Read a date whose year comes first. Any other order is ambiguous."""
    match = re.fullmatch(r"([12][0-9]{3})[-./]?([0-9]{2})[-./]?([0-9]{2})", written)
    try:
        return date(*map(int, match.groups())) if match else None
    except ValueError:
        return None


def printable(value: str) -> str:
    return "".join(character if character.isprintable() else " " for character in value)


def shortened(value: str, most_bytes: int) -> str:
    """Return text that is valid as one value of a short string."""
    encoded = printable(value).replace("\\", "/").encode()
    return encoded[:most_bytes].decode(errors="ignore").strip()


def _shared(stack: Stack) -> Dataset:
    header, grid, shared = stack.header, stack.grid, Dataset()
    shared.SpecificCharacterSet = "ISO_IR 192"
    shared.SOPClassUID, shared.Modality = CTImageStorage, "CT"
    for keyword in SERIES_KEY:
        setattr(shared, keyword, text(header, keyword))
    for keyword in _REQUIRED + _OPTIONAL:
        written = text(header, keyword)
        if (valid := _repaired(keyword, written)) != written:
            logger.info("%s %r is not valid, so results carry %r", keyword, written, valid)
        if valid or keyword in _REQUIRED:
            setattr(shared, keyword, valid)
    # Derived from the series, so that all of its results share one frame.
    made_up_frame = f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, shared.SeriesInstanceUID).int}"
    shared.FrameOfReferenceUID = text(header, "FrameOfReferenceUID") or made_up_frame
    shared.Rows, shared.Columns = grid.shape[1:]
    for keyword, value in plane_attributes(grid).items():
        setattr(shared, keyword, value)
    shared.SpacingBetweenSlices = shared.SliceThickness
    if any(one.lossy for one in stack.slices.values()):
        shared.LossyImageCompression = "01"
    return shared


def _repaired(keyword: str, written: str) -> str:
    representation = dictionary_VR(keyword)
    if keyword == "PatientSex":
        return written.upper() if written.upper() in ("M", "F", "O") else ""
    if representation == "DA":
        return f"{day:%Y%m%d}" if (day := parse_date(written)) else ""
    if representation == "TM":
        return _valid_time(written)
    if representation == "PN":
        groups = shortened(written, 64).split("=")[:3]
        return "=".join("^".join(group.split("^")[:5]) for group in groups)
    return shortened(written, MAX_VALUE_LEN[representation])


def _valid_time(written: str) -> str:
    compact = written.replace(":", "")
    match = re.fullmatch(r"([0-9]{2})(?:([0-9]{2})(?:([0-9]{2})(?:\.[0-9]{1,6})?)?)?", compact)
    if match is None:
        return ""
    hour, minute, second = (int(part or 0) for part in match.groups())
    return compact if hour < 24 and minute < 60 and second < 60 else ""
