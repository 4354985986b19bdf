"""Featureless tissue pasted over a finished picture, so that only shape can tell it is lung."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from inference.resample import resample
from inference.training.targets import IS_LUNG
from inference.volume import AXIAL_STEPS, Array, Grid, Volume


@dataclass(frozen=True, eq=False)
class Blots:
    field: Volume
    """Positive where lung is overwritten."""
    hu: float
    reach: float
    """From -1, where a rim of the lung's blurred edge is left, to 1, where none is."""


def draw_blots(rng: np.random.Generator, about_hu: float) -> Blots:
    field = ndimage.gaussian_filter(rng.standard_normal((32,) * 3), rng.uniform(0.7, 3.5))
    field = field / field.std() + rng.uniform(-1, 0.3)
    grid, reach = Grid.centred(field.shape, (0, 0, 0), AXIAL_STEPS), rng.triangular(-1, 0, 1)
    if rng.random() < 0.3:
        # A wholly dense base has an upper edge that can pass for the diaphragm.
        upwards = np.append(rng.normal(0, 0.3, 2), 1)
        heights_mm = grid.position_mm(np.moveaxis(np.indices(field.shape), 0, -1)) @ upwards
        field, reach = rng.uniform(-3, 2) - heights_mm + rng.uniform(0, 1) * field, rng.random()
    field *= np.exp(rng.uniform(0.4, 3.5))
    return Blots(Volume(field, grid), about_hu + rng.normal(0, 20), reach)


def paste(
    blots: Blots, picture: Volume, labels: Array, noise_hu: float, rng: np.random.Generator
) -> None:
    """Overwrite the picture in place."""
    hu, voxel_mm = picture.voxels, float(picture.grid.spacing_mm[0])
    inside = ndimage.gaussian_filter(
        IS_LUNG[labels].astype(np.float32), 0.13 / voxel_mm, truncate=3
    )
    # Sharpening undoes the smoothing, as far as voxels of this size allow.
    inside = (inside - 0.5 + 0.35 * blots.reach) * max(0.35 / voxel_mm, 1.3) + 0.5
    share = resample(blots.field, picture.grid, 0).voxels.clip(0, 1) * inside.clip(0, 1)
    share *= (inside > inside.min()) & (hu < blots.hu + 150)
    grain_hu = rng.standard_normal(hu.shape, np.float32) * noise_hu * rng.uniform(0, 1)
    hu += share * (blots.hu + grain_hu - hu)
