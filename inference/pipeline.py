"""The first step, segmenting: locate, orient, calibrate, crop, outline and check."""

import numpy as np

from inference.card import ModelFolder
from inference.chest import Chest
from inference.profile import Profile
from inference.results import AnalysisError
from inference.volume import Array, Grid, Volume

_SHORTEST_SIDE_MM = 4.0
_MOST_LEAPS = 0.002


def segment(
    scan: Volume,
    profile: Profile,
    model: ModelFolder,
    has_handedness: bool = True,
    each_view: bool = False,
) -> list[Chest]:
    """Return each animal's lungs, in order of position, or raise AnalysisError.

    Without `has_handedness` the grid may be mirrored, and the anatomy alone tells left from right.
    With `each_view`, every view also outlines alone, with no vote, so that it can be scored.
    """
    check_model(model, profile)
    check_scan(scan, profile)
    # Loading TensorFlow takes seconds, and only a process that segments may do it.
    from inference.human.outline import outline_person
    from inference.networks.runner import load_networks
    from inference.outline import outline_chests
    from inference.paper.outline import outline_by_paper

    networks, shrunk = load_networks(model), at_model_size(scan, profile)
    if model.card.is_human:
        chests = outline_person(shrunk, networks, has_handedness)
    elif model.card.follows_paper:
        chests = outline_by_paper(shrunk, profile, networks, each_view)
    else:
        chests = outline_chests(shrunk, profile, networks, has_handedness, each_view)
    if not chests:
        raise AnalysisError(
            f"No {profile.name} chest was found in the scan. It may show another part of the body, "
            "a phantom or an empty bed, or its voxel size may be wrong. Check that the lungs lie "
            "in the field of view."
        )
    return chests


def at_model_size(scan: Volume, profile: Profile) -> Volume:
    """Return the scan as if it were of the model's own species."""
    return Volume(scan.voxels, scan.grid.scaled(1 / profile.size))


def warm_up(model: ModelFolder) -> None:
    """Load and trace the networks, so that the first scan need not."""
    from inference.networks.runner import load_networks

    for network in load_networks(model).values():
        member = network.member
        shape = member.shape or [member.window_voxels] * member.dimensions
        count = 2 if member.dimensions == 2 else 1  # See `even_batches`.
        network(np.zeros((count, *shape, len(member.inputs)), np.float32))


def check_model(model: ModelFolder, profile: Profile) -> None:
    if model.card.is_human != profile.is_human:
        made_for = "people" if model.card.is_human else "rodents"
        raise AnalysisError(
            f"The model {model.card.name} is for {made_for}, and can't be used with the "
            f"{profile.name} profile."
        )
    if model.card.profile not in (None, profile.name):
        raise AnalysisError(
            f"The model {model.card.name} was trained for the {model.card.profile} profile, "
            f"not for {profile.name}."
        )


def check_scan(scan: Volume, profile: Profile) -> None:
    _check_grid(scan.grid, profile)
    if scan.voxels.dtype.kind == "f" and not np.isfinite(scan.voxels.sum(dtype=float)):
        raise AnalysisError("Some voxels are not numbers. Export the scan again.")
    if _wraps_around(scan.voxels):
        raise AnalysisError(
            "The grey values wrap around: signed numbers are declared as unsigned, or the reverse. "
            "Export the scan again, or correct the type of its voxels."
        )


def _wraps_around(voxels: Array) -> bool:
    """Tell whether neighbours often lie most of 16 bits apart. Only padding may, at either end."""
    rows = voxels[tuple(slice(None, None, side // 32 + 1) for side in voxels.shape[:2])]
    rows = rows.astype(float)
    inner = np.where((rows > rows.min()) & (rows < rows.max()), rows, np.nan)
    leaps = np.abs(np.diff(inner)) > 0.75 * 2**16
    return bool(np.ptp(rows) < 2**16 and leaps.mean() > _MOST_LEAPS)


def _check_grid(grid: Grid, profile: Profile) -> None:
    finest_mm, coarsest_mm = profile.voxel_mm
    spacing_mm = grid.spacing_mm
    # Headers round their numbers.
    if spacing_mm.min() < 0.98 * finest_mm or spacing_mm.max() > 1.02 * coarsest_mm:
        size = " × ".join(f"{side:.3g}" for side in spacing_mm[::-1])
        raise AnalysisError(
            f"The voxels measure {size} mm, and the {profile.name} profile needs {finest_mm:g} to "
            f"{coarsest_mm:g} mm. Check the species, or reconstruct the scan with other voxels."
        )
    if (shortest_mm := (spacing_mm * grid.shape).min()) < _SHORTEST_SIDE_MM:
        raise AnalysisError(
            f"The scan is only {shortest_mm:.1f} mm thick, too little to hold a chest. "
            "Check that all slices were sent."
        )
