"""What the two networks are shown. Training and analysis share it, and it needs no Keras."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from inference.card import Member
from inference.human.fissures import sheetness
from inference.labels import AIR_HU
from inference.morphology import bounding_box, shrunk
from inference.resample import block_means, resample
from inference.results import LEFT, AnalysisError
from inference.volume import AXIAL_STEPS, Array, Grid, Volume

VOXEL_MM = 1.5
SLICE_PIXELS = 256
FARTHEST_SLICE_MM = 18
PART_OF_LOBE = np.array([0, 1, 2, 3, 1, 3], np.uint8)
"""Upper, middle or lower: one network serves both lungs."""
UNSEEN_HU = -1024.0
"""What padding, and everything beyond the scan, is raised or set to."""

_BLOCK_MM = 1.9
_MARGIN_MM = 3.0


def _wide(hu: Array) -> Array:
    return np.asarray((hu.clip(-1024, 600) + 400) / 400)


def _soft_tissue(hu: Array) -> Array:
    return np.asarray(hu.clip(-160, 240) / 120)


def _as_in_paper(hu: Array) -> Array:
    return np.asarray((hu.clip(-1000, 1000) + 1000) / 2000)


_SLICE_CHANNELS: dict[str, tuple[int, Callable[[Array], Array]]] = {
    "18 mm below": (-18, _wide),
    "6 mm below": (-6, _wide),
    "slice": (0, _wide),
    "6 mm above": (6, _wide),
    "18 mm above": (18, _wide),
    "soft tissue": (0, _soft_tissue),
    "image": (0, _as_in_paper),
}


def slice_grid(slices: int, step_mm: float, centre_mm: Array) -> Grid:
    steps_mm = AXIAL_STEPS * (step_mm, VOXEL_MM, VOXEL_MM)
    return Grid.centred((slices, SLICE_PIXELS, SLICE_PIXELS), centre_mm, steps_mm)


def working_volume(scan: Volume) -> Volume:
    """Return axial slices of `VOXEL_MM`, centred on the body. The scan must be in HU."""
    blocks = block_means(scan, _BLOCK_MM)
    sparse = blocks.crop(np.s_[::3, ::3, ::3])
    _check_hu(sparse.voxels)
    body_mm = sparse.grid.places_mm(sparse.voxels > -500)
    centre_mm = np.quantile(body_mm, (0.02, 0.98), axis=0).mean(axis=0)
    heights_mm = scan.grid.corners_mm()[:, 2]
    centre_mm[2] = (heights_mm.min() + heights_mm.max()) / 2
    grid = slice_grid(int(np.ptp(heights_mm) / VOXEL_MM) + 1, VOXEL_MM, centre_mm)
    np.maximum(blocks.voxels, UNSEEN_HU, out=blocks.voxels)
    return resample(blocks, grid, UNSEEN_HU)


def _check_hu(grey: Array) -> None:
    """Whatever a person's scan shows, most of what is denser than lung is fat and soft tissue."""
    dense = grey[grey > -300]
    if len(dense) and (not -140 < np.median(dense) < 140 or not (grey < -600).any()):
        raise AnalysisError(
            "The grey values are not Hounsfield units, or the scan holds no air: most tissue "
            f"measures {np.median(dense):.0f}, and the darkest {grey.min():.0f}. People are "
            "measured on the scanner's own HU, so export the scan with its rescale values."
        )
    if not len(dense):
        raise AnalysisError("No chest was found: the scan holds nothing as dense as a body.")


def slice_inputs(hu: Volume, slices: Array, member: Member) -> Array:
    """Return a batch of the numbered slices. The first and last stand in for those beyond."""
    channels = []
    for above_mm, window in map(_SLICE_CHANNELS.__getitem__, member.inputs):
        others = slices + round(above_mm / hu.grid.spacing_mm[0])
        channels.append(window(hu.voxels.take(others, 0, mode="clip")))
    return np.stack(channels, axis=-1)


def whole_input(hu: Volume, member: Member) -> tuple[Grid, Array]:
    """Return the whole scan, resized for a 3D network of the lungs."""
    steps_mm = hu.grid.steps_mm * hu.grid.shape / member.shape
    grid = Grid.centred(member.shape, hu.grid.centre_mm, steps_mm)
    return grid, _as_in_paper(resample(hu, grid, AIR_HU).voxels)[..., None]


@dataclass(frozen=True, eq=False)
class Lung:
    """One lung, cut out of an axial volume of `VOXEL_MM`."""

    hu: Volume
    mask: Array
    side: int

    @classmethod
    def cut_from(cls, hu: Volume, mask: Array, side: int) -> "Lung":
        box = hu.grid.box_around(hu.grid.crop(bounding_box(mask)).corners_mm(), 2 * _MARGIN_MM)
        return cls(hu.crop(box), np.ascontiguousarray(mask[box]), side)

    def grid(self, member: Member, turn: Array | None = None, slack_mm: Array | float = 0) -> Grid:
        """Return a grid that the lung just fills, the left mirrored to match the right."""
        axes = AXIAL_STEPS if turn is None else turn @ AXIAL_STEPS
        axes = axes * (1, 1, -1 if self.side == LEFT else 1)
        along_mm = self._places_mm @ axes
        low_mm, high_mm = np.array([along_mm.min(axis=0), along_mm.max(axis=0)]) + (
            np.array([[-1], [1]]) * (_MARGIN_MM + slack_mm)
        )
        steps_mm = axes * (high_mm - low_mm) / member.shape
        return Grid.centred(member.shape, axes @ (low_mm + high_mm) / 2, steps_mm)

    def inputs(self, member: Member, grid: Grid) -> Array:
        sources = (getattr(self, f"_{name}") for name in member.inputs)
        return np.stack([resample(source, grid, 0).voxels for source in sources], axis=-1)

    @cached_property
    def _places_mm(self) -> Array:
        return self.hu.grid.position_mm(2 * np.argwhere(self.mask[::2, ::2, ::2]))

    def _volume(self, voxels: Array) -> Volume:
        return Volume(voxels.astype(np.float32, copy=False), self.hu.grid)

    @cached_property
    def _lung(self) -> Volume:
        """The sign tells the network which lung it is."""
        return self._volume(self.mask * np.float32(-1 if self.side == LEFT else 1))

    @cached_property
    def _image(self) -> Volume:
        return self._volume(_as_in_paper(self.hu.voxels))

    @cached_property
    def _density(self) -> Volume:
        return self._volume(np.sqrt((self.hu.voxels.clip(-1000, 100) + 1000) / 250) * self.mask)

    @cached_property
    def _core(self) -> Array:
        return shrunk(self.mask)

    @cached_property
    def _above_hu(self) -> Array:
        """How far each voxel stands above the darkest lung nearby."""
        coarse = block_means(self.hu, 2 * VOXEL_MM)
        floor_hu = ndimage.uniform_filter(ndimage.minimum_filter(coarse.voxels, 3), 3)
        floor = resample(Volume(floor_hu, coarse.grid), self.hu.grid, 0)
        return np.asarray(self.hu.voxels - floor.voxels)

    @cached_property
    def _sheets(self) -> Volume:
        return block_means(self._volume(sheetness(self._above_hu, self._core) / 1.5), 2 * VOXEL_MM)

    @cached_property
    def _vessels(self) -> Volume:
        """They keep away from the fissures, which shows even where those do not."""
        coarse = block_means(self._volume(self._above_hu.clip(0, 300) * self._core), 2 * VOXEL_MM)
        return Volume(1.5 * np.log1p(coarse.voxels / 20) - (coarse.voxels > 0), coarse.grid)
