"""What the paper's networks are shown, and how their answers become labels."""

import numpy as np

from inference.card import VIEWS, Member
from inference.labels import AIR_HU
from inference.median import filtered_hu
from inference.networks.inputs import scaled
from inference.resample import block_means, resample
from inference.results import Calibration
from inference.survey import GreyGuess
from inference.volume import AXIAL_STEPS, Array, Grid, Volume

COARSE_OUTPUTS = ("other", "lungs", "heart", "airways")
COARSE_PIXELS = 128
CROP_MM = np.array([19.2, 16.0, 19.2])
"""384 × 320 × 384 of the paper's voxels."""
_LEVELS = 5
_POOLED = 2 ** (_LEVELS - 1)


def paper_members(width: int, voxel_mm: float, grey: GreyGuess) -> dict[str, Member]:
    """Return untrained members for scans of a voxel size, which the views see halved."""
    view = Member(
        architecture="paper",
        dimensions=2,
        voxel_mm=2 * voxel_mm,
        window_voxels=_POOLED,
        inputs=("HU",),
        outputs=("other", "right", "left"),
        widths=tuple(width * 2**level for level in range(_LEVELS)),
    )
    coarse = {
        "voxel_mm": 4 * voxel_mm,
        "window_voxels": COARSE_PIXELS,
        "inputs": ("grey",),
        "outputs": COARSE_OUTPUTS,
        "grey_range": tuple(grey),
    }
    return {"coarse": view.model_copy(update=coarse)} | dict.fromkeys(VIEWS, view)


def filtered_grey(scan: Volume, guess: GreyGuess, median_mm: float) -> Volume:
    slope = guess.hu_per_grey
    line = Calibration(method="phantom", slope=slope, intercept=AIR_HU - slope * guess.air)
    hu = filtered_hu(
        scan, tuple(slice(0, side) for side in scan.grid.shape), line, median_mm
    ).voxels
    hu -= line.intercept
    hu /= line.slope
    return Volume(hu, scan.grid)


def coarse_input(grey: Volume, member: Member) -> tuple[Volume, Array]:
    """Return every axial slice, resized to a square, and the same as the network takes it."""
    grid, (dark, bright) = grey.grid, member.grey_range or (0, 1)
    along_mm = np.abs(AXIAL_STEPS.T @ grid.steps_mm)
    size_mm, slice_mm = along_mm @ grid.shape, along_mm[0].max()
    shape = (round(size_mm[0] / slice_mm), member.window_voxels, member.window_voxels)
    resized = Grid.centred(shape, grid.centre_mm, AXIAL_STEPS * size_mm / shape)
    slices = resample(grey, resized, dark)
    return slices, (slices.voxels - dark) / (bright - dark)


def view_input(
    grey: Volume, line: Calibration, lungs: Volume, member: Member
) -> tuple[Volume, Array]:
    """Return the HU of a cuboid centred on the lungs, and the same as the networks take it."""
    places_mm = lungs.grid.places_mm(lungs.voxels)
    shape = _POOLED * np.ceil(CROP_MM / member.voxel_mm / _POOLED - 1e-3).astype(int)
    centre_mm = (places_mm.min(axis=0) + places_mm.max(axis=0)) / 2
    grid = Grid.centred(tuple(shape.tolist()), centre_mm, AXIAL_STEPS * member.voxel_mm)
    part = block_means(grey.crop(grey.grid.box_around(grid.corners_mm())), member.voxel_mm)
    hu = resample(Volume(part.voxels * line.slope + line.intercept, part.grid), grid, AIR_HU)
    return hu, scaled(hu.voxels)


def thresholded(probabilities: Array, thresholds: tuple[float, ...]) -> Array:
    """Return for each pixel the output that passes its threshold by most, or 0 if none does."""
    margins = probabilities[..., 1:] - np.array(thresholds, np.float32)
    return np.where(margins.max(axis=-1) > 0, margins.argmax(axis=-1) + 1, 0).astype(np.uint8)
