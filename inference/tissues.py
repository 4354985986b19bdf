"""The coarse network's map of one chest: lungs, and the tissues that calibration rests on."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from inference.labels import CHEST_PARTS, HEART, LUNGS
from inference.locate import Located
from inference.morphology import grown, piece_nearest, shrunk
from inference.networks.ensembles import mean_over_shifts
from inference.networks.inputs import coarse_channels, coarse_opinion, scaled, window
from inference.networks.runner import Network
from inference.survey import GreyGuess, Survey
from inference.volume import Array, Grid

# The network's answer depends a little on where its blocks fall, so several are averaged.
_SHIFTS = ((0, 0, 0), (1, -1, 2), (-1, 2, 1), (2, 1, -1))

_MARGIN_MM = 1.5


@dataclass(frozen=True, eq=False)
class Tissues:
    """Every array lies on `grid`, whose axes are the animal's own."""

    grid: Grid
    labels: Array
    lung: Array
    leftness: Array
    """The log-odds of lung, and of left over right."""
    grey: Array
    seen: Array
    guess: GreyGuess

    @property
    def lungs(self) -> Array:
        return np.asarray(self.lung > 0)

    def core(self, label: int, depth_voxels: int) -> Array:
        """Return what lies well inside a tissue, where its neighbours' blur does not reach."""
        return shrunk((self.labels == label) & self.seen, depth_voxels)

    def core_grey(self, label: int, depth_voxels: int) -> Array:
        return np.asarray(self.grey[self.core(label, depth_voxels)])


def map_tissues(survey: Survey, located: Located, axes: Array, coarse: Network) -> Tissues:
    """The locator may have missed a thin end of lung, so a window that cuts one is widened."""
    member = coarse.member
    side = max(member.window_voxels, member.voxels_for(2 * (located.reach_mm + _MARGIN_MM)))
    tissues = _map_window(survey, located, axes, coarse, side)
    if np.count_nonzero(tissues.lungs) > np.count_nonzero(tissues.lungs[2:-2, 2:-2, 2:-2]):
        return _map_window(survey, located, axes, coarse, side + member.voxels_for(4))
    return tissues


def doubt_of_pose(survey: Survey, located: Located, axes: Array, coarse: Network) -> float:
    """Return the share of lungs and heart that the network expects to have got wrong.

    It has seen no mirrored chest, so it is less sure of one.
    """
    grid = window(coarse.member, located.centre_mm, axes)
    image = scaled(survey.fine.hu_on(grid, located.guess))
    logits = coarse(coarse_channels(coarse.member, image)[None])[0]
    chest = logits[np.isin(logits.argmax(axis=-1), (*LUNGS, HEART))]
    sureness = softmax(chest, axis=1).max(axis=1)
    return float(1 - sureness.sum() / (len(sureness) + 1))


def _map_window(
    survey: Survey, located: Located, axes: Array, coarse: Network, side: int
) -> Tissues:
    member, centre_mm, guess = coarse.member, located.centre_mm, located.guess
    grid = window(member.model_copy(update={"window_voxels": side}), centre_mm, axes)
    margin = int(np.abs(_SHIFTS).max())
    wider = Grid.centred((side + 2 * margin,) * 3, centre_mm, grid.steps_mm)
    hu = survey.fine.hu_on(wider, guess)
    channels = coarse_channels(member, scaled(hu))
    logits = mean_over_shifts(coarse, channels, margin + np.array(_SHIFTS), side)
    middle = (slice(margin, -margin),) * 3
    hu, logits = hu[middle], logits[middle]
    labels = logits.argmax(axis=-1).astype(np.uint8)

    # A neighbour's chest may reach into the window, and a stomach may pass for a bit of lung.
    in_chest = np.isin(labels, CHEST_PARTS)
    chest = piece_nearest(grown(in_chest), grid.index(centre_mm), 40 / grid.voxel_mm3)
    labels[in_chest & ~chest] = 0
    lung, leftness = coarse_opinion(logits, chest)
    grey = (hu - guess.hu(np.zeros(1, np.float32))) / guess.hu_per_grey
    return Tissues(grid, labels, lung, leftness, grey, survey.fine.seen_on(grid), guess)
