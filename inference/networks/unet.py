"""A compact U-Net of residual or densely connected blocks, in 2D or 3D.

It folds each 2×2(×2) block of voxels into channels before its first convolution and unfolds them
after its last, which makes it four or eight times cheaper at no loss of resolution. It has no
normalisation layers, so it computes the same in training and in use, whatever the batch.
"""

import math
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers, ops
from llvmlite.binding import get_host_cpu_features

from inference.card import Member
from inference.files import replacing

Tensor = Any

_HAS_AVX_512 = bool(get_host_cpu_features().get("avx512f"))


def build_unet(member: Member, precision: str = "float32") -> keras.Model:
    """Return a network from images to logits. Sides must be multiples of 2 ** len(widths)."""
    rank, deepest = member.dimensions, len(member.widths) - 1

    def convolve(x: Tensor, width: int, size: int, initializer: str = "lecun_normal") -> Tensor:
        return _Convolution(width, size, initializer, dtype=precision)(x)

    def add(first: Tensor, second: Tensor) -> Tensor:
        return layers.Add(dtype=precision)([first, second])

    def rectified(x: Tensor, width: int) -> Tensor:
        return layers.ReLU(dtype=precision)(convolve(x, width, 3, "he_normal"))

    def plain(x: Tensor, width: int) -> Tensor:
        return convolve(rectified(x, width), width, 3, "zeros")

    def dense(x: Tensor, width: int) -> Tensor:
        for _ in range(2):
            x = layers.Concatenate(dtype=precision)([x, rectified(x, width // 2)])
        return convolve(x, width, 1, "zeros")

    def residual_blocks(x: Tensor, level: int) -> Tensor:
        width = member.widths[level]
        for _ in range(member.blocks if 0 < level < deepest else 1):
            x = add(x, dense(x, width) if member.architecture == "dense" else plain(x, width))
        return x

    x = image = keras.Input((*[None] * rank, len(member.inputs)))
    skips = []
    for level, width in enumerate(member.widths):
        x = convolve(_Fold(dtype=precision)(x), width, 1 if level else 3)
        x = residual_blocks(x, level)
        skips.append(x)
    x = residual_blocks(x, deepest)
    for level in reversed(range(deepest)):
        x = _Unfold(dtype=precision)(convolve(x, member.widths[level] * 2**rank, 1))
        x = residual_blocks(add(x, skips[level]), level)
    logits = _Unfold(dtype=precision)(convolve(x, len(member.outputs) * 2**rank, 1))
    return keras.Model(image, logits)


def save_weights(network: keras.Model, path: Path) -> None:
    """Half precision loses nothing that matters, and halves what ships."""
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez_compressed(file, *(part.astype(np.float16) for part in network.get_weights()))


def load_weights(network: keras.Model, path: Path) -> None:
    with np.load(path) as saved:
        network.set_weights([saved[name].astype(np.float32) for name in saved.files])


def _interleaved(rank: int) -> list[int]:
    """Return the order that takes (side, ..., 2, ...) to (side, 2, side, 2, ...)."""
    return [axis + offset for axis in range(rank) for offset in (0, rank)]


class _Convolution(layers.Layer):  # type: ignore[misc]
    """Keeps its kernel as a matrix, because Keras's Muon optimiser works only on matrices."""

    def __init__(self, width: int, size: int, initializer: str, dtype: str) -> None:
        super().__init__(dtype=dtype)
        self.width, self.size, self.initializer = width, size, initializer

    def build(self, shape: tuple[Any, ...]) -> None:
        self.kernel_shape = (*[self.size] * (len(shape) - 2), shape[-1], self.width)
        rows = math.prod(self.kernel_shape[:-1])
        self.kernel = self.add_weight((rows, self.width), self.initializer)
        self.bias = self.add_weight((self.width,), "zeros")

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        kernel = ops.reshape(self.kernel, self.kernel_shape)
        if training and self.size > 1 and len(x.shape) == 5 and not _HAS_AVX_512:
            # With AVX2, oneDNN learns hundreds of times slower if it must pad volumes itself.
            rims = [(0, 0), *[(self.size // 2,) * 2] * 3, (0, 0)]
            return ops.conv(ops.pad(x, rims), kernel) + self.bias
        return ops.conv(x, kernel, padding="same") + self.bias

    def compute_output_shape(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return (*shape[:-1], self.width)


class _Fold(layers.Layer):  # type: ignore[misc]
    def call(self, x: Tensor) -> Tensor:
        batch, *sides, channels = ops.shape(x)
        rank, halves = len(sides), [side // 2 for side in sides]
        # Batch and channels ride on the outer axes, which keeps the transposition's rank low.
        split = [-1, *(size for half in halves[1:] for size in (2, half)), 2 * channels]
        x = ops.transpose(ops.reshape(x, split), np.argsort(_interleaved(rank)).tolist())
        return ops.reshape(x, [batch, *halves, channels * 2**rank])

    def compute_output_shape(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return (*shape[:-1], shape[-1] * 2 ** (len(shape) - 2))


class _Unfold(layers.Layer):  # type: ignore[misc]
    def call(self, x: Tensor) -> Tensor:
        batch, *sides, channels = ops.shape(x)
        rank = len(sides)
        channels //= 2**rank
        split = [-1, *sides[1:], *[2] * (rank - 1), 2 * channels]
        x = ops.transpose(ops.reshape(x, split), _interleaved(rank))
        return ops.reshape(x, [batch, *(2 * side for side in sides), channels])

    def compute_output_shape(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return (*shape[:-1], shape[-1] // 2 ** (len(shape) - 2))
