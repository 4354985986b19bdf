"""Runs networks many times over one volume. It goes to the device once, and one answer returns."""

from collections.abc import Iterable, Mapping
from functools import reduce

import numpy as np
from keras import ops

from inference.morphology import bounding_box
from inference.networks.inputs import SLICE_STEP, view_channels
from inference.networks.refining import corrections
from inference.networks.runner import Network
from inference.networks.unet import Tensor
from inference.volume import Array

_SLICES_PER_BATCH = 16
_UNLIKELY_LOGIT = -4.6
_VIEWS_SHARE = 0.5
"""Of a correction. The views' errors are not the coarse network's, so midway is best."""


def mean_over_shifts(network: Network, image: Array, starts: Array, side: int) -> Array:
    """Return the mean logits of cubic windows, on the image's grid. The rim's are muted.

    The image's last axis holds its channels.
    """
    total, volume = 0.0, ops.convert_to_tensor(image[None])
    for start in starts.tolist():
        window = volume[:, *(slice(first, first + side) for first in start)]
        rims = [(first, image.shape[axis] - side - first) for axis, first in enumerate(start)]
        total += ops.pad(network.on_device(window)[0], [*rims, (0, 0)])
    return np.asarray(ops.convert_to_numpy(total / len(starts)))


def poll_views(views: Mapping[int, Network], inputs: Iterable[Array]) -> tuple[Array, Array, Array]:
    """Return the log-odds of lung, those of left over right, and where the views differ.

    `views` holds all three, or one, by the axis that each slices along. `inputs` yields the image
    and the coarse network's opinion, which the middle one of the views' corrections is added to.
    An analysis needs most memory here, so each volume is let go as soon as it has been used.
    """
    image, lung, leftness = map(ops.convert_to_tensor, inputs)
    spans = bounding_box(ops.convert_to_numpy(lung > _UNLIKELY_LOGIT))
    more_lung, more_left = [], 0.0
    for axis, view in views.items():
        lungs, sides = _sweep(view, (image, lung, leftness), axis, spans[axis])
        more_lung.append(_on_every_slice(lungs, axis))
        more_left += _on_every_slice(sides, axis)
    leftness = np.asarray(ops.convert_to_numpy(leftness + _VIEWS_SHARE / len(views) * more_left))
    del image, more_left, lungs, sides
    lowest, highest = reduce(ops.minimum, more_lung), reduce(ops.maximum, more_lung)
    middle = reduce(ops.add, more_lung) - lowest - highest if len(views) > 1 else lowest
    del more_lung
    disputed = ops.convert_to_numpy(ops.logical_and(lung + lowest < 0, lung + highest > 0))
    return np.asarray(ops.convert_to_numpy(lung + _VIEWS_SHARE * middle)), leftness, disputed


def _sweep(view: Network, volumes: Iterable[Tensor], axis: int, span: slice) -> list[Tensor]:
    """Return a view's two corrections for every other slice. Outside `span` they are 0."""
    every_other = (*[slice(None)] * axis, slice(None, None, SLICE_STEP))
    image, *opinion = (ops.moveaxis(volume[every_other], axis, 0) for volume in volumes)
    start = max(span.start // SLICE_STEP, 1)
    stop = min(span.stop // SLICE_STEP + 1, len(image) - 1)
    before, after = (ops.zeros((n, *image.shape[1:])) for n in (start, len(image) - stop))
    batches = []
    for first in range(start, stop, _SLICES_PER_BATCH):
        # TensorFlow keeps memory for each shape that it meets, so the last batch is filled up.
        last = min(first + _SLICES_PER_BATCH, stop)
        slices = slice(max(last - _SLICES_PER_BATCH, 1), last)
        both = corrections(view.on_device, view.member, view_channels(image, opinion, slices))
        batches.append([one[first - slices.start :] for one in both])
    return [ops.concatenate([before, *parts, after]) for parts in zip(*batches, strict=True)]


def _on_every_slice(correction: Tensor, axis: int) -> Tensor:
    """A correction changes slowly, so the slices in between are interpolated."""
    rise = (ops.roll(correction, -1, axis=0) - correction) / SLICE_STEP
    steps = [correction, *(correction + step * rise for step in range(1, SLICE_STEP))]
    del rise
    whole = ops.reshape(ops.stack(steps, axis=1), (-1, *correction.shape[1:]))
    return ops.moveaxis(whole, 0, axis)
