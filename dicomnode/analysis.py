"""The three steps, segment, measure and render, from files to files.

Arguments and results can be pickled, and importing this module does not load TensorFlow.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from dicomnode.report import Identity, Report
from inference.card import ModelFolder
from inference.profile import Profile


@dataclass(frozen=True)
class DicomObject:
    kind: str
    """One of "lungs", "compartments", "report" (the SR) or "summary"."""
    path: Path
    sop_class_uid: str
    sop_instance_uid: str
    series_uid: str


@dataclass(frozen=True)
class Outcome:
    """What was written for one animal. `folder` also holds result.json and overview.png."""

    report: Report
    folder: Path
    chest_path: Path
    objects: tuple[DicomObject, ...]


def analyze_series(
    paths: Sequence[Path],
    profile: Profile,
    model: ModelFolder,
    out_dir: Path,
    *,
    identities: Mapping[int, Identity] | None = None,
    predecessors: Mapping[int, Path] | None = None,
    flags: Sequence[str] = (),
    label_files: bool = False,
) -> list[Outcome]:
    """Segment, measure and render one series into a new sub-folder of `out_dir` per animal.

    `identities` (which replace the header's) and `predecessors` (SR files) are keyed by place.
    `flags` are the caller's own reasons to hold. `label_files` adds the NIfTI files.
    Raises AnalysisError if the series can't be analysed.
    """
    raise NotImplementedError


def analyze_chest(
    paths: Sequence[Path],
    chest_path: Path,
    earlier: Report,
    out_dir: Path,
    *,
    identity: Identity,
    predecessor: Path | None = None,
    flags: Sequence[str] = (),
    label_files: bool = False,
) -> Outcome:
    """Measure and render a saved or corrected chest, with the profile and place of `earlier`.

    The caller's own `flags` are not carried over from `earlier`: pass those that still stand.
    """
    raise NotImplementedError
