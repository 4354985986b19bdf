"""How well one outline of the lungs agrees with another."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from inference.morphology import bounding_box
from inference.volume import Array, Grid


@dataclass(frozen=True)
class SurfaceDistances:
    """From each voxel on either surface to the nearest on the other, taken together."""

    mean_mm: float
    percentile_95_mm: float
    largest_mm: float


def dice(first: Array, second: Array) -> float:
    """The masks must not both be empty."""
    overlap = np.count_nonzero(first & second)
    return float(2 * overlap / (np.count_nonzero(first) + np.count_nonzero(second)))


def surface_distances(first: Array, second: Array, grid: Grid) -> SurfaceDistances | None:
    """Return None if either mask is empty."""
    if not (first.any() and second.any()):
        return None
    here, there = _surface_mm(first, grid), _surface_mm(second, grid)
    distances_mm = np.concatenate(
        [KDTree(b).query(a, workers=-1)[0] for a, b in ((here, there), (there, here))]
    )
    mean_mm, largest_mm = float(distances_mm.mean()), float(distances_mm.max())
    return SurfaceDistances(mean_mm, float(np.percentile(distances_mm, 95)), largest_mm)


def _surface_mm(mask: Array, grid: Grid) -> Array:
    """Return the centres of the voxels that have a face on the outside."""
    box = bounding_box(mask)
    return grid.crop(box).places_mm(mask[box] & ~ndimage.binary_erosion(mask[box]))
