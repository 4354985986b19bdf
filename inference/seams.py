"""Finds where a scan's slices do not follow on from each other, as after a faulty stitch."""

import numpy as np

from inference.labels import AIR_HU
from inference.morphology import grown
from inference.resample import block_means, resample
from inference.results import Calibration
from inference.tissues import Tissues
from inference.volume import Volume

_CELL_MM = 0.6
_WALL_MM = 2.0
_RIM_MM = 0.5
_BONE_HU = 400


def seam_ratio(scan: Volume, calibration: Calibration, tissues: Tissues) -> float:
    """Return the largest change from one slice to the next, as a multiple of a large usual one.

    The lungs themselves are left out, since a lesion may begin abruptly.
    """
    grid, lungs_mm = scan.grid, tissues.grid.places_mm(tissues.lungs)
    along = int(np.abs(tissues.grid.steps_mm[:, 0] @ grid.steps_mm / grid.spacing_mm).argmax())
    box = list(grid.box_around(lungs_mm, _WALL_MM))
    box[along] = grid.box_around(lungs_mm)[along]
    cells = block_means(scan.crop(tuple(box)), np.where(np.arange(3) == along, 0, _CELL_MM))
    hu = (cells.voxels * calibration.slope + calibration.intercept).clip(AIR_HU, _BONE_HU)

    unused = grown(tissues.lungs | ~tissues.seen, round(_RIM_MM / tissues.grid.spacing_mm[0]))
    used = resample(Volume(unused, tissues.grid), cells.grid, 1).voxels < 0.5
    hu, used = (np.moveaxis(of, along, 0) for of in (hu, used))
    pairs = used[1:] & used[:-1]
    if not pairs.any():
        return 0.0
    # Few cells would give an erratic mean, so they count as part of a typical slice.
    counts = pairs.sum(axis=(1, 2))
    changes_hu = np.sum(np.abs(np.diff(hu, axis=0)), (1, 2), where=pairs)
    changes_hu /= np.maximum(counts, counts.mean())
    return float(changes_hu.max() / max(np.percentile(changes_hu, 90), 1))
