"""One CT slice's header, checked once, before any pixel is decoded."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid

from dicomnode.formats.headers import named, number, numbers, text
from inference.results import AnalysisError
from inference.volume import Array

MOST_ROWS_OR_COLUMNS = 4096

_MULTI_FRAME = (uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage)
_LOSSY_SYNTAXES = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless)
# These may hold either kind, and an encoder that lost something doesn't always say so.
_MAYBE_LOSSY_SYNTAXES = (uid.JPEG2000, uid.HTJ2K)


@dataclass(frozen=True, eq=False)
class Slice:
    path: Path
    header: Dataset
    uid: str
    shape: tuple[int, int]
    position_mm: Array
    directions: Array
    """2×3: unit vectors to the next row and to the next column."""
    pixel_mm: Array
    """Between rows and between columns."""
    slope: float
    intercept: float
    """With `slope`, turns stored values into grey that rises with density."""
    inverted: bool
    lossy: bool


def is_ct_volume_part(header: Dataset) -> bool:
    """Tell a scan, even in a form that is refused, from a scout, a report or another modality."""
    return text(header, "SOPClassUID") in (uid.CTImageStorage, *_MULTI_FRAME) and not _is_scout(
        header
    )


def why_no_slice(header: Dataset) -> str | None:
    """Return why an object is no part of a CT volume, or None if it may be."""
    sop_class = uid.UID(text(header, "SOPClassUID"))
    if sop_class in _MULTI_FRAME or number(header, "NumberOfFrames", 1) > 1:
        return f"is multi-frame ({sop_class.name}), which is not supported"
    if sop_class != uid.CTImageStorage:
        return f'has {named("SOPClassUID")} "{sop_class.name}", not CT Image Storage'
    if _is_scout(header):
        return "is a scout view"
    if not text(header, "ImagePositionPatient"):
        return f"lacks {named('ImagePositionPatient')}"
    return None


def parse_slice(path: Path, header: Dataset) -> Slice:
    try:
        _check_pixel_format(header)
        slope, intercept, inverted = _rescale(header)
        return Slice(
            path,
            header,
            uid=required_uid(header, "SOPInstanceUID"),
            shape=(_size(header, "Rows"), _size(header, "Columns")),
            position_mm=numbers(header, "ImagePositionPatient", 3),
            directions=_directions(header),
            pixel_mm=_pixel_mm(header),
            slope=slope,
            intercept=intercept,
            inverted=inverted,
            lossy=_is_lossy(header),
        )
    except AnalysisError as error:
        raise AnalysisError(f"In {path.name}, {error} Export the scan again.") from error


def required_uid(header: Dataset, keyword: str) -> str:
    if not (value := text(header, keyword)):
        raise AnalysisError(f"{named(keyword)} is missing or empty.")
    return value


def _is_scout(header: Dataset) -> bool:
    return "LOCALIZER" in text(header, "ImageType").upper()


def _check_pixel_format(header: Dataset) -> None:
    for keyword, allowed in (
        ("PhotometricInterpretation", ("MONOCHROME2", "MONOCHROME1")),
        ("SamplesPerPixel", ("1",)),
        ("BitsAllocated", ("16", "8", "32")),
    ):
        if (value := text(header, keyword)) not in allowed:
            raise AnalysisError(f'{named(keyword)} is "{value}", not {" or ".join(allowed)}.')
    if not 8 <= (bits := number(header, "BitsStored")) <= 32:
        raise AnalysisError(f"{named('BitsStored')} is {bits:g}, not 8 to 32.")
    if "ModalityLUTSequence" in header:
        raise AnalysisError(f"{named('ModalityLUTSequence')} is not supported; a rescale is.")


def _size(header: Dataset, keyword: str) -> int:
    size = int(number(header, keyword))
    if not 2 <= size <= MOST_ROWS_OR_COLUMNS:
        raise AnalysisError(f"{named(keyword)} is {size}, outside 2 to {MOST_ROWS_OR_COLUMNS}.")
    return size


def _directions(header: Dataset) -> Array:
    cosines = numbers(header, "ImageOrientationPatient", 6).reshape(2, 3)
    # Loose enough for cosines that were rounded to two decimals.
    if np.abs(cosines @ cosines.T - np.eye(2)).max() > 0.02:
        raise AnalysisError(
            f"{named('ImageOrientationPatient')} is {cosines.ravel().tolist()}, "
            "but should be two unit vectors at a right angle."
        )
    return np.asarray(cosines / np.linalg.norm(cosines, axis=1, keepdims=True))[::-1]


def _pixel_mm(header: Dataset) -> Array:
    pixel_mm = numbers(header, "PixelSpacing", 2)
    if pixel_mm.min() < 1e-4:
        raise AnalysisError(f"{named('PixelSpacing')} is {pixel_mm.tolist()}, not a pixel size.")
    return pixel_mm


def _rescale(header: Dataset) -> tuple[float, float, bool]:
    slope, intercept = number(header, "RescaleSlope", 1), number(header, "RescaleIntercept", 0)
    if slope == 0:
        raise AnalysisError(f"{named('RescaleSlope')} is 0, which leaves no image.")
    # MONOCHROME1 shows low values white. Where the rescale already turns them round, or promises
    # HU, that concerns only the display.
    white_is_low = text(header, "PhotometricInterpretation") == "MONOCHROME1"
    if not white_is_low or slope < 0 or text(header, "RescaleType") == "HU":
        return slope, intercept, False
    signed = number(header, "PixelRepresentation")
    lowest_plus_highest = -1 if signed else 2 ** number(header, "BitsStored") - 1
    return -slope, intercept + slope * lowest_plus_highest, True


def _is_lossy(header: Dataset) -> bool:
    syntax, declared = header.file_meta.get("TransferSyntaxUID"), "LossyImageCompression"
    if syntax in _MAYBE_LOSSY_SYNTAXES:
        return text(header, declared) != "00"
    return syntax in _LOSSY_SYNTAXES or text(header, declared) == "01"
