"""Moves voxels from one grid to another."""

import math

import numpy as np

from inference.compiled import compiled, per_voxel
from inference.morphology import bounding_box
from inference.threads import in_slabs
from inference.volume import Array, Grid, Volume


def resample(source: Volume, grid: Grid, outside: float, nearest: bool = False) -> Volume:
    """Interpolate linearly. This does not smooth: use `block_means` first to go much coarser."""
    voxels = np.ascontiguousarray(source.voxels, np.float32)
    mapping, out = index_mapping(grid, source.grid), np.empty(grid.shape, np.float32)
    in_slabs(lambda a, b: _resample(voxels, mapping, float(outside), nearest, out, a, b), len(out))
    return Volume(out, grid)


def nearest_labels(source: Volume, grid: Grid) -> Array:
    """Give each voxel the label that covers most of it, which keeps outlines smooth."""
    labels, part = np.zeros(grid.shape, np.uint8), source.crop(bounding_box(source.voxels != 0))
    box = grid.box_around(part.grid.corners_mm(), float(part.grid.spacing_mm.max()))
    padded, inside = np.pad(part.voxels, 1), grid.crop(box)
    around = Grid(padded.shape, part.grid.position_mm((-1, -1, -1)), part.grid.steps_mm)
    best = resample(Volume(padded == 0, around), inside, 1).voxels
    for value in np.unique(padded[padded != 0]):
        share = resample(Volume(padded == value, around), inside, 0).voxels
        labels[box][share > best], best = value, np.maximum(share, best)
    return labels


def block_means(source: Volume, at_most_mm: float | Array) -> Volume:
    """Average whole blocks of voxels, as large as fit the size, or each axis's.

    A ragged end is left out.
    """
    grid = source.grid
    blocks = np.clip((at_most_mm / grid.spacing_mm + 1e-6).astype(int), 1, grid.shape)
    out = averaged(source.voxels, blocks)
    return Volume(out, Grid(out.shape, grid.position_mm((blocks - 1) / 2), grid.steps_mm * blocks))


def averaged(voxels: Array, blocks: Array) -> Array:
    out = np.empty(np.array(voxels.shape) // blocks, np.float32)

    def average(first: int, stop: int) -> None:
        slab = np.ascontiguousarray(voxels[first * blocks[0] : stop * blocks[0]])
        _block_means(slab, blocks, out[first:stop])

    in_slabs(average, len(out))
    return out


def index_mapping(grid: Grid, source: Grid) -> Array:
    """Return the 3×4 matrix that takes an index of `grid` to one of `source`."""
    linear = np.linalg.solve(source.steps_mm, grid.steps_mm)
    return np.ascontiguousarray(np.column_stack([linear, source.index(grid.origin_mm)]))


@per_voxel
def mapped(mapping: Array, i: int, j: int, k: int) -> tuple[float, float, float]:
    return (
        mapping[0, 0] * i + mapping[0, 1] * j + mapping[0, 2] * k + mapping[0, 3],
        mapping[1, 0] * i + mapping[1, 1] * j + mapping[1, 2] * k + mapping[1, 3],
        mapping[2, 0] * i + mapping[2, 1] * j + mapping[2, 2] * k + mapping[2, 3],
    )


@per_voxel
def interpolate(voxels: Array, place: tuple[float, float, float], outside: float) -> float:
    """Voxels reach half a step beyond their centres; past that lies `outside`."""
    (z, y, x), (depth, height, width) = place, voxels.shape
    if min(z, y, x) < -0.5 or max(z - depth, y - height, x - width) > -0.5:
        return outside
    z0, z1, dz = _between(z, depth)
    y0, y1, dy = _between(y, height)
    x0, x1, dx = _between(x, width)
    near = (voxels[z0, y0, x0] * (1 - dx) + voxels[z0, y0, x1] * dx) * (1 - dy)
    near += (voxels[z0, y1, x0] * (1 - dx) + voxels[z0, y1, x1] * dx) * dy
    far = (voxels[z1, y0, x0] * (1 - dx) + voxels[z1, y0, x1] * dx) * (1 - dy)
    far += (voxels[z1, y1, x0] * (1 - dx) + voxels[z1, y1, x1] * dx) * dy
    return float(near * (1 - dz) + far * dz)


@per_voxel
def _between(index: float, size: int) -> tuple[np.uint64, np.uint64, float]:
    index = max(index, 0.0)
    low = math.floor(index)
    return np.uint64(low), np.uint64(min(low + 1, size - 1)), index - low


@compiled
def _resample(
    voxels: Array, mapping: Array, outside: float, nearest: bool, out: Array, first: int, stop: int
) -> None:
    for i in range(first, stop):
        for j in range(out.shape[1]):
            for k in range(out.shape[2]):
                z, y, x = mapped(mapping, i, j, k)
                place = (np.rint(z), np.rint(y), np.rint(x)) if nearest else (z, y, x)
                out[i, j, k] = interpolate(voxels, place, outside)


@compiled
def _block_means(voxels: Array, blocks: Array, out: Array) -> None:
    row, count = np.empty(voxels.shape[2], np.float32), blocks.prod()
    for i in range(len(out)):
        for j in range(out.shape[1]):
            row[:] = 0
            for z in range(i * blocks[0], (i + 1) * blocks[0]):
                for y in range(j * blocks[1], (j + 1) * blocks[1]):
                    for x in range(len(row)):
                        row[x] += np.float32(voxels[z, y, x])
            for k in range(out.shape[2]):
                total = 0.0
                for x in range(k * blocks[2], (k + 1) * blocks[2]):
                    total += row[x]
                out[i, j, k] = total / count
