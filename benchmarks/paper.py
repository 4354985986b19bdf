"""The mouse paper's pipeline as published, with random weights: the baseline for speed."""

from pathlib import Path

import keras
import numpy as np
import SimpleITK as sitk
from keras import layers

from dicomnode.formats.stacks import read_stacks
from dicomnode.formats.voxels import read_voxels

CROP = (384, 320, 384)
PARAMETERS = 34_535_875


def paper_unet(classes: int) -> keras.Model:
    def block(x, width):
        for _ in range(2):
            x = layers.ReLU()(
                layers.BatchNormalization()(layers.Conv2D(width, 3, padding="same")(x))
            )
        return x

    x = image = keras.Input((None, None, 1))
    skips = []
    for width in (64, 128, 256, 512):
        skips.append(block(x, width))
        x = layers.MaxPooling2D()(skips[-1])
    x = block(x, 1024)
    for skip in reversed(skips):
        x = layers.Conv2DTranspose(skip.shape[-1], 3, strides=2, padding="same")(x)
        x = block(layers.concatenate([x, skip]), skip.shape[-1])
    return keras.Model(image, layers.Conv2D(classes, 1, activation="softmax")(x))


class PaperPipeline:
    """Random weights find no anatomy, so the crop is central and the paper's own line is used.

    It writes nothing, while lungnode's time includes its objects.
    """

    def __init__(self) -> None:
        self.coarse, self.views = paper_unet(4), [paper_unet(3) for _ in range(3)]
        assert self.views[0].count_params() == PARAMETERS
        self.coarse.predict_on_batch(np.zeros((8, 128, 128, 1), np.float32))
        for axis, view in enumerate(self.views):
            view.predict_on_batch(np.zeros((8, *np.delete(CROP, axis) // 2, 1), np.float32))

    def __call__(self, paths: list[Path]) -> np.ndarray:
        (stack,) = read_stacks(paths)
        grey = read_voxels(stack.grid, stack.slices).voxels
        _predict(self.coarse, grey[:, ::4, ::4])
        box = tuple(
            slice((n - c) // 2, (n + c) // 2) for n, c in zip(grey.shape, CROP, strict=True)
        )
        filtered = sitk.GetArrayFromImage(sitk.Median(sitk.GetImageFromArray(grey[box]), [2] * 3))
        hu = filtered * np.float32(0.725) - np.float32(1581.3)
        axial, coronal, sagittal = (
            np.moveaxis(_predict(view, np.moveaxis(hu[::2, ::2, ::2], axis, 0)), 0, axis)
            for axis, view in enumerate(self.views)
        )
        lungs = np.where(coronal == sagittal, coronal, axial).repeat(2, 0).repeat(2, 1).repeat(2, 2)
        return np.histogram(hu[lungs > 0], (-1040, -860, -435, -121, 121))[0]


def _predict(unet: keras.Model, slices: np.ndarray) -> np.ndarray:
    batches = np.split(slices[..., None].astype(np.float32), len(slices) // 8)
    return np.concatenate([unet.predict_on_batch(batch).argmax(axis=-1) for batch in batches])
