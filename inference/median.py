"""The median filter, which is part of the measurement: noise moves voxels between compartments.

Its window has a width in mm, not in voxels. Voxels that the window only partly covers count in
proportion, so the filter changes smoothly with voxel size, and at 50 µm is the plain 5×5×5 median.
"""

import numpy as np

from inference.compiled import compiled
from inference.results import Calibration
from inference.threads import in_slabs
from inference.volume import Array, Box, Volume

# Clipping commutes with a median, and every level saved makes it faster.
KEPT_HU = (-1300.0, 1500.0)
_MOST_TAPS = 7
_WEIGHT_PER_AXIS = 40  # Its cube fits the 16 bits in which votes are counted.
_LANES = 32


def filtered_hu(
    scan: Volume, box: Box, calibration: Calibration, width_mm: float, wanted: Array | None = None
) -> Volume:
    """Return the median-filtered HU of a box. Values outside `wanted` are undefined."""
    grid = scan.grid.crop(box)
    widths = width_mm / scan.grid.spacing_mm
    # Very fine voxels are first averaged in blocks, or the cost would grow with the sixth power.
    blocks = np.ceil(widths / _MOST_TAPS - 1e-6).astype(int)
    weights = [_axis_weights(width) for width in widths / blocks]
    grey = _with_margin(scan.voxels, box, blocks, [len(axis) // 2 for axis in weights])
    levels, lowest, grey_per_level = _as_levels(grey, calibration)

    shape = tuple(-(-np.array(grid.shape) // blocks))
    if wanted is None or blocks.max() > 1:
        wanted = np.ones(shape, np.bool_)
    wanted = np.ascontiguousarray(wanted)
    window = np.einsum("i,j,k->ijk", *weights).astype(np.uint16)
    median = np.zeros(shape, np.uint16)
    bits = int(levels.max()).bit_length()
    in_slabs(lambda a, b: _select(levels, window, bits, wanted, median, a, b), shape[0])

    hu_of_level = (np.arange(1 << bits) * grey_per_level + lowest) * calibration.slope
    hu = (hu_of_level + calibration.intercept).astype(np.float32)[median]
    for axis in np.flatnonzero(blocks > 1):
        hu = hu.take(np.arange(grid.shape[axis]) // blocks[axis], axis=axis)
    return Volume(hu, grid)


def _axis_weights(width_voxels: float) -> Array:
    offsets = np.abs(np.arange(_MOST_TAPS) - _MOST_TAPS // 2)
    covered = np.clip(max(width_voxels, 1) / 2 - offsets + 0.5, 0, 1)
    weights = np.rint(covered * ((_WEIGHT_PER_AXIS - 1) // covered.sum())).astype(int)
    return np.asarray(weights[weights > 0])


def _with_margin(voxels: Array, box: Box, blocks: Array, radii: list[int]) -> Array:
    """Return the box in block means, with the window's reach around it; edges are repeated."""
    inside, missing = [], []
    for part, block, radius, size in zip(box, blocks, radii, voxels.shape, strict=True):
        start = part.start - radius * block
        stop = part.stop + (part.start - part.stop) % block + radius * block
        inside.append(slice(max(start, 0), min(stop, size)))
        missing.append((max(-start, 0), max(stop - size, 0)))
    grey = voxels[tuple(inside)]
    if np.any(missing):
        grey = np.pad(grey, missing, mode="edge")
    if blocks.max() == 1:
        return grey
    total = np.zeros(np.array(grey.shape) // blocks, np.float32)
    for z, y, x in np.ndindex(*blocks):
        total += grey[z :: blocks[0], y :: blocks[1], x :: blocks[2]]
    return np.asarray(total / np.float32(blocks.prod()))


def _as_levels(grey: Array, calibration: Calibration) -> tuple[Array, float, float]:
    """Return 16-bit levels, the grey of level 0, and the grey per level."""
    lowest, highest = ((hu - calibration.intercept) / calibration.slope for hu in KEPT_HU)
    # A power of two, so that whole grey values and whole HU stay exact.
    grey_per_level = 2.0 ** np.ceil(np.log2((highest - lowest) / 65000))
    if grey.dtype.kind in "iu":
        grey_per_level = max(grey_per_level, 1.0)
    lowest = np.floor(lowest / grey_per_level) * grey_per_level
    top = np.ceil((highest - lowest) / grey_per_level)
    # Spare columns let every run be a whole number of vectors.
    levels = np.zeros((*grey.shape[:2], grey.shape[2] + _LANES), np.uint16)
    in_slabs(lambda a, b: _quantise(grey[a:b], lowest, grey_per_level, top, levels[a:b]), len(grey))
    return levels, lowest, grey_per_level


@compiled
def _quantise(grey: Array, lowest: float, grey_per_level: float, top: float, out: Array) -> None:
    for z in range(grey.shape[0]):
        for y in range(grey.shape[1]):
            for x in range(grey.shape[2]):
                out[z, y, x] = min(max((grey[z, y, x] - lowest) / grey_per_level + 0.5, 0.0), top)


@compiled
def _select(
    levels: Array, window: Array, bits: int, wanted: Array, out: Array, first: int, stop: int
) -> None:
    """Find each median from its highest bit down, a row at a time, so that it vectorises."""
    half = np.uint16(window.sum() // 2)
    found = np.empty(out.shape[2] + _LANES, np.uint16)
    trial, below = np.empty_like(found), np.empty_like(found)
    for z in range(first, stop):
        for y in range(out.shape[1]):
            columns = np.flatnonzero(wanted[z, y])
            if len(columns) == 0:
                continue
            start, length = columns[0], columns[-1] + 1 - columns[0]
            run = -(-length // _LANES) * _LANES
            found[:] = 0
            for bit in range(bits - 1, -1, -1):
                for x in range(run):
                    trial[x] = found[x] | np.uint16(1 << bit)
                    below[x] = 0
                for dz in range(window.shape[0]):
                    for dy in range(window.shape[1]):
                        for dx in range(window.shape[2]):
                            weight, offset = window[dz, dy, dx], np.uint64(start + dx)
                            for x in range(run):
                                level = levels[z + dz, y + dy, offset + np.uint64(x)]
                                below[x] += weight if level < trial[x] else np.uint16(0)
                for x in range(run):
                    found[x] = trial[x] if below[x] <= half else found[x]
            out[z, y, start : start + length] = found[:length]
