"""Axial, coronal and sagittal networks outline the lungs finely, and vote."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from inference.card import VIEWS
from inference.compiled import compiled
from inference.labels import AIR_HU, HEART_HU
from inference.morphology import bounding_box, grown, pieces, shrunk
from inference.networks.ensembles import poll_views
from inference.networks.inputs import opinion_on, scaled
from inference.networks.runner import Network
from inference.resample import block_means, index_mapping, interpolate, mapped, resample
from inference.results import LEFT, RIGHT, Calibration
from inference.threads import in_slabs
from inference.tissues import Tissues
from inference.volume import Array, Grid, Mask, Volume

SMALLEST_LUNGS_MM3 = 30.0
FINE_BLOCK_SHARE = 1.25
"""Finer voxels are averaged in blocks of up to this share of a view's own."""

_MARGIN_MM = 0.8
_POSSIBLE_LOGIT = -1.4
_SPECK_MM3 = 1.0
_UNSETTLED = 255
_BONE_OVER_BLOOD_HU = 150.0


@dataclass(frozen=True, eq=False)
class Vote:
    """Every array lies on `grid`, whose axes are the animal's own."""

    grid: Grid
    hu: Array
    lung: Array
    """The coarse network's log-odds, with the middle one of the views' three corrections."""
    leftness: Array
    """Positive where the left lung is likelier than the right."""
    disputed: Array
    """Where one view says lung and another does not."""

    @property
    def has_lungs(self) -> bool:
        return bool(np.count_nonzero(self.lung > 0) * self.grid.voxel_mm3 >= SMALLEST_LUNGS_MM3)

    def mask_on(self, source: Grid) -> Mask:
        return mask_on(source, Volume(self.lung, self.grid), self.leftness)


Views = Mapping[int, Network]
"""All three or one, by the axis that each slices along."""


def views_of(networks: Mapping[str, Network]) -> Views:
    return {axis: networks[name] for axis, name in enumerate(VIEWS)}


def masks_by_view(vote_by: Callable[[Views], Vote], views: Views, source: Grid) -> dict[str, Mask]:
    votes = ((VIEWS[axis], vote_by({axis: view})) for axis, view in views.items())
    return {name: alone.mask_on(source) for name, alone in votes if alone.has_lungs}


def mask_on(source: Grid, lung: Volume, leftness: Array) -> Mask:
    """Interpolating log-odds, not their labels, keeps the outline smooth on finer grids."""
    corners_mm = lung.grid.crop(bounding_box(lung.voxels > 0)).corners_mm()
    box = source.box_around(corners_mm, float(lung.grid.spacing_mm.max()))
    part = source.crop(box)
    labels, mapping = np.zeros(part.shape, np.uint8), index_mapping(part, lung.grid)
    fields = lung.voxels, leftness, _settled(lung.voxels, leftness)
    in_slabs(lambda a, b: _label(*fields, mapping, labels, a, b), len(labels))
    if not labels.any():
        return Mask(labels, tuple(side.start for side in box))
    tight = bounding_box(labels > 0)
    start = tuple(outer.start + inner.start for outer, inner in zip(box, tight, strict=True))
    return Mask(labels[tight].copy(), start)


def _settled(lung: Array, leftness: Array) -> Array:
    """Return the label between each eight voxels. Where they agree, it needs no interpolation."""
    cells = np.where(leftness > 0, np.uint8(LEFT), np.uint8(RIGHT)) * (lung > 0)
    for axis in range(3):
        first, second = (cells[(*[slice(None)] * axis, part)] for part in np.s_[:-1, 1:])
        cells = np.where(first == second, first, np.uint8(_UNSETTLED))
    return cells


def vote(scan: Volume, tissues: Tissues, calibration: Calibration, views: Views) -> Vote:
    grid = _fine_grid(tissues, next(iter(views.values())))
    part = scan.crop(scan.grid.box_around(grid.corners_mm()))
    air = (AIR_HU - calibration.intercept) / calibration.slope
    hu = resample(block_means(part, FINE_BLOCK_SHARE * float(grid.spacing_mm[0])), grid, air).voxels
    hu *= calibration.slope
    hu += calibration.intercept

    def inputs() -> Iterator[Array]:
        yield scaled(hu)
        yield from opinion_on(grid, tissues.lung, tissues.leftness, tissues.grid)

    lung, leftness, disputed = poll_views(views, inputs())
    blood_hu = calibration.slope * calibration.anchors.get("heart", -np.inf) + calibration.intercept
    lung = _without_bone(lung, hu, max(blood_hu, HEART_HU) + _BONE_OVER_BLOOD_HU)
    labels, sizes = pieces(lung > 0)
    specks = sizes * grid.voxel_mm3 < _SPECK_MM3
    specks[0] = False
    return Vote(grid, hu, np.where(specks[labels], -lung, lung), leftness, disputed)


def _without_bone(lung: Array, hu: Array, bone_hu: float) -> Array:
    """Where lung is dense, the outline may stray into ribs and spine. Noise and calcium stay."""
    bright = hu > bone_hu
    bones = grown(shrunk(bright) & (lung <= 0), 3) & bright
    return np.where(bones, -np.abs(lung), lung)


def _fine_grid(tissues: Tissues, network: Network) -> Grid:
    coarse = tissues.grid.crop(bounding_box(tissues.lung > _POSSIBLE_LOGIT))
    size_mm = np.array(coarse.shape) * coarse.spacing_mm + 2 * _MARGIN_MM
    steps_mm = coarse.steps_mm / coarse.spacing_mm * network.member.voxel_mm
    return Grid.centred(tuple(map(network.member.voxels_for, size_mm)), coarse.centre_mm, steps_mm)


@compiled
def _label(
    lung: Array, leftness: Array, cells: Array, mapping: Array, out: Array, first: int, stop: int
) -> None:
    depth, height, width = cells.shape
    for i in range(first, stop):
        for j in range(out.shape[1]):
            for k in range(out.shape[2]):
                z, y, x = place = mapped(mapping, i, j, k)
                is_inner = 0 <= z < depth and 0 <= y < height and 0 <= x < width
                label = cells[int(z), int(y), int(x)] if is_inner else _UNSETTLED
                if label != _UNSETTLED:
                    out[i, j, k] = label
                elif interpolate(lung, place, -1.0) > 0:
                    out[i, j, k] = LEFT if interpolate(leftness, place, 0.0) > 0 else RIGHT
