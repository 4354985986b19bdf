"""Box-shaped lungs, and a stand-in for the networks that finds them by their grey values."""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from pydicom import Dataset, dcmread

from dicomnode.formats.write_series import write_series
from inference.chest import Chest, Findings
from inference.results import LEFT, RIGHT, AnalysisError, Calibration
from inference.volume import Grid, Mask, Volume

VOXEL_MM = 0.4
SLICE_MM3 = 20 * 24 * VOXEL_MM**3
LUNG_MM3 = 16 * SLICE_MM3
"""The lungs lie in slices 2 to 17 of 20."""

_BED_COLUMNS = 48
_GREY = {RIGHT: 500, LEFT: 520}
_TISSUE = 1050
_NO_AIRWAY = 7
MEAN_HU = (2 * _GREY[RIGHT] + _GREY[LEFT]) / 3 - 1000


def scan(
    mice: int = 1, *, airway: bool = True, darker: int = 0, voxel_mm: float = VOXEL_MM, **attributes
) -> list[Dataset]:
    """`darker` takes that many HU, up to 400, off the lungs, as a breath in does."""
    voxels = np.full((20, 48, _BED_COLUMNS * mice), _TISSUE, np.uint16)
    for first in range(0, voxels.shape[2], _BED_COLUMNS):
        voxels[2:18, 14:34, first + 8 : first + 24] = _GREY[RIGHT]
        voxels[2:18, 14:34, first + 28 : first + 36] = _GREY[LEFT]
    voxels[voxels < _TISSUE] -= np.uint16(darker)
    if not airway:
        voxels[:, 0, 0] = _NO_AIRWAY
    grid = Grid.centred(voxels.shape, (0, 0, 0), np.eye(3)[::-1] * voxel_mm)
    usual = {"PatientID": "M01", "StudyDescription": "Day 14", "SeriesDescription": "P02"}
    with tempfile.TemporaryDirectory() as folder:
        paths = write_series(Volume(voxels, grid), Path(folder), **usual | attributes)
        return [dcmread(path) for path in paths]


def pipeline() -> SimpleNamespace:
    """Return what takes the place of the module `inference.pipeline`."""
    return SimpleNamespace(segment=segment, warm_up=lambda model: None)


def segment(volume: Volume, profile, model, has_handedness=True) -> list[Chest]:
    rule, flags = profile.calibration, ()
    method = "airway-heart" if rule.method == "auto" else rule.method
    if method == "airway-heart" and volume.voxels[0, 0, 0] == _NO_AIRWAY:
        method, flags = "air-heart", () if rule.method == "auto" else ("No airway was found.",)
    calibration = Calibration(
        method=method, slope=1, intercept=rule.intercept or -1000, anchors={"air": 0}
    )
    chests = []
    for first in range(0, volume.voxels.shape[2], _BED_COLUMNS):
        bed = volume.voxels[:, :, first : first + _BED_COLUMNS]
        sides = np.where(np.arange(bed.shape[2]) < 26, RIGHT, LEFT)
        labels = (((bed > _NO_AIRWAY) & (bed <= _GREY[LEFT])) * sides).astype(np.uint8)
        if labels.any():
            findings = Findings(
                centre_mm=tuple(volume.grid.position_mm([10, 24, first + 24])),
                axes=((1, 0, 0), (0, 1, 0), (0, 0, 1)),
                calibration=calibration,
                uncertain_percent=0,
                flags=flags,
            )
            chests.append(Chest(Mask(labels, (0, 0, first)), findings))
    if not chests:
        raise AnalysisError("No lungs were found.")
    return chests
