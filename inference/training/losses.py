"""The losses. Our own are proper scoring rules, so that an unsure network says so."""

import numpy as np
from keras import ops

from inference.labels import HEART, LUNGS
from inference.networks.unet import Tensor
from inference.training.targets import IS_CHEST, IS_LUNG, MAY_BE, NOT_LUNG
from inference.volume import Array

_LARGEST_LOGIT = 60.0
# Which of a network's classes each label allows.
_SIDES = np.column_stack([~IS_LUNG, MAY_BE[:, LUNGS]])
_LEFTWARDS = MAY_BE[:, LUNGS] @ [-1, 1]
_OTHER_LUNG_HEART = np.column_stack([~IS_CHEST, IS_LUNG, MAY_BE[:, HEART]])
# Outside the lung, any lobe will do.
_LOBES = np.vstack([np.ones(3, bool), np.eye(3, dtype=bool)])


def _cross_entropy(labels: Tensor, logits: Tensor, *terms: tuple[float, Array]) -> Tensor:
    """Return a weighted sum of cross-entropies, each with its table of `allowed[label, class]`."""
    labels = ops.cast(labels, "int32")
    odds = ops.exp(ops.clip(ops.cast(logits, "float32"), -_LARGEST_LOGIT, _LARGEST_LOGIT))
    total, loss = ops.log(ops.sum(odds, axis=-1)), 0.0
    for weight, allowed in terms:
        chosen = ops.sum(odds * ops.take(allowed.astype(np.float32), labels, axis=0), axis=-1)
        loss += weight * ops.mean(total - ops.log(chosen))
    return loss


def locator_loss(target: Tensor, logits: Tensor) -> Tensor:
    labels = ops.cast(target[..., 0], "int32")
    in_chest = ops.take(IS_CHEST.astype(np.float32), labels)
    squared_error = ops.sum(ops.square(target[..., 1:] - logits[..., 3:]), axis=-1)
    parts = _cross_entropy(labels, logits[..., :3], (30, _OTHER_LUNG_HEART))
    return parts + 30 * ops.mean(in_chest * squared_error)


def coarse_loss(target: Tensor, logits: Tensor) -> Tensor:
    """The lungs matter most; the other tissues serve calibration and teach anatomy."""
    sides = np.where(IS_LUNG[:, None], MAY_BE, MAY_BE[NOT_LUNG])
    return _cross_entropy(target, logits, (100, sides), (5, MAY_BE))


def view_loss(target: Tensor, odds: Tensor) -> Tensor:
    """`odds` holds, before rows and columns, the log-odds of lung and of left over right."""
    labels, lung, leftness = ops.cast(target, "int32"), odds[..., 0, :, :], odds[..., 1, :, :]
    is_lung, side = (ops.take(table.astype(np.float32), labels) for table in (IS_LUNG, _LEFTWARDS))
    wrong_side = ops.abs(side) * ops.softplus(-side * leftness)
    return 30 * ops.mean(ops.softplus(lung) - is_lung * lung + wrong_side)


def side_loss(target: Tensor, logits: Tensor) -> Tensor:
    return _cross_entropy(target, logits, (30, _SIDES))


def lobe_loss(target: Tensor, logits: Tensor) -> Tensor:
    return _cross_entropy(target, logits, (30, _LOBES))


def dice_loss(within_lung: bool, target: Tensor, logits: Tensor) -> Tensor:
    """The human paper's. `within_lung` leaves out the voxels labelled 0, which have no output."""
    labels = ops.reshape(ops.cast(target, "int32"), (-1,))
    truth = ops.one_hot(labels, 3 + within_lung)[:, int(within_lung) :]
    shares = ops.softmax(ops.reshape(ops.cast(logits, "float32"), (-1, 3)))
    shares *= ops.sum(truth, axis=1, keepdims=True)
    overlap, sizes = ops.sum(shares * truth, axis=0), ops.sum(shares + truth, axis=0)
    return 1 - ops.mean((2 * overlap + 1) / (sizes + 1))
