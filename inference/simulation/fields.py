"""Arithmetic on distance fields, which are negative inside a thing, and smooth noise."""

from functools import cache

import numpy as np
from scipy import ndimage

from inference.compiled import per_voxel
from inference.volume import Array, Grid

FAR_MM = 9.0
_TILE = 32


def placing_and_edge_mm(grid: Grid) -> tuple[Array, float]:
    """Return the 3×4 matrix from index to position, and how wide a voxel makes a sharp edge."""
    placing = np.ascontiguousarray(np.column_stack([grid.steps_mm, grid.origin_mm]), float)
    return placing, 1.2 * float(grid.spacing_mm.mean())


@per_voxel
def clamp(value: float) -> float:
    return min(max(value, 0.0), 1.0)


@per_voxel
def covered(distance_mm: float, edge_mm: float) -> float:
    """Return the share of a voxel that lies inside a surface."""
    return clamp(0.5 - distance_mm / edge_mm)


@per_voxel
def mix(first: float, second: float, share: float) -> float:
    return first + (second - first) * share


@per_voxel
def union(first_mm: float, second_mm: float, fillet_mm: float) -> float:
    """Join two things and fill the crease between them."""
    overlap = max(fillet_mm - abs(first_mm - second_mm), 0.0)
    return min(first_mm, second_mm) - overlap * overlap / (4 * fillet_mm)


@per_voxel
def intersection(first_mm: float, second_mm: float, rounding_mm: float) -> float:
    return -union(-first_mm, -second_mm, rounding_mm)


@cache
def _noise_tile() -> Array:
    white = np.random.default_rng(0).standard_normal((_TILE, _TILE, _TILE, 3))
    smooth = ndimage.gaussian_filter(white, (1.1, 1.1, 1.1, 0), mode="wrap")
    return np.asarray(smooth / smooth.std(), np.float32)


def draw_noise(rng: np.random.Generator) -> Array:
    """Return three periodic fields of unit variance, whose blobs are about four cells wide."""
    tile = _noise_tile().transpose(*rng.permutation(3), 3)[..., rng.permutation(3)]
    tile = np.roll(tile, rng.integers(_TILE, size=3), (0, 1, 2))
    return np.ascontiguousarray(tile * rng.choice([-1, 1], 3), np.float32)


@per_voxel
def noise(tile: Array, x: float, y: float, z: float, blob_mm: float) -> tuple[float, float, float]:
    cells_per_mm = 4 / blob_mm
    # The offset keeps coordinates positive, and gives each blob size its own part of the tile.
    offset = 8192 + 37 * blob_mm
    u, v, w = x * cells_per_mm + offset, y * cells_per_mm + offset, z * cells_per_mm + offset
    i, j, k = int(u), int(v), int(w)
    u, v, w = u - i, v - j, w - k
    first = second = third = 0.0
    for di in range(2):
        for dj in range(2):
            for dk in range(2):
                weight = (u if di else 1 - u) * (v if dj else 1 - v) * (w if dk else 1 - w)
                a, b, c = (i + di) & (_TILE - 1), (j + dj) & (_TILE - 1), (k + dk) & (_TILE - 1)
                first += weight * tile[a, b, c, 0]
                second += weight * tile[a, b, c, 1]
                third += weight * tile[a, b, c, 2]
    return first, second, third
