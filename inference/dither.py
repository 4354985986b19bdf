"""Undoes the bias of coarse greys, such as 8-bit ones, whose levels lie tens of HU apart.

A level stands for a whole interval. Counted as one value, it would fall on one side of any bound
that runs through it. So its voxels are spread evenly over the interval, by where they lie.
"""

import numpy as np

from inference.threads import in_slabs
from inference.volume import Array

_FINE_STEP_HU = 2.0
_FEWEST_LEVELS = 10
_SAMPLES_PER_AXIS = 40
# The multiples of these powers, of the root of x⁴ = x + 1, fill the unit cube most evenly.
_TURNS = 1.2207440846057595 ** -np.arange(1, 4)


def dither(hu: Array, start: tuple[int, ...], wanted: Array) -> None:
    """Change a box of a scan in place. A voxel's offset does not depend on the box."""
    if (step_hu := _step_hu(hu, wanted)) <= _FINE_STEP_HU:
        return
    slices, rows, columns = (
        (np.arange(first, first + size) * turn % 1).astype(np.float32)
        for first, size, turn in zip(start, hu.shape, _TURNS, strict=True)
    )
    plane = rows[:, None] + columns

    def spread(first: int, stop: int) -> None:
        turns = slices[first:stop, None, None] + plane
        hu[first:stop] += step_hu * (turns - np.rint(turns))

    in_slabs(spread, len(hu))


def _step_hu(hu: Array, wanted: Array) -> float:
    """Return the distance between levels, or 0 if the values lie on no regular ones."""
    sparse = tuple(slice(None, None, max(size // _SAMPLES_PER_AXIS, 1)) for size in hu.shape)
    gaps_hu = np.diff(np.unique(hu[sparse][wanted[sparse]]))
    if len(gaps_hu) < _FEWEST_LEVELS:
        return 0.0
    # Levels that were rescaled to whole HU are only nearly even.
    usual_hu = gaps_hu[np.abs(gaps_hu / np.median(gaps_hu) - 1) < 0.4]
    return float(usual_hu.mean()) if len(usual_hu) > 0.8 * len(gaps_hu) else 0.0


def untied(greys: Array) -> Array:
    """Return the greys in order, with those of each level spread evenly over its interval."""
    levels, counts = np.unique(greys.astype(float), return_counts=True)
    step = np.diff(levels).min() if len(levels) > 1 else 0
    ranks = np.arange(len(greys)) - np.repeat(counts.cumsum() - counts, counts)
    shares = (ranks + 0.5) / np.repeat(counts, counts)
    return np.asarray(np.repeat(levels, counts) + step * (shares - 0.5))
