"""How a view's network corrects the coarse one. Training and analysis share it."""

from collections.abc import Callable, Sequence

from keras import ops

from inference.card import Member
from inference.networks.unet import Tensor

_LOGIT_UNIT = 4.0
_OUTPUTS_OF_FORMAT_1 = ("other", "right", "left")


def corrections(
    network: Callable[[Tensor], Tensor], member: Member, channels: Sequence[Tensor]
) -> tuple[Tensor, Tensor]:
    """Return what to add to the coarse log-odds of lung and of left, given `view_channels`.

    Where a slice shows no edge, the shape that was found in 3D can then stand.
    """
    *images, lung, leftness = channels
    if member.outputs == _OUTPUTS_OF_FORMAT_1:
        own_lung, own_leftness = _from_scratch(network, images, *map(ops.sigmoid, (lung, leftness)))
        return own_lung - lung, own_leftness - leftness
    inputs = ops.stack([*images, lung / _LOGIT_UNIT, leftness / _LOGIT_UNIT], axis=-1)
    more_lung, more_left = _outputs(network(inputs))
    return more_lung, more_left


def _from_scratch(
    network: Callable[[Tensor], Tensor], images: list[Tensor], lung: Tensor, left_share: Tensor
) -> tuple[Tensor, Tensor]:
    """Experiments keep their model, and such views take probabilities and give the whole answer."""
    inputs = ops.stack([*images, lung * (1 - left_share), lung * left_share], axis=-1)
    other, right, left = _outputs(network(inputs))
    return ops.maximum(right, left) - other, left - right


def _outputs(logits: Tensor) -> list[Tensor]:
    return list(ops.unstack(ops.moveaxis(ops.cast(logits, "float32"), -1, 0)))
