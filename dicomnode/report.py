"""One animal's result, as `result.json` holds it. Light to import."""

from collections.abc import Sequence
from datetime import date
from typing import Literal, Self

from pydantic import Field

from inference.profile import Profile
from inference.results import Calibration, Record, Region

Phase = Literal["expiration", "inspiration"]
Status = Literal["ok", "review", "failed"]


class Identity(Record):
    """Whose scan it is, and when. Each field is None where unknown."""

    experiment: str | None = None
    mouse_id: str | None = None
    """Or a person's subject ID."""
    group: str | None = None
    timepoint: int | None = None
    """In days."""
    phase: Phase | None = None


class ModelStamp(Record):
    name: str
    version: str
    sha256: str
    line: str
    """What it was trained and validated on."""


class LungFunction(Record):
    """Of one region, from both phases of one scan."""

    frc_mm3: float
    tidal_mm3: float
    gas_change_ml_per_g: float | None


class Correction(Record):
    """An edit, against the outline before. A voxel in another lung or lobe counts in both."""

    id: int
    author: str
    added_mm3: float
    removed_mm3: float
    dice: float


class Report(Identity):
    status: Status
    flags: list[str] = Field(default_factory=list)
    """Why the result is held for review, or why the analysis failed."""
    notes: list[str] = Field(default_factory=list)
    """What was unusual but handled safely."""
    calibration: Calibration | None = None
    regions: dict[str, Region] = Field(default_factory=dict)
    """By "right", "left" and "both", and for people by lobe; empty if the analysis failed."""
    function: dict[str, LungFunction] | None = None
    """By region, if the scan's other phase had been analysed by then."""
    uncertain_percent: float | None = None
    correction: Correction | None = None
    """None if the outline is automatic."""

    place: int = 1
    """Numbers a series' chests from 1, by position. No two of its results share a place."""
    animals_in_scan: int = 1
    centre_mm: tuple[float, float, float] | None = None
    part: str | None = None
    """Where a series holds several scans, the attribute and value that tell this one apart."""

    study_uid: str | None = None
    series_uid: str | None = None
    source_sha256: str | None = None
    """Of the SOP Instance UIDs of the slices that were used, in order."""
    slice_count: int | None = None
    voxel_mm: tuple[float, float, float] | None = None
    """Between slices, rows and columns."""
    scan_date: date | None = None
    scanner: str | None = None
    kernel: str | None = None
    slice_thickness_mm: float | None = None
    """Both as the header gives them, for people: emphysema depends on them."""

    model: ModelStamp | None = None
    profile: Profile | None = None
    lungnode_version: str

    @property
    def is_human(self) -> bool:
        return self.profile is not None and self.profile.is_human

    @property
    def identity(self) -> Identity:
        return Identity(**{name: getattr(self, name) for name in Identity.model_fields})

    def flagged(self, flags: Sequence[str]) -> Self:
        """Return it held for these reasons too, if there are any."""
        held = {"flags": [*self.flags, *flags], "status": "review"}
        return self.model_copy(update=held) if flags else self
