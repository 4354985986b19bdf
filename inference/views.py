"""Axial, coronal and sagittal networks outline the lungs finely, and vote."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from inference.compiled import compiled
from inference.labels import AIR_HU
from inference.median import thinned_hu
from inference.morphology import bounding_box, pieces
from inference.networks import Predictor
from inference.networks.inputs import VIEWS, scaled, view_channels
from inference.resample import index_mapping, interpolate, mapped, resample
from inference.results import LEFT, RIGHT, Calibration
from inference.threads import in_slabs
from inference.tissues import Tissues
from inference.volume import Array, Grid, Mask, Volume

_MARGIN_MM = 0.8
_SLICES_PER_BATCH = 16
_SPECK_MM3 = 1.0


@dataclass(frozen=True, eq=False)
class Vote:
    """Every array lies on `grid`, whose axes are the animal's own."""

    grid: Grid
    hu: Array
    lung: Array
    """The middle of the views' three probabilities, which is over a half where two of them are."""
    leftness: Array
    """Positive where the views favour the left lung over the right."""
    disputed: Array
    """Where one view says lung and another does not."""

    def mask_on(self, source: Grid) -> Mask:
        """Interpolating the vote, not its labels, keeps the outline smooth on finer grids."""
        corners_mm = self.grid.crop(bounding_box(self.lung > 0.5)).corners_mm()
        box = source.box_around(corners_mm, float(self.grid.spacing_mm.max()))
        part = source.crop(box)
        labels, mapping = np.zeros(part.shape, np.uint8), index_mapping(part, self.grid)
        in_slabs(lambda a, b: _label(self.lung, self.leftness, mapping, labels, a, b), len(labels))
        if not labels.any():
            return Mask(labels, tuple(side.start for side in box))
        tight = bounding_box(labels > 0)
        start = tuple(outer.start + inner.start for outer, inner in zip(box, tight, strict=True))
        return Mask(labels[tight].copy(), start)


def vote(
    scan: Volume,
    tissues: Tissues,
    calibration: Calibration,
    median_mm: float,
    networks: Mapping[str, Predictor],
) -> Vote:
    grid = _fine_grid(tissues, networks[VIEWS[0]])
    box = scan.grid.box_around(grid.corners_mm())
    filtered = thinned_hu(scan, box, calibration, median_mm, float(grid.spacing_mm[0]))
    hu = resample(filtered, grid, AIR_HU).voxels
    image = scaled(hu)
    right, left = (
        resample(Volume(side, tissues.grid), grid, 0).voxels
        for side in (tissues.right, tissues.left)
    )

    lungs, leftness = np.zeros((len(VIEWS), *grid.shape), np.float32), np.zeros_like(hu)
    for axis, name in enumerate(VIEWS):
        inputs = [np.moveaxis(array, axis, 0) for array in (image, right, left)]
        outputs = np.moveaxis(lungs[axis], axis, 0), np.moveaxis(leftness, axis, 0)
        wanted = np.flatnonzero((inputs[1] + inputs[2]).max(axis=(1, 2)) > 0.01)
        for first in range(0, len(wanted), _SLICES_PER_BATCH):
            slices = wanted[first : first + _SLICES_PER_BATCH]
            logits = networks[name](view_channels(inputs[0], inputs[1], inputs[2], slices))
            _record(logits, slices, *outputs)

    lowest, highest = lungs.min(axis=0), lungs.max(axis=0)
    lung = lungs.sum(axis=0) - lowest - highest
    labels, sizes = pieces(lung > 0.5)
    specks = sizes * grid.voxel_mm3 < _SPECK_MM3
    specks[0] = False
    lung[specks[labels]] = 0
    return Vote(grid, hu, lung, leftness, (lowest <= 0.5) & (highest > 0.5))


def _fine_grid(tissues: Tissues, network: Predictor) -> Grid:
    coarse = tissues.grid.crop(bounding_box(tissues.right + tissues.left > 0.2))
    size_mm = np.array(coarse.shape) * coarse.spacing_mm + 2 * _MARGIN_MM
    steps_mm = coarse.steps_mm / coarse.spacing_mm * network.member.voxel_mm
    return Grid.centred(tuple(map(network.member.voxels_for, size_mm)), coarse.centre_mm, steps_mm)


@compiled
def _record(logits: Array, slices: Array, lung: Array, leftness: Array) -> None:
    for n, i in enumerate(slices):
        for j in range(logits.shape[1]):
            for k in range(logits.shape[2]):
                right = logits[n, j, k, RIGHT] - logits[n, j, k, 0]
                left = logits[n, j, k, LEFT] - logits[n, j, k, 0]
                if max(right, left) > -8:
                    excess = max(max(right, left) - 30, 0)  # which would overflow
                    right, left = np.exp(right - excess), np.exp(left - excess)
                    lung[i, j, k] = (right + left) / (1 + right + left)
                    leftness[i, j, k] += (left - right) / (1 + right + left)


@compiled
def _label(lung: Array, leftness: Array, mapping: Array, out: Array, first: int, stop: int) -> None:
    for i in range(first, stop):
        for j in range(out.shape[1]):
            for k in range(out.shape[2]):
                place = mapped(mapping, i, j, k)
                if interpolate(lung, place, 0.0) > 0.5:
                    out[i, j, k] = LEFT if interpolate(leftness, place, 0.0) > 0 else RIGHT
