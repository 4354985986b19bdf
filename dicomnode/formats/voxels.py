"""Decodes slices into one array, with no second copy of it."""

from collections.abc import Mapping

import numpy as np
from pydicom import dcmread
from pydicom.pixels.utils import pixel_array
from pydicom.uid import DeflatedExplicitVRLittleEndian

from dicomnode.formats.placing import gaps
from dicomnode.formats.slices import Slice
from inference.results import AnalysisError
from inference.volume import Array, Grid, Volume


def read_voxels(grid: Grid, slices: Mapping[int, Slice]) -> Volume:
    """Return rescaled grey, in 16 bits where that is exact. Missing slices are interpolated."""
    voxels = _as_16_bit(grid, slices)
    if voxels is None:
        voxels = np.empty(grid.shape, np.float32)
        for index, one in slices.items():
            voxels[index] = decode(one) * one.slope + one.intercept
    for gap in gaps(slices):
        before, after = voxels[gap.start - 1].astype(np.float32), voxels[gap.stop]
        for count, index in enumerate(gap, 1):
            blend = before + (after - before) * (count / (len(gap) + 1))
            voxels[index] = blend if voxels.dtype == np.float32 else np.rint(blend)
    return Volume(voxels, grid)


def decode(one: Slice) -> Array:
    """Return a slice's stored values."""
    deflated = one.header.file_meta.get("TransferSyntaxUID") == DeflatedExplicitVRLittleEndian
    try:
        # Straight from a path is the fastest way, but it does not inflate.
        stored = pixel_array(dcmread(one.path) if deflated else one.path)
        return stored.reshape(one.shape)
    except Exception as error:  # Each decoder has exceptions of its own.
        raise AnalysisError(
            f"The pixels of {one.path.name} can't be decoded ({error}). "
            "Export the scan again, uncompressed if possible."
        ) from error


def _as_16_bit(grid: Grid, slices: Mapping[int, Slice]) -> Array | None:
    if any(one.slope % 1 or one.intercept % 1 for one in slices.values()):
        return None
    # Arithmetic that wraps gives the same bits for either sign, so that is chosen at the end.
    bits = np.empty(grid.shape, np.uint16)
    lowest = highest = 0
    for index, one in slices.items():
        stored, slope, intercept = decode(one), int(one.slope), int(one.intercept)
        ends = [int(value) * slope + intercept for value in (stored.min(), stored.max())]
        lowest, highest = min(lowest, *ends), max(highest, *ends)
        if lowest < -(2**15) or highest >= (2**15 if lowest < 0 else 2**16):
            return None
        bits[index] = stored
        if (slope, intercept) != (1, 0):
            bits[index] *= np.uint16(slope % 2**16)
            bits[index] += np.uint16(intercept % 2**16)
    return bits.view(np.int16) if highest < 2**15 else bits
