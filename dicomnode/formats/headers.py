"""Reads headers and their values, with errors that name the file, the tag and the attribute."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from pydicom import Dataset, dcmread
from pydicom.datadict import tag_for_keyword
from pydicom.multival import MultiValue
from pydicom.tag import Tag

from inference.results import AnalysisError
from inference.volume import Array


def read_header(path: Path) -> Dataset:
    try:
        return dcmread(path, stop_before_pixels=True)
    except Exception as error:  # pydicom has no one exception for a damaged file.
        raise AnalysisError(f"{path.name} can't be read as DICOM: {error}") from error


def readable_part(header: Dataset) -> Dataset:
    """Return a header without its damaged values, to describe a series that failed on them."""
    readable = Dataset()
    for tag in list(header.keys()):
        with suppress(Exception):
            readable.add(header[tag])
    return readable


def named(keyword: str) -> str:
    return f"{keyword} {Tag(tag_for_keyword(keyword) or keyword)}"


def text(header: Dataset, keyword: str) -> str:
    """Return a value as it was written, or "" if it is absent or empty."""
    try:
        value = header.get(keyword)
    except Exception as error:  # Values are parsed on first use, so damage shows only now.
        raise AnalysisError(f"{named(keyword)} can't be read: {error}") from error
    if isinstance(value, MultiValue):
        return "\\".join(map(str, value))
    return "" if value is None else str(value).strip()


def numbers(header: Dataset, keyword: str, count: int) -> Array:
    written = text(header, keyword)
    if not written:
        raise AnalysisError(f"{named(keyword)} is missing or empty.")
    try:
        values = np.array([float(part) for part in written.split("\\")])
    except ValueError:
        values = np.array([])
    if len(values) != count or not (np.abs(values) < 1e12).all():
        expected = "a number" if count == 1 else f"{count} numbers"
        raise AnalysisError(f'{named(keyword)} is "{written[:100]}", but should be {expected}.')
    return values


def number(header: Dataset, keyword: str, default: float | None = None) -> float:
    if default is not None and not text(header, keyword):
        return default
    return float(numbers(header, keyword, 1)[0])
