"""Measures the grey of the things whose HU are known: air, heart and muscle."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from inference.dither import untied
from inference.labels import AIRWAY, HEART, MUSCLE, OUTSIDE
from inference.morphology import bounding_box, grown, shrunk
from inference.resample import block_means, resample
from inference.survey import Survey
from inference.tissues import Tissues
from inference.volume import Array, Volume

_LEAST_TISSUE_MM3 = 5.0
_LEAST_AIR_MM3 = 8.0
_LEAST_LUMEN_MM3 = 0.15
_AIR_WITHIN_MM = 25.0
_FOAM_HU, _FOAM_CELLS = 25.0, 9
_GLOW_MM, _LEAST_FAR_AIR_MM3, _MOST_GLOW_HU_PER_MM = 2.0, 100.0, 12.0
_MOST_CLIPPED, _MOST_SATURATED = 0.65, 0.2
_TISSUES = {"heart": (HEART, 2), "muscle": (MUSCLE, 1)}
"""Each one's label, and how many voxels deep its core lies."""
_LUMEN_DEPTHS_MM = (0.2, 0.3)


@dataclass(frozen=True)
class Anchors:
    grey: dict[str, float]
    """Of "air", "airway_core", "airway_mean", "heart" and "muscle", those that are in view."""
    airway_wall_hu: float
    """How much brighter the lumen is just outside its core. Near 0, the core is pure air."""
    air_is_clipped: bool
    """Most of it has the lowest grey, so the true value may lie any way below."""
    saturated: frozenset[str] = frozenset()
    """The tissues of which much has the highest grey, which not even bone exceeds."""
    air_is_cramped: bool = False
    """The view ends within the glow around the animal, so the true value can't be seen."""


def measure_anchors(scan: Volume, survey: Survey, tissues: Tissues) -> Anchors:
    grey: dict[str, float] = {}
    for name, (label, depth_voxels) in _TISSUES.items():
        core = tissues.core_grey(label, depth_voxels)
        if len(core) * tissues.grid.voxel_mm3 >= _LEAST_TISSUE_MM3:
            # Muscle is streaked with fat and bone, so more of its tails must go.
            grey[name] = _middle_mean(core, 0.8 if label == HEART else 0.2)
    air = _outside_air(scan, survey, tissues)
    if air.grey is not None:
        grey["air"] = air.grey
    airway, airway_wall_hu = _airway(scan, tissues)
    saturated = saturated_tissues(scan, Volume(tissues.labels * tissues.seen, tissues.grid))
    return Anchors(grey | airway, airway_wall_hu, air.is_clipped, saturated, air.is_cramped)


class _Air(NamedTuple):
    grey: float | None = None
    is_clipped: bool = False
    is_cramped: bool = False


def _outside_air(scan: Volume, survey: Survey, tissues: Tissues) -> _Air:
    guess, rough = tissues.guess, survey.rough
    box = rough.grey.grid.box_around(tissues.grid.centre_mm[None], _AIR_WITHIN_MM)
    near = rough.grey.crop(box)
    hu = guess.hu(near.voxels)
    body = resample(Volume(tissues.labels > 0, tissues.grid), near.grid, 0).voxels > 0
    clear = shrunk((hu < -750) & ~body) & rough.seen[box] & (hu > -1250)
    darkest = clear.copy()
    if clear.any():
        # Foam, and the glow that scatter leaves near the body, are a little brighter than air.
        # Only a wide mean tells them from streaks, whose dark halves would otherwise be picked.
        weights = ndimage.uniform_filter(clear.astype(float), _FOAM_CELLS)[clear]
        around_hu = ndimage.uniform_filter(np.where(clear, hu, 0), _FOAM_CELLS)[clear] / weights
        darkest[clear] = around_hu < np.percentile(around_hu, 15) + _FOAM_HU
    if np.count_nonzero(darkest) * near.grid.voxel_mm3 < _LEAST_AIR_MM3:
        return _Air()
    # The middle of the voxels themselves stays right even where their darker half was clipped.
    voxels = scan.nearest(near.grid.places_mm(darkest))
    return _Air(
        _middle_mean(untied(voxels), 0.2),
        is_clipped=bool(np.mean(voxels == voxels.min()) > _MOST_CLIPPED),
        is_cramped=_is_cramped(Volume(hu, near.grid), clear, rough.seen[box]),
    )


def _is_cramped(hu: Volume, air: Array, seen: Array) -> bool:
    """Tell whether air changes with its distance from skin and bed, and little lies far off."""
    matter = seen & (hu.voxels > -500)
    apart_mm = ndimage.distance_transform_edt(~matter, hu.grid.spacing_mm)[air]
    if np.count_nonzero(apart_mm > _GLOW_MM) * hu.grid.voxel_mm3 >= _LEAST_FAR_AIR_MM3:
        return False
    # A sharpening kernel leaves a dark halo where scatter and fur leave a bright one.
    (_, covariance), (_, variance) = np.cov(hu.voxels[air], apart_mm)
    return bool(abs(covariance) > _MOST_GLOW_HU_PER_MM * variance)


def saturated_tissues(scan: Volume, tissues: Volume) -> frozenset[str]:
    body = tissues.voxels != OUTSIDE
    voxels, labels = scan.nearest(tissues.grid.places_mm(body)), tissues.voxels[body]
    brightest = labels[voxels == voxels.astype(float).max(initial=-np.inf)]
    return frozenset(
        name
        for name, (label, _) in _TISSUES.items()
        if np.sum(brightest == label) > _MOST_SATURATED * np.sum(labels == label)
    )


def _middle_mean(values: Array, share: float) -> float:
    cut = int(len(values) * (1 - share) / 2)
    return float(np.sort(values)[cut : len(values) - cut].mean(dtype=float))


def _airway(scan: Volume, tissues: Tissues) -> tuple[dict[str, float], float]:
    airway = (tissues.labels == AIRWAY) & tissues.seen
    if not airway.any():
        return {}, np.inf
    corners_mm = tissues.grid.crop(bounding_box(airway)).corners_mm()
    fine = block_means(scan.crop(scan.grid.box_around(corners_mm, 0.5)), 0.1)
    hu = tissues.guess.hu(fine.voxels)
    inside = resample(Volume(airway, tissues.grid), fine.grid, 0).voxels > 0.5
    if not inside.any():
        return {}, np.inf
    grey = {"airway_mean": float(fine.voxels[inside].mean())}

    lumen = grown(inside) & (ndimage.uniform_filter(hu, 3) < -500) & (hu > -1500)
    spacing_mm = fine.grid.spacing_mm
    depth_mm = ndimage.distance_transform_edt(lumen, spacing_mm) - spacing_mm.mean() / 2
    core = depth_mm >= _LUMEN_DEPTHS_MM[1]
    ring = (depth_mm >= _LUMEN_DEPTHS_MM[0]) & ~core
    if np.count_nonzero(core) * fine.grid.voxel_mm3 < _LEAST_LUMEN_MM3 or not ring.any():
        return grey, np.inf
    grey["airway_core"] = float(fine.voxels[core].mean())
    return grey, float(hu[ring].mean() - hu[core].mean())
