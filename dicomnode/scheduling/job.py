"""What the worker is given, and what it does with it. It never touches the database."""

import math
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from dicomnode.analysis import analyze_chest, analyze_series
from dicomnode.corrections.applying import Outline
from dicomnode.rendering import Outcome
from dicomnode.report import Identity, Report
from dicomnode.scheduling.outages import lack_of_room
from dicomnode.studies import Naming
from dicomnode.studies.voxel_sizes import VoxelSizes
from inference.card import ModelFolder
from inference.profile import Profile

REARRANGED = (
    "The scan now shows other chests than when it was assigned or excluded. "
    "Check which animal this is, and assign it again."
)


@dataclass(frozen=True)
class Job:
    """The mappings are keyed by a chest's place."""

    paths: Sequence[Path]
    profile: Profile
    model: ModelFolder
    flags: Sequence[str]
    earlier: Mapping[int, Report | None]
    """Each known chest's last report with numbers."""
    identities: Mapping[int, Identity]
    """Those that a person gave, and those of `chests`."""
    naming: Naming
    others: Sequence[Report]
    """Other series' results of the same animals and days."""
    voxel_sizes: VoxelSizes
    excluded: bool
    predecessors: Mapping[int, Path]
    chests: Mapping[int, Path] | None
    """The saved chests to start from, or None to segment."""
    outlines: Mapping[int, Outline]
    trusts_handedness: bool


@dataclass(frozen=True)
class Analysis:
    outcomes: Sequence[Outcome]
    rearranged: bool = False
    """A place no longer means the chest that it meant before."""


def run(job: Job, scratch: Path) -> Analysis:
    try:
        # Dask runs a task again if its worker is lost, and the first run may still be writing.
        return _analyse(job, Path(tempfile.mkdtemp(dir=scratch)))
    except Exception as error:
        # An error's causes are lost on its way to the node.
        if (cause := lack_of_room(error)) is not None:
            raise cause from None
        raise


def _analyse(job: Job, out_dir: Path) -> Analysis:
    if job.chests is not None:
        measured: list[Outcome] = []
        for place, chest in job.chests.items():
            others = [*job.others, *(one.report for one in measured)]
            measured.append(_measure(replace(job, others=others), place, chest, out_dir))
        return Analysis(measured)
    outcomes = _segment(job, out_dir / "first")
    if not job.earlier or _same_chests(job.earlier, [outcome.report for outcome in outcomes]):
        return Analysis(outcomes)
    if job.identities or job.excluded:
        # The objects just written may carry one animal's name and another's numbers.
        unnamed = replace(job, identities={}, flags=[*job.flags, REARRANGED])
        outcomes = _segment(unnamed, out_dir / "second")
    return Analysis(outcomes, rearranged=True)


def _segment(job: Job, out_dir: Path) -> list[Outcome]:
    out_dir.mkdir()
    return analyze_series(
        job.paths,
        job.profile,
        job.model,
        out_dir,
        identities=job.identities,
        predecessors=job.predecessors,
        flags=job.flags,
        naming=job.naming,
        others=job.others,
        voxel_sizes=job.voxel_sizes,
        outlines=job.outlines,
        trusts_handedness=job.trusts_handedness,
    )


def _measure(job: Job, place: int, chest: Path, out_dir: Path) -> Outcome:
    earlier = job.earlier[place]
    assert earlier is not None
    return analyze_chest(
        job.paths,
        chest,
        earlier,
        out_dir,
        identity=job.identities[place],
        predecessor=job.predecessors.get(place),
        flags=job.flags,
        naming=job.naming,
        others=job.others,
        voxel_sizes=job.voxel_sizes,
        outlines=job.outlines,
    )


def _same_chests(earlier: Mapping[int, Report | None], reports: Sequence[Report]) -> bool:
    """Tell whether each place is still taken, and by the chest nearest to its old one."""
    if earlier.keys() != {report.place for report in reports}:
        return False
    for place, old in earlier.items():
        if old is not None and old.centre_mm is not None:
            distances_mm = [
                (math.dist(old.centre_mm, new.centre_mm), new.place)
                for new in reports
                if new.part == old.part and new.centre_mm is not None
            ]
            if not distances_mm or min(distances_mm)[1] != place:
                return False
    return True
