"""Voxels that travel with their geometry.

Arrays are indexed [slice, row, column]. Positions are DICOM patient coordinates (LPS) in mm.
"""

from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Box = tuple[slice, ...]

AXIAL_STEPS = np.eye(3)[:, ::-1]
"""Unit steps of a grid whose slices run to the head, rows to the back and columns to the left."""


@dataclass(frozen=True, eq=False)
class Grid:
    """A lattice whose voxel `index` has its centre at `origin_mm + steps_mm @ index`."""

    shape: tuple[int, ...]
    origin_mm: Array
    steps_mm: Array
    """3×3: its columns are the moves to the next slice, the next row and the next column."""

    @classmethod
    def centred(cls, shape: tuple[int, ...], centre_mm: ArrayLike, steps_mm: Array) -> Self:
        return cls(shape, np.asarray(centre_mm) - steps_mm @ (np.array(shape) - 1) / 2, steps_mm)

    @property
    def spacing_mm(self) -> Array:
        return np.asarray(np.linalg.norm(self.steps_mm, axis=0))

    @property
    def voxel_mm3(self) -> float:
        return float(abs(np.linalg.det(self.steps_mm)))

    @property
    def centre_mm(self) -> Array:
        return self.position_mm((np.array(self.shape) - 1) / 2)

    def position_mm(self, indices: ArrayLike) -> Array:
        return np.asarray(np.asarray(indices) @ self.steps_mm.T + self.origin_mm)

    def places_mm(self, mask: Array) -> Array:
        """Return the positions of a mask's voxels."""
        return self.position_mm(np.argwhere(mask))

    def index(self, positions_mm: ArrayLike) -> Array:
        """Return the fractional indices of positions."""
        offsets_mm = np.asarray(positions_mm) - self.origin_mm
        return np.asarray(offsets_mm @ np.linalg.inv(self.steps_mm).T)

    def corners_mm(self) -> Array:
        return self.position_mm(list(product(*((0, size - 1) for size in self.shape))))

    def box_around(self, positions_mm: Array, margin_mm: float = 0.0) -> Box:
        """Return the part of this grid that covers the positions and a margin."""
        indices, margin = self.index(positions_mm), margin_mm / self.spacing_mm
        starts = np.clip(np.floor(indices.min(axis=0) - margin), 0, self.shape)
        stops = np.clip(np.ceil(indices.max(axis=0) + margin) + 1, 0, self.shape)
        return tuple(slice(int(a), int(b)) for a, b in zip(starts, stops, strict=True))

    def scaled(self, factor: float) -> "Grid":
        return Grid(self.shape, self.origin_mm * factor, self.steps_mm * factor)

    def transformed(self, matrix: Array) -> "Grid":
        return Grid(self.shape, matrix @ self.origin_mm, matrix @ self.steps_mm)

    def crop(self, box: Box) -> "Grid":
        ranges = [range(size)[part] for size, part in zip(self.shape, box, strict=True)]
        origin_mm = self.position_mm([part.start for part in ranges])
        steps_mm = self.steps_mm * [part.step for part in ranges]
        return Grid(tuple(len(part) for part in ranges), origin_mm, steps_mm)


@dataclass(frozen=True, eq=False)
class Volume:
    """Grey values, HU or labels on a grid."""

    voxels: Array
    grid: Grid

    def __post_init__(self) -> None:
        if self.voxels.shape[:3] != self.grid.shape:
            raise ValueError(f"{self.voxels.shape} voxels do not fit a grid of {self.grid.shape}")

    def crop(self, box: Box) -> "Volume":
        return Volume(self.voxels[box], self.grid.crop(box))

    def nearest(self, positions_mm: Array) -> Array:
        """Return the voxel nearest to each position, also to one beyond the edge."""
        indices = np.rint(self.grid.index(positions_mm)).astype(int)
        return np.asarray(self.voxels[tuple(indices.clip(0, np.array(self.grid.shape) - 1).T)])


@dataclass(frozen=True, eq=False)
class Mask:
    """Labels on a scan's grid, kept only for a box outside which all are 0."""

    labels: NDArray[np.uint8]
    start: tuple[int, ...]

    @property
    def box(self) -> Box:
        return tuple(slice(a, a + n) for a, n in zip(self.start, self.labels.shape, strict=True))

    def on(self, grid: Grid) -> Volume:
        """Return the labels at the full size of the scan's grid."""
        labels = np.zeros(grid.shape, np.uint8)
        labels[self.box] = self.labels
        return Volume(labels, grid)
