"""The losses. All are proper scoring rules, so that an unsure network says so."""

from keras import ops

from inference.networks.unet import Tensor
from inference.results import LEFT


def _cross_entropy(labels: Tensor, logits: Tensor) -> Tensor:
    return ops.mean(ops.sparse_categorical_crossentropy(labels, logits, from_logits=True))


def locator_loss(target: Tensor, logits: Tensor) -> Tensor:
    labels, in_chest = ops.cast(target[..., 0], "int32"), ops.cast(target[..., 0] > 0, "float32")
    squared_error = ops.sum(ops.square(target[..., 1:] - logits[..., 3:]), axis=-1)
    return 30 * (_cross_entropy(labels, logits[..., :3]) + ops.mean(in_chest * squared_error))


def coarse_loss(target: Tensor, logits: Tensor) -> Tensor:
    """The lungs matter most; the other tissues serve calibration and teach anatomy."""
    labels = ops.cast(target, "int32")
    not_lung = ops.concatenate([logits[..., :1], logits[..., LEFT + 1 :]], axis=-1)
    merged = [ops.logsumexp(not_lung, axis=-1, keepdims=True), logits[..., 1 : LEFT + 1]]
    lungs = _cross_entropy(ops.where(labels <= LEFT, labels, 0), ops.concatenate(merged, axis=-1))
    return 100 * lungs + 5 * _cross_entropy(labels, logits)


def view_loss(target: Tensor, logits: Tensor) -> Tensor:
    return 30 * _cross_entropy(ops.cast(target, "int32"), logits)
