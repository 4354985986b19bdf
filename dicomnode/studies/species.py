"""What a header shows of the species: its tags, and the size of its pictures. Light to import."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Self

from dicomnode.studies.rules import value_of
from inference.profile import Profile, load_profile

if TYPE_CHECKING:
    from pydicom import Dataset

_HUMAN = re.compile(r"(homo|h\.?)[ _]?sapiens\b.*|humans?|person|man|woman", re.IGNORECASE)
_HUMAN_CODES = ("337915000", "30996001", "L-85B00", "L-85003", "9606")
_UNSAID = re.compile(r"|unknown|none|other|n/?a|anonym\w*|removed|[\W_]+", re.IGNORECASE)
_NARROWEST_PERSON_MM = 150
_WIDEST_MOUSE_SCANNER_MM = 240
_COARSEST_WIDE_MOUSE_PIXEL_MM = 0.25
"""Mice may have coarser pixels, but in a field as wide as a person so may a child."""


@dataclass(frozen=True)
class Signs:
    says_human: bool
    animal: str | None
    """Any other species that the header names."""
    field_mm: tuple[float, float] | None
    """The shorter and the longer side of a slice."""
    pixel_mm: float

    @classmethod
    def of(cls, header: "Dataset") -> Self:
        names = _species_names(header)
        others = [name for name in names if not _HUMAN.fullmatch(name)]
        field_mm, pixel_mm = None, 0.0
        with suppress(Exception):  # Reading the slices will name what is missing or damaged.
            down_mm, across_mm = _pixel_mm(header)
            short_mm, long_mm = sorted([down_mm * header.Rows, across_mm * header.Columns])
            field_mm, pixel_mm = (short_mm, long_mm), max(down_mm, across_mm)
        return cls(len(others) < len(names), next(iter(others), None), field_mm, pixel_mm)

    @property
    def is_too_small_for_a_person(self) -> bool:
        return self.field_mm is not None and self.field_mm[1] < _NARROWEST_PERSON_MM

    def shows_person(self, animals: Profile) -> bool:
        """Without a species in the header, a scan that can't be one of these animals' does."""
        return self.says_human or (not self.animal and self.outsizes(animals))

    def outsizes(self, animals: Profile) -> bool:
        if self.field_mm is None or self.is_too_small_for_a_person:
            return False
        is_coarse = self.pixel_mm > 1.02 * _COARSEST_WIDE_MOUSE_PIXEL_MM * animals.size
        return is_coarse or self.field_mm[0] >= _WIDEST_MOUSE_SCANNER_MM * animals.size


def shows_person(header: "Dataset", given: Profile | None) -> bool:
    """`given` is the profile that is set for the scan, if any is."""
    signs = Signs.of(header)
    if given is not None and given.is_human:
        return signs.says_human or not signs.is_too_small_for_a_person
    return signs.shows_person(given or _mouse())


def may_be_person(header: "Dataset") -> bool:
    """Tell whether to guard the name in a scan that has no profile. Its tags may be wrong."""
    signs = Signs.of(header)
    return signs.says_human or signs.outsizes(_mouse())


@cache
def _mouse() -> Profile:
    return load_profile("mouse")


def _species_names(header: "Dataset") -> list[str]:
    names = []
    with suppress(Exception):  # A damaged value says nothing.
        names.append(value_of(header, "PatientSpeciesDescription"))
        for code in header.get("PatientSpeciesCodeSequence") or ():
            is_human = value_of(code, "CodeValue") in _HUMAN_CODES
            names.append("human" if is_human else value_of(code, "CodeMeaning"))
    return [name for name in names if not _UNSAID.fullmatch(name)]


def _pixel_mm(header: "Dataset") -> list[float]:
    for groups in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        if (items := header.get(groups)) and (measures := items[0].get("PixelMeasuresSequence")):
            header = measures[0]
            break
    # As written, since pydicom refuses a decimal comma.
    value = header.get_item("PixelSpacing").value
    parts = value.decode().strip("\0 ").split("\\") if isinstance(value, bytes) else value
    return [float(str(part).replace(",", ".")) for part in parts]
