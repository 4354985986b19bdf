"""What the networks are shown. Training and analysis share it, and it needs no Keras."""

import numpy as np

from inference.card import Member
from inference.volume import AXIAL_STEPS, Array, Grid

VIEWS = ("axial", "coronal", "sagittal")
"""In the order of the axis that each slices along."""
NEIGHBOUR = 2
"""A view also sees the slices this many steps before and after."""
POSITION_UNIT_MM = 5.0
"""Of the locator's outputs for where in the chest a voxel lies."""


def scaled(hu: Array) -> Array:
    return np.asarray((hu.clip(-1050, 1100) + 300) / 400)


def window(member: Member, centre_mm: Array, axes: Array) -> Grid:
    """Return a 3D member's grid. The columns of `axes` are the left, back and head."""
    shape = (member.window_voxels,) * 3
    return Grid.centred(shape, centre_mm, axes @ AXIAL_STEPS * member.voxel_mm)


def view_channels(image: Array, right: Array, left: Array, slices: Array) -> Array:
    """Return a view's input: slices of a scaled image, with the coarse network's opinion."""
    before = np.maximum(slices - NEIGHBOUR, 0)
    after = np.minimum(slices + NEIGHBOUR, len(image) - 1)
    return np.stack([image[before], image[slices], image[after], right[slices], left[slices]], -1)
