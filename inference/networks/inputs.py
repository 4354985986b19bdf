"""What the networks are shown. Training and analysis share it, and it needs no Keras."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy.special import logsumexp

from inference.card import Member
from inference.labels import LUNGS
from inference.morphology import grown
from inference.resample import resample
from inference.volume import AXIAL_STEPS, Array, Grid, Volume

SLICE_STEP = 2
"""A view looks at every other slice, each between the last and the next that it looks at."""
POSITION_UNIT_MM = 5.0
"""Of the locator's outputs for where in the chest a voxel lies."""
SURE_LOGIT = 10.0

_FLESH, _FLESH_REACH = 0.9, 0.5
"""Scaled: 60 ± 200 HU."""


def scaled(hu: Array) -> Array:
    return np.asarray((hu.clip(-1050, 1100) + 300) / 400)


def even_batches(count: int, most: int) -> list[Array]:
    """Return the numbers of each batch's slices. oneDNN runs a lone slice 100 times slower."""
    return np.array_split(np.arange(count), -(-count // most))


def coarse_channels(member: Member, image: Array) -> Array:
    """Return a scaled image and, if the member takes it, its soft-tissue window, as last axis.

    Scar differs from liver and heart by a few tens of HU, which is lost beside the lung's edges.
    The window is centred on the picture's own flesh, since calibration comes later.
    """
    sparse = image[::2, ::2, ::2]
    flesh = sparse[np.abs(sparse - _FLESH) < _FLESH_REACH]
    level = float(np.median(flesh)) if len(flesh) else _FLESH
    return np.stack([image, 2 * np.tanh(4 * (image - level))][: len(member.inputs)], axis=-1)


def window(member: Member, centre_mm: Array, axes: Array) -> Grid:
    """Return a 3D member's grid. The columns of `axes` are the left, back and head."""
    shape = (member.window_voxels,) * 3
    return Grid.centred(shape, centre_mm, axes @ AXIAL_STEPS * member.voxel_mm)


def coarse_opinion(logits: Array, chest: Array) -> tuple[Array, Array]:
    """Return the log-odds of lung, and of left over right. Away from `chest` there is no lung.

    Log-odds fall evenly across an edge, so interpolating them places it within a voxel.
    """
    near = grown(chest, 2)
    logits = logits[near]
    lung = np.full(chest.shape, -SURE_LOGIT, np.float32)
    leftness = np.zeros_like(lung)
    right, left = logits[:, LUNGS].T
    lung[near] = np.logaddexp(right, left) - logsumexp(np.delete(logits, LUNGS, 1), axis=1)
    leftness[near] = left - right
    return lung.clip(-SURE_LOGIT, SURE_LOGIT), leftness.clip(-SURE_LOGIT, SURE_LOGIT)


def opinion_on(grid: Grid, lung: Array, leftness: Array, coarse: Grid) -> Iterator[Array]:
    """Yield `coarse_opinion` on a finer grid, one volume at a time, since they are large."""
    yield resample(Volume(lung, coarse), grid, -SURE_LOGIT).voxels
    yield resample(Volume(leftness, coarse), grid, 0).voxels


def view_channels(image: Array, opinion: Iterable[Array], slices: slice) -> list[Array]:
    """Return a view's input: slices of a scaled image, with the coarse network's opinion."""
    before, after = (slice(slices.start + step, slices.stop + step) for step in (-1, 1))
    return [image[before], image[slices], image[after], *(odds[slices] for odds in opinion)]
