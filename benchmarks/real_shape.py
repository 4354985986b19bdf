"""A second real mouse, of which only organ labels are public, drawn in made-up greys.

Its lungs lie otherwise in its skeleton than the development scan's, and its greys give no hint of
where heart or liver begin. So with lesions painted in, it tests what the model assumes of shape.
"""

import os
from pathlib import Path

import numpy as np
from scipy import ndimage

from benchmarks.development_scan import plain_and_painted
from benchmarks.report import options
from dicomnode.formats.read_volume import read_volume
from inference.labels import AIR_HU, MUSCLE_HU
from inference.volume import Array, Volume

BONE, LUNG, LIVER = 3, 4, 11


def read_scan_and_mask(data: Path) -> tuple[Volume, Array]:
    whole = read_volume(data / "mouse/rosenhain-organs.nii.gz")
    middle_mm = whole.grid.places_mm(whole.voxels == LUNG).mean(axis=0)
    organs = whole.crop(whole.grid.box_around(middle_mm[None], 17))
    labels, spacing_mm = organs.voxels, organs.grid.spacing_mm

    def distance_mm(to: Array) -> Array:
        return ndimage.distance_transform_edt(~to, spacing_mm)

    def closed(mask: Array, radius_mm: float) -> Array:
        rim = int(radius_mm / spacing_mm.min()) + 2
        near = distance_mm(np.pad(mask, rim)) < radius_mm
        return (distance_mm(~near) > radius_mm)[rim:-rim, rim:-rim, rim:-rim]

    # The label is of aerated lung, and leaves out the vessels.
    lung = closed(labels == LUNG, 0.7) & np.isin(labels, (0, LUNG))
    lung = (ndimage.gaussian_filter(lung.astype(float), 1.5) > 0.5) & (labels != BONE)
    outwards_mm = ndimage.gaussian_filter(distance_mm(closed(labels > 0, 6)), 4)
    hu = np.select(
        [labels == BONE, lung & (labels == LUNG), lung, labels == LIVER],
        [1500, -480, -50, 65],
        np.array([MUSCLE_HU, -150, 30, AIR_HU])[np.digitize(outwards_mm, (1.2, 1.8, 2.1))],
    )
    hu = ndimage.gaussian_filter(hu + np.random.default_rng(0).normal(0, 200, hu.shape), 1)
    return Volume(hu.astype(np.int16), organs.grid), lung


if __name__ == "__main__":
    given = options(__doc__, patterns=10)
    scan, mask = read_scan_and_mask(Path(os.environ["LUNGNODE_TEST_DATA"]))
    plain_and_painted(scan, mask, given.model, given.patterns)
