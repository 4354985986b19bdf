"""Three planes through the lungs, in the body's own axes and at one scale."""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage

from dicomnode.objects.vocabulary import COMPARTMENT_STYLES, LOBE_STYLES, REGION_STYLES, Colour
from inference.chest import Chest
from inference.results import COMPARTMENTS, LEFT, RIGHT, Calibration
from inference.volume import Array, Mask, Volume

WINDOW_HU = (-1100.0, 500.0)
_LUNG_WINDOW_HU = (-1350.0, 150.0)
_OPACITY = 0.72
_LOBE_OPACITY = 0.22
_SIDE_COLOURS = [REGION_STYLES[side].colour for side in ("right", "left")]
_HUMAN_MARKS = {"belly": "front", "tail": "feet"}


def window_hu(calibration: Calibration) -> tuple[float, float]:
    """People, who alone have the scanner's own HU, get the window that radiologists know."""
    return _LUNG_WINDOW_HU if calibration.method == "scanner" else WINDOW_HU


@dataclass(frozen=True)
class View:
    """The axis and the directions are among the animal's left, back and head."""

    title: str
    marks: tuple[str, str, str, str]
    """What lies beyond its left, right, top and bottom edge."""
    axis: int
    rightward: tuple[int, int, int]
    downward: tuple[int, int, int]

    def marks_for(self, is_human: bool) -> tuple[str, ...]:
        return tuple(_HUMAN_MARKS.get(mark, mark) if is_human else mark for mark in self.marks)


VIEWS = {
    "axial": View("Axial", ("R", "L", "belly", "back"), 2, (1, 0, 0), (0, 1, 0)),
    "coronal": View("Coronal", ("R", "L", "head", "tail"), 1, (1, 0, 0), (0, 0, -1)),
    "sagittal": View("Sagittal", ("belly", "back", "head", "tail"), 0, (0, 1, 0), (0, 0, -1)),
}


@dataclass(frozen=True, eq=False)
class Plane:
    title: str
    marks: tuple[str, ...]
    outlined: Image.Image
    coloured: Image.Image


class Cutter:
    """Cuts one chest anywhere. Positions are in mm along the animal's left, back and head."""

    def __init__(self, scan: Volume, chest: Chest, compartments: Mask, size_px: int) -> None:
        self._scan, self._chest, self._compartments = scan, chest, compartments
        self._size_px, self._axes = size_px, np.array(chest.findings.axes)
        lungs = Volume(chest.lungs.labels, scan.grid.crop(chest.lungs.box))
        points_mm, sides = _sample_of_lung(lungs)
        along_mm = points_mm @ self._axes.T
        self.middle_mm = (along_mm.min(axis=0) + along_mm.max(axis=0)) / 2
        extent_mm = max(np.ptp(along_mm, axis=0).max(), 8 * scan.grid.spacing_mm.max())
        self.has_lobes = chest.lobes is not None
        self.pixel_mm = float((1.2 if self.has_lobes else 1.4) * extent_mm / size_px)
        self.best_cuts_mm = np.median(along_mm, axis=0)
        # The midline would show the heart and hardly any lung. A person's right has three lobes.
        first, second = (RIGHT, LEFT) if self.has_lobes else (LEFT, RIGHT)
        self.side = first if (sides == first).any() else second
        self.best_cuts_mm[0] = np.median(along_mm[sides == self.side, 0])

    def cut(self, view: View, position_mm: float) -> "Cut":
        centre_mm = np.where(np.arange(3) == view.axis, position_mm, self.middle_mm) @ self._axes
        rightward, downward = np.array([view.rightward, view.downward]) @ self._axes * self.pixel_mm
        indices = _pixel_indices(self._scan, centre_mm, rightward, downward, self._size_px)
        return Cut(
            _windowed(self._scan, self._chest, indices),
            _labels_at(self._chest.lungs, indices),
            _labels_at(self._compartments, indices),
            _labels_at(self._chest.lobes, indices) if self._chest.lobes else None,
        )


@dataclass(frozen=True, eq=False)
class Cut:
    grey: Image.Image
    lungs: Array
    compartments: Array
    lobes: Array | None

    def picture(self, *, outlined: bool = False, coloured: bool = False) -> Image.Image:
        """A person's outline is that of the lobes."""
        image = self.grey
        if coloured:
            colours = [COMPARTMENT_STYLES[name].colour for name in COMPARTMENTS]
            image = _coloured(image, self.compartments, colours, _OPACITY)
        if not outlined or self.lobes is None:
            return _outlined(image, self.lungs, _SIDE_COLOURS) if outlined else image
        colours = [style.colour for style in LOBE_STYLES.values()]
        image = image if coloured else _coloured(image, self.lobes, colours, _LOBE_OPACITY)
        return _outlined(image, self.lobes, colours)


def lung_planes(
    scan: Volume, chest: Chest, compartments: Mask, size_px: int
) -> tuple[list[Plane], float]:
    """Return the axial, coronal and sagittal plane, and their mm per pixel."""
    cutter, planes = Cutter(scan, chest, compartments, size_px), []
    for view in VIEWS.values():
        cut = cutter.cut(view, cutter.best_cuts_mm[view.axis])
        side = "" if view.axis else ", left" if cutter.side == LEFT else ", right"
        pictures = (cut.picture(outlined=True), cut.picture(coloured=True))
        planes.append(Plane(view.title + side, view.marks_for(cutter.has_lobes), *pictures))
    return planes, cutter.pixel_mm


def locator(scan: Volume, chest: Chest, size_px: int) -> Image.Image:
    """Return the scan's whole slice through a chest, which shows which animal is meant."""
    grid = scan.grid
    centre = (np.array(grid.shape) - 1) / 2
    centre[0] = chest.lungs.start[0] + len(chest.lungs.labels) // 2
    pixel_mm = (grid.spacing_mm * grid.shape)[1:].max() / size_px
    _, downward, rightward = (grid.steps_mm / grid.spacing_mm).T * pixel_mm
    indices = _pixel_indices(scan, grid.position_mm(centre), rightward, downward, size_px)
    lungs = _labels_at(chest.lungs, indices)
    return _outlined(_windowed(scan, chest, indices), lungs, _SIDE_COLOURS)


def _sample_of_lung(lungs: Volume) -> tuple[Array, Array]:
    """Return the positions and sides of enough lung voxels to frame the lungs."""
    sparse = lungs.crop(tuple(slice(None, None, max(size // 64, 1)) for size in lungs.grid.shape))
    sample = sparse if sparse.voxels.any() else lungs
    return sample.grid.places_mm(sample.voxels), sample.voxels[sample.voxels > 0]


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
    black_hu, white_hu = window_hu(calibration)
    level = (np.nan_to_num(hu, nan=black_hu) - black_hu) / (white_hu - black_hu)
    return Image.fromarray((255 * level.clip(0, 1)).astype(np.uint8)).convert("RGB")


def _labels_at(mask: Mask, indices: Array) -> Array:
    """Plain indexing is several times faster than SciPy's nearest neighbour."""
    inside = np.rint(indices).astype(np.int32) - np.array(mask.start, np.int32)[:, None, None]
    clipped = inside.clip(0, np.array(mask.labels.shape, np.int32)[:, None, None] - 1)
    return np.asarray(mask.labels[*clipped] * (clipped == inside).all(axis=0))


def _outlined(grey: Image.Image, labels: Array, colours: list[Colour]) -> Image.Image:
    image = grey.copy()
    for label, colour in enumerate(colours, 1):
        # The blur crosses one half on the border, which gives a smooth line without jagged steps.
        inside = ndimage.gaussian_filter((labels == label).astype(np.float32), 1.3, truncate=2.5)
        line = (1.6 - 3.8 * np.abs(inside - 0.5)).clip(0, 1)
        image.paste(colour, mask=Image.fromarray((255 * line).astype(np.uint8)))
    return image


def _coloured(
    grey: Image.Image, labels: Array, colours: list[Colour], opacity: float
) -> Image.Image:
    image = grey.copy()
    for label, colour in enumerate(colours, 1):
        image.paste(colour, mask=Image.fromarray((labels == label) * np.uint8(255 * opacity)))
    return image
