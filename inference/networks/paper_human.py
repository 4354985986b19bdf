"""The human paper's networks: a ResNet-101 U-Net for lungs, and a 3D DenseNet for lobes."""

import keras
from keras import layers

from inference.card import Member
from inference.networks.paper_unet import ENCODER
from inference.networks.unet import Tensor

_BOTTLENECKS = (3, 4, 23, 3)
_DENSE_LAYERS = 4
_DROPOUT = 0.1


def build_resnet_unet(member: Member, precision: str = "float32") -> keras.Model:
    """`widths` are the stem's and the four stages' inner ones: 64, 64, 128, 256, 512 in full."""

    def convolve(x: Tensor, width: int, size: int, stride: int = 1, scale: str = "ones") -> Tensor:
        x = layers.Conv2D(width, size, stride, "same", dtype=precision)(x)
        return layers.BatchNormalization(momentum=0.9, gamma_initializer=scale, dtype=precision)(x)

    def residual(x: Tensor, convolutions: list[tuple[int, int]], stride: int = 1) -> Tensor:
        *inner, (width, size) = convolutions
        is_kept = x.shape[-1] == width and stride == 1
        shortcut = x if is_kept else convolve(x, width, 1, stride)
        for n, layer in enumerate(inner):
            x = layers.ReLU(dtype=precision)(convolve(x, *layer, 1 if n else stride))
        added = layers.Add(dtype=precision)([shortcut, convolve(x, width, size, scale="zeros")])
        return layers.ReLU(dtype=precision)(added)

    image = keras.Input((None, None, len(member.inputs)))
    levels = [layers.ReLU(dtype=precision)(convolve(image, member.widths[0], 7, 2))]
    x = layers.MaxPooling2D(3, 2, "same", dtype=precision)(levels[0])
    for stage, (width, blocks) in enumerate(zip(member.widths[1:], _BOTTLENECKS, strict=True)):
        for block in range(blocks):
            x = residual(x, [(width, 1), (width, 3), (4 * width, 1)], 1 + (stage and not block))
        levels.append(x)
    *skips, x = keras.Model(image, levels, name=ENCODER)(image)
    for skip in reversed([image, *skips]):
        width = x.shape[-1] // 2
        x = layers.Conv2DTranspose(width, 2, 2, dtype=precision)(x)
        x = residual(layers.Concatenate(dtype=precision)([x, skip]), [(width, 3)] * 2)
    return keras.Model(image, layers.Conv2D(len(member.outputs), 1, dtype=precision)(x))


def build_dense_unet(member: Member, precision: str = "float32") -> keras.Model:
    """`widths` are the growth of the dense block at each of four levels."""

    def joined(*parts: Tensor) -> Tensor:
        return layers.Concatenate(dtype=precision)(list(parts))

    def dense_block(x: Tensor, growth: int) -> tuple[Tensor, Tensor]:
        """Return the input with the new features, and those alone."""
        new = []
        for _ in range(_DENSE_LAYERS):
            # Padded apart for the sake of oneDNN, as in the compact U-Net.
            grown = layers.ZeroPadding3D(dtype=precision)(x)
            grown = layers.Conv3D(growth, 3, dtype=precision)(grown)
            grown = layers.BatchNormalization(momentum=0.9, dtype=precision)(grown)
            new.append(layers.ReLU(dtype=precision)(grown))
            x = joined(x, new[-1])
        return x, joined(*new)

    x = image = keras.Input((None, None, None, len(member.inputs)))
    skips = []
    for growth in member.widths:
        skips.append(dense_block(x, growth)[0])
        x = layers.Conv3D(skips[-1].shape[-1], 1, activation="relu", dtype=precision)(skips[-1])
        x = layers.MaxPooling3D(dtype=precision)(layers.Dropout(_DROPOUT, dtype=precision)(x))
    for skip, growth in zip(reversed(skips), reversed(member.widths), strict=True):
        x = layers.Conv3DTranspose(2 * growth, 2, 2, dtype=precision)(x)
        _, x = dense_block(joined(layers.Dropout(_DROPOUT, dtype=precision)(x), skip), growth)
    return keras.Model(image, layers.Conv3D(len(member.outputs), 1, dtype=precision)(x))
