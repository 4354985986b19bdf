"""The first stage: right and left lung, slice by slice."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from inference.human.inputs import UNSEEN_HU, slice_inputs, whole_input
from inference.morphology import bounding_box, pieces
from inference.networks.inputs import even_batches
from inference.networks.runner import Network
from inference.resample import resample
from inference.volume import AXIAL_STEPS, Array, Grid, Volume

_SLICES_PER_BATCH = 8
_SMALLEST_SHARE = 0.08
_MARGIN_MM = 9.0
_DENSE_HU = -300.0
_MOST_DENSE_LOGIT, _MOST_LOGIT, _LEAST_LOGIT = 3.0, 8.0, -4.0
"""How sure a slice may be of dense lung, of aerated lung, and of no lung, against the guide."""
_GUIDE_WEIGHT = 0.8


@dataclass(frozen=True, eq=False)
class Lungs:
    """Log-odds, on a part of the working grid."""

    hu: Volume
    lung: Array
    leftness: Array


def find_lungs(hu: Volume, network: Network, guide: Network | None) -> Lungs | None:
    lung, leftness = (_by_slices if network.member.dimensions == 2 else _at_once)(hu, network)
    if guide is not None:
        lung, leftness = _guided(hu, lung, leftness, guide)
    if not (lung > 0).any():
        return None
    box = hu.grid.box_around(hu.grid.crop(bounding_box(lung > 0)).corners_mm(), _MARGIN_MM)
    # Each slice was outlined alone, and its neighbours steady it.
    lung, leftness = (ndimage.correlate1d(v[box], (0.25, 0.5, 0.25), 0) for v in (lung, leftness))
    lung[strays(lung > 0) | strays(lung <= 0)] *= -1
    for sign in (-1, 1):
        leftness[strays((lung > 0) & (sign * leftness > 0))] *= -1
    return Lungs(hu.crop(box), lung, leftness)


def strays(mask: Array) -> Array:
    """Return the pieces that are far smaller than the largest."""
    numbers, sizes = pieces(mask)
    return np.asarray(((sizes > 0) & (sizes < _SMALLEST_SHARE * sizes.max()))[numbers])


def _by_slices(hu: Volume, network: Network) -> tuple[Array, Array]:
    lung, leftness = np.empty_like(hu.voxels), np.empty_like(hu.voxels)
    for slices in even_batches(len(lung), _SLICES_PER_BATCH):
        lung[slices], leftness[slices] = _odds(network(slice_inputs(hu, slices, network.member)))
    return lung, leftness


def _guided(hu: Volume, lung: Array, leftness: Array, guide: Network) -> tuple[Array, Array]:
    """In one slice the liver's dome is just like a mass. The guide sees the whole chest."""
    member = guide.member
    shape = tuple(map(member.voxels_for, hu.grid.spacing_mm * hu.grid.shape))
    grid = Grid.centred(shape, hu.grid.centre_mm, AXIAL_STEPS * member.voxel_mm)
    image = slice_inputs(resample(hu, grid, UNSEEN_HU), np.arange(shape[0]), member)
    odds = _odds(guide(image[None])[0])
    its_lung, its_leftness = (resample(Volume(one, grid), hu.grid, 0).voxels for one in odds)
    most = np.where(hu.voxels > _DENSE_HU, np.float32(_MOST_DENSE_LOGIT), np.float32(_MOST_LOGIT))
    lung = lung.clip(_LEAST_LOGIT, most) + _GUIDE_WEIGHT * its_lung
    return lung, leftness.clip(_LEAST_LOGIT, -_LEAST_LOGIT) + its_leftness


def _at_once(hu: Volume, network: Network) -> tuple[Array, Array]:
    grid, image = whole_input(hu, network.member)
    lung, leftness = (Volume(odds, grid) for odds in _odds(network(image[None])[0]))
    return resample(lung, hu.grid, -1).voxels, resample(leftness, hu.grid, 0).voxels


def _odds(logits: Array) -> tuple[Array, Array]:
    other, right, left = np.moveaxis(logits, -1, 0)
    return np.maximum(right, left) - other, left - right
