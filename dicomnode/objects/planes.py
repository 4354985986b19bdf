"""Three planes through the lungs, in the animal's own axes and at one scale."""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage

from dicomnode.objects.vocabulary import COMPARTMENT_STYLES, REGION_STYLES
from inference.chest import Chest
from inference.results import COMPARTMENTS, LEFT, RIGHT
from inference.volume import Array, Mask, Volume

WINDOW_HU = (-1100.0, 500.0)
_OPACITY = 0.72


@dataclass(frozen=True, eq=False)
class Plane:
    title: str
    marks: tuple[str, str, str, str]
    """What lies beyond its left, right, top and bottom edge."""
    outlined: Image.Image
    coloured: Image.Image


def lung_planes(
    scan: Volume, chest: Chest, compartments: Mask, size_px: int
) -> tuple[list[Plane], float]:
    """Return the axial, coronal and sagittal plane, and their mm per pixel."""
    axes = np.array(chest.findings.axes)
    points_mm, sides = _sample_of_lung(Volume(chest.lungs.labels, scan.grid.crop(chest.lungs.box)))
    along_mm = points_mm @ axes.T
    middle_mm = (along_mm.min(axis=0) + along_mm.max(axis=0)) / 2
    extent_mm = max(np.ptp(along_mm, axis=0).max(), 8 * scan.grid.spacing_mm.max())
    pixel_mm = float(1.4 * extent_mm / size_px)
    cuts_mm = np.median(along_mm, axis=0)
    # The midline would show the heart and hardly any lung.
    side = LEFT if (sides == LEFT).any() else RIGHT
    cuts_mm[0] = np.median(along_mm[sides == side, 0])

    left, back, head = axes
    planes = []
    for title, marks, axis, rightward, downward in (
        ("Axial", ("R", "L", "belly", "back"), 2, left, back),
        ("Coronal", ("R", "L", "head", "tail"), 1, left, -head),
        ("Sagittal", ("belly", "back", "head", "tail"), 0, back, -head),
    ):
        centre_mm = np.where(np.arange(3) == axis, cuts_mm, middle_mm) @ axes
        indices = _pixel_indices(
            scan, centre_mm, rightward * pixel_mm, downward * pixel_mm, size_px
        )
        grey = _windowed(scan, chest, indices)
        if axis == 0:
            title += ", left" if side == LEFT else ", right"
        outlined = _outlined(grey, _labels_at(chest.lungs, indices))
        planes.append(
            Plane(title, marks, outlined, _coloured(grey, _labels_at(compartments, indices)))
        )
    return planes, pixel_mm


def locator(scan: Volume, chest: Chest, size_px: int) -> Image.Image:
    """Return the scan's whole slice through a chest, which shows which animal is meant."""
    grid = scan.grid
    centre = (np.array(grid.shape) - 1) / 2
    centre[0] = chest.lungs.start[0] + len(chest.lungs.labels) // 2
    pixel_mm = (grid.spacing_mm * grid.shape)[1:].max() / size_px
    _, downward, rightward = (grid.steps_mm / grid.spacing_mm).T * pixel_mm
    indices = _pixel_indices(scan, grid.position_mm(centre), rightward, downward, size_px)
    return _outlined(_windowed(scan, chest, indices), _labels_at(chest.lungs, indices))


def _sample_of_lung(lungs: Volume) -> tuple[Array, Array]:
    """Return the positions and sides of enough lung voxels to frame the lungs."""
    sparse = lungs.crop(tuple(slice(None, None, max(size // 64, 1)) for size in lungs.grid.shape))
    sample = sparse if sparse.voxels.any() else lungs
    return sample.grid.position_mm(np.argwhere(sample.voxels)), sample.voxels[sample.voxels > 0]


def _pixel_indices(
    scan: Volume, centre_mm: Array, rightward_mm: Array, downward_mm: Array, size_px: int
) -> Array:
    """Return each pixel's fractional index in the scan, as [axis, row, column]."""
    centre = scan.grid.index(centre_mm)
    down, right = scan.grid.index(centre_mm + np.array([downward_mm, rightward_mm])) - centre
    offsets = np.arange(size_px) - (size_px - 1) / 2
    rows = centre[:, None] + np.outer(down, offsets)
    return np.asarray(rows[:, :, None] + np.outer(right, offsets)[:, None, :])


def _windowed(scan: Volume, chest: Chest, indices: Array) -> Image.Image:
    grey = ndimage.map_coordinates(scan.voxels, indices, np.float32, order=1, cval=np.nan)
    calibration = chest.findings.calibration
    hu = grey * calibration.slope + calibration.intercept
    level = (np.nan_to_num(hu, nan=WINDOW_HU[0]) - WINDOW_HU[0]) / (WINDOW_HU[1] - WINDOW_HU[0])
    return Image.fromarray((255 * level.clip(0, 1)).astype(np.uint8)).convert("RGB")


def _labels_at(mask: Mask, indices: Array) -> Array:
    inside = indices - np.array(mask.start)[:, None, None]
    return np.asarray(ndimage.map_coordinates(mask.labels, inside, order=0, mode="grid-constant"))


def _outlined(grey: Image.Image, lungs: Array) -> Image.Image:
    image = grey.copy()
    for label, side in ((RIGHT, "right"), (LEFT, "left")):
        # The blur crosses one half on the border, which gives a smooth line without jagged steps.
        inside = ndimage.gaussian_filter((lungs == label).astype(np.float32), 1.3, truncate=2.5)
        line = (1.6 - 3.8 * np.abs(inside - 0.5)).clip(0, 1)
        image.paste(REGION_STYLES[side].colour, mask=Image.fromarray((255 * line).astype(np.uint8)))
    return image


def _coloured(grey: Image.Image, compartments: Array) -> Image.Image:
    image = grey.copy()
    for label, name in enumerate(COMPARTMENTS, 1):
        opacity = (compartments == label) * np.uint8(255 * _OPACITY)
        image.paste(COMPARTMENT_STYLES[name].colour, mask=Image.fromarray(opacity))
    return image
