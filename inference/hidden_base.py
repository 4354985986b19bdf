"""Looks for lung that was taken for liver, because the whole base is without air.

The coarse network takes the lowest strong edge for the diaphragm. Shown the same chest with no
air in it, it has only the ribs and faint edges to go by, and then often finds the true one.
"""

import numpy as np

from inference.labels import HEART, HEART_HU, LUNGS, OUTSIDE
from inference.morphology import grown
from inference.networks.inputs import coarse_channels, scaled
from inference.networks.runner import Network
from inference.tissues import Tissues

_RIM_VOXELS = 3
_DENSE_HU = -300.0
_PLAIN_BLOOD_HU = (HEART_HU - 50, HEART_HU + 50)
_MOST_GRAIN_HU = 40.0


def hidden_base_percent(tissues: Tissues, coarse: Network, noise_hu: float) -> float:
    """Return how much dense lung that second look finds beneath the lungs, over their volume."""
    hu, lungs, is_heart = tissues.guess.hu(tissues.grey), tissues.lungs, tissues.labels == HEART
    blood_hu = np.clip(np.median(hu[is_heart]), *_PLAIN_BLOOD_HU) if is_heart.any() else HEART_HU
    near = grown(lungs, _RIM_VOXELS)
    filled = near & (tissues.labels != OUTSIDE) & (hu < blood_hu)
    # Without grain the filling itself would stand out, and be found again.
    grain_hu = min(noise_hu, _MOST_GRAIN_HU)
    hu[filled] = np.random.default_rng(0).normal(blood_hu, grain_hu, np.count_nonzero(filled))
    logits = coarse(coarse_channels(coarse.member, scaled(hu))[None])[0]

    beneath = lungs.any(axis=0) & ~np.logical_or.accumulate(lungs)
    candidates = beneath & ~near & ~is_heart & (hu > _DENSE_HU)
    hidden = np.isin(logits[candidates].argmax(axis=-1), LUNGS)
    return 100 * np.count_nonzero(hidden) / np.count_nonzero(lungs)
