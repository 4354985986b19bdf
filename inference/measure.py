"""The second step: from a mask and a calibration to numbers, on the source's grid."""

from dataclasses import dataclass

import numpy as np

from inference.chest import Chest
from inference.compiled import compiled
from inference.dither import dither
from inference.labels import AIR_HU
from inference.median import filtered_hu
from inference.plausibility import implausible
from inference.profile import Profile
from inference.results import (
    COMPARTMENTS,
    EMPHYSEMA_BELOW_HU,
    HIGH_ATTENUATION_HU,
    LEFT,
    LOBES,
    PERCENTILES,
    RIGHT,
    SIDE_OF_LOBE,
    AnalysisError,
    Compartment,
    Histogram,
    Region,
)
from inference.volume import Array, Mask, Volume

_STEPS_PER_HU = 16
"""Percentiles are read off a histogram this fine, which needs no sorting."""
_BIN_HU = 10
_HUMAN_HISTOGRAM_HU = (-1100, 200)
_TISSUE_G_PER_ML = 1.065


@dataclass(frozen=True, eq=False)
class Measurement:
    regions: dict[str, Region]
    """By "right", "left" and "both", and by each of `LOBES` if the chest has them."""
    compartments: Mask
    flags: tuple[str, ...]
    """Reasons to hold the result, beyond those found while segmenting."""


def measure(scan: Volume, chest: Chest, profile: Profile) -> Measurement:
    lungs = chest.lungs
    if not lungs.labels.any():
        raise AnalysisError("The lung mask is empty, so there is nothing to measure.")
    if profile.is_human:
        hu = scan.voxels[lungs.box]
    else:
        line, wanted = chest.findings.calibration, lungs.labels > 0
        hu = filtered_hu(scan, lungs.box, line, profile.median_mm, wanted=wanted).voxels
        dither(hu, lungs.start, wanted)
    bounds_hu = np.array(profile.bounds_hu, np.float32)
    labels, counts, sums_hu, steps = _tally(hu, (chest.lobes or lungs).labels, bounds_hu)
    regions = {
        name: _region(
            counts[parts].sum(axis=0),
            sums_hu[parts].sum(),
            steps[parts].sum(axis=0),
            profile,
            scan.grid.voxel_mm3,
        )
        for name, parts in _labels_by_region(chest).items()
    }
    return Measurement(regions, Mask(labels, lungs.start), implausible(regions, profile))


def _labels_by_region(chest: Chest) -> dict[str, list[int]]:
    if chest.lobes is None:
        return {"right": [RIGHT], "left": [LEFT], "both": [RIGHT, LEFT]}
    right, left = (np.flatnonzero(np.equal(SIDE_OF_LOBE, side)).tolist() for side in (RIGHT, LEFT))
    lobes = {name: [label] for label, name in enumerate(LOBES, 1)}
    return {"right": right, "left": left, "both": right + left} | lobes


@compiled
def _tally(hu: Array, parts: Array, bounds_hu: Array) -> tuple[Array, Array, Array, Array]:
    """Return compartment labels, and by part: their counts, the kept HU's sum and its histogram."""
    low_hu, most = np.float64(bounds_hu[0]), len(SIDE_OF_LOBE)
    steps = np.zeros((most, int((bounds_hu[-1] - low_hu) * _STEPS_PER_HU) + 1), np.int64)
    labels = np.zeros(parts.shape, np.uint8)
    counts = np.zeros((most, len(bounds_hu)), np.int64)
    sums_hu = np.zeros(most)
    for z in range(parts.shape[0]):
        for y in range(parts.shape[1]):
            for x in range(parts.shape[2]):
                part = parts[z, y, x]
                if part == 0:
                    continue
                label, value = 0, hu[z, y, x]
                if value <= bounds_hu[-1]:
                    for compartment in range(len(bounds_hu) - 1):
                        label += value >= bounds_hu[compartment]
                labels[z, y, x] = label
                counts[part, label] += 1
                if label:
                    sums_hu[part] += value
                    steps[part, int((value - low_hu) * _STEPS_PER_HU)] += 1
    return labels, counts, sums_hu, steps


class _Distribution:
    """Of a region's HU, from its voxels per step."""

    def __init__(self, steps: Array, low_hu: float) -> None:
        self._low_hu, self._before_step = low_hu, np.r_[0, steps.cumsum()]
        self.total = int(self._before_step[-1])

    def below(self, hu: float) -> int:
        step = round((hu - self._low_hu) * _STEPS_PER_HU)
        return int(self._before_step[min(step, len(self._before_step) - 1)])

    def percentile_hu(self, rank: int) -> float:
        """Return the least HU at or below which that share lies."""
        step = int(np.searchsorted(self._before_step, -(-rank * self.total // 100))) - 1
        return self._low_hu + step / _STEPS_PER_HU

    def histogram(self, start_hu: float, last_hu: float) -> Histogram:
        count = int((last_hu - start_hu) // _BIN_HU) + 1
        inner = [self.below(start_hu + edge * _BIN_HU) for edge in range(1, count)]
        voxels = np.diff([0, *inner, self.total]).tolist()
        return Histogram(start_hu=start_hu, bin_hu=_BIN_HU, voxels=voxels)


def _region(
    counts: Array, sum_hu: float, steps: Array, profile: Profile, voxel_mm3: float
) -> Region:
    dropped, kept = int(counts[0]), int(counts[1:].sum())
    voxels = dict(zip(COMPARTMENTS, counts[1:].tolist(), strict=True))
    voxels["poorly"] = voxels["hypo"] + voxels["non"]
    air_voxels = min(max(sum_hu / AIR_HU, 0), kept)
    tissue_share = 1 - sum_hu / AIR_HU / kept if kept else 0
    low_hu, *_, high_hu = profile.bounds_hu
    spread = _Distribution(steps, low_hu)
    shown_hu = _HUMAN_HISTOGRAM_HU if profile.is_human else (low_hu, high_hu)
    return Region(
        organ_mm3=(kept + dropped) * voxel_mm3,
        volume_mm3=kept * voxel_mm3,
        dropped_percent=_percent(dropped, kept + dropped),
        mean_hu=sum_hu / kept if kept else None,
        compartments={
            name: Compartment(volume_mm3=count * voxel_mm3, percent=_percent(count, kept))
            for name, count in voxels.items()
        },
        air_mm3=air_voxels * voxel_mm3,
        tissue_mm3=(kept - air_voxels) * voxel_mm3,
        gas_ml_per_g=1 / tissue_share - 1 / _TISSUE_G_PER_ML if tissue_share > 0 else None,
        percentiles_hu={str(rank): spread.percentile_hu(rank) for rank in PERCENTILES if kept},
        histogram=spread.histogram(*shown_hu),
        **(_of_people(spread) if profile.is_human and kept else {}),
    )


def _of_people(spread: _Distribution) -> dict[str, float | None]:
    low_hu, high_hu = HIGH_ATTENUATION_HU
    dense = spread.below(high_hu + 1 / _STEPS_PER_HU) - spread.below(low_hu)
    return {
        "laa950_percent": _percent(spread.below(EMPHYSEMA_BELOW_HU), spread.total),
        "perc15_hu": spread.percentile_hu(15),
        "haa_percent": _percent(dense, spread.total),
    }


def _percent(part: float, whole: float) -> float | None:
    return 100 * part / whole if whole else None
