"""Reads an identity from a header. What is ambiguous stays unknown: a guess would be pooled."""

import re
from typing import TYPE_CHECKING

from dicomnode.report import Identity, Phase
from dicomnode.studies.wording import days_in, parse_timepoint, phases_in

if TYPE_CHECKING:
    from pydicom import Dataset

_TRIAL_DESCRIPTIONS = ("ClinicalTrialTimePointDescription", "ClinicalTrialSeriesDescription")
_DESCRIPTIONS = ("SeriesDescription", "StudyDescription")


def identify(header: "Dataset") -> Identity:
    days, phases = _days(header), _phases(header)
    return Identity(
        experiment=_text(header, "ClinicalTrialProtocolID")
        or _text(header, "ClinicalTrialProtocolName")
        or None,
        mouse_id=_text(header, "PatientID") or None,
        timepoint=next(iter(days)) if len(days) == 1 else None,
        phase=next(iter(phases)) if len(phases) == 1 else None,
    )


def identity_doubts(header: "Dataset") -> dict[str, str]:
    """Return, by field of `Identity`, a note on why what the header says was not used."""
    doubts = {}
    if not _text(header, "PatientID"):
        doubts["mouse_id"] = "PatientID is empty, so the scan belongs to no animal yet."
    days, phases = _days(header), _phases(header)
    for field, found, unclear in (
        ("timepoint", days, len(days) > 1 or None in days),
        ("phase", phases, len(phases) > 1),
    ):
        if unclear:
            quotes = " and ".join(dict.fromkeys(found.values()))
            doubts[field] = f"The {field} is unknown: no single one follows from {quotes}."
    return doubts


def _days(header: "Dataset") -> dict[int | None, str]:
    """Return each day that the header names, with where it does. None is an unreadable one."""
    days = {
        day: quote
        for text, quote in _free_texts(header, _TRIAL_DESCRIPTIONS + _DESCRIPTIONS)
        for day in days_in(text)
    }
    if label := _text(header, "ClinicalTrialTimePointID"):
        quote = f"ClinicalTrialTimePointID {label!r}"
        try:
            days[parse_timepoint(label)] = quote
        except ValueError:
            # A label such as "baseline" or "T2" contradicts no day that is given elsewhere.
            days |= dict.fromkeys(days_in(label) or ([] if days else [None]), quote)
    return days


def _phases(header: "Dataset") -> dict[Phase, str]:
    def named_in(keywords: tuple[str, ...]) -> dict[Phase, str]:
        texts = _free_texts(header, keywords)
        return {phase: quote for text, quote in texts for phase in sorted(phases_in(text))}

    of_series = named_in(("ClinicalTrialSeriesID", _TRIAL_DESCRIPTIONS[1], "SeriesDescription"))
    of_study = named_in((_TRIAL_DESCRIPTIONS[0], "StudyDescription"))
    # A study that names both phases leaves the choice to its series.
    return of_series if of_series and len(of_study) > 1 else of_study | of_series


def _free_texts(header: "Dataset", keywords: tuple[str, ...]) -> list[tuple[str, str]]:
    """Return each text without the IDs in it (a mouse may be called D7 or P01), and its quote."""
    names = [_text(header, key) for key in ("PatientID", "PatientName", "ClinicalTrialProtocolID")]
    texts = []
    for keyword in keywords:
        text = original = _text(header, keyword)
        # A bare number is no day or phase by itself, and mouse 14 may be scanned on "Day 14".
        for name in (name for name in names if name and not name.isdigit()):
            text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", "|", text, flags=re.I)
        texts.append((text, f"{keyword} {original!r}"))
    return texts


def _text(header: "Dataset", keyword: str) -> str:
    value = header.get(keyword)
    if not value:
        return ""
    # A backslash typed at the console makes several values of one.
    parts = value if keyword in header and header[keyword].VM > 1 else [value]
    return "\\".join(map(str, parts)).strip()
