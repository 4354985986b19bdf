"""Coarser voxels blur the lungs, which then read denser. So an experiment's should be alike."""

import math
from collections.abc import Collection, Mapping, Sequence

from dicomnode.report import Report

VoxelSizes = Mapping[str | None, Collection[Sequence[float]]]
"""By experiment, the sides in mm of the voxels of its results that passed or were accepted."""

_ALIKE_MM = 0.051
"""In a mouse, this difference moves a compartment by up to about two points."""


def unlike_voxels(report: Report, known: VoxelSizes) -> list[str]:
    """Return a reason to hold an animal's result, if its experiment has only other voxel sizes."""
    others = known.get(report.experiment)
    if report.is_human or not (others and report.voxel_mm and report.profile):
        return []
    own_mm = _width_mm(report.voxel_mm)
    if any(abs(_width_mm(one) - own_mm) <= _ALIKE_MM * report.profile.size for one in others):
        return []
    sides = " × ".join(f"{side:.3g}" for side in report.voxel_mm[::-1])
    return [
        f"The voxels measure {sides} mm, unlike those of the experiment's other scans, which can "
        "shift the compartments by several points. Reconstruct it like them. If you accept it, "
        "later scans with such voxels pass too."
    ]


def _width_mm(sides_mm: Sequence[float]) -> float:
    """Blur adds up in squares."""
    return math.hypot(*sides_mm) / math.sqrt(len(sides_mm))
