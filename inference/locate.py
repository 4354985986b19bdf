"""Finds each chest in a scan, and takes its head, back and left from the anatomy.

The locator labels lung and heart, and tells for each such voxel where in a chest it lies. A
linear fit to those positions gives the animal's axes, whatever the header says.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.transform import Rotation

from inference.morphology import piece_nearest, pieces
from inference.networks.inputs import POSITION_UNIT_MM, scaled, window
from inference.networks.runner import Network
from inference.survey import GreyGuess, Survey
from inference.volume import AXIAL_STEPS, Array, Grid

_SMALLEST_CHEST_MM3 = 60.0
_CLOSEST_CHESTS_MM = 9.0
_WORST_FIT_MM = 2.0
_PLAIN, _MIRROR = np.eye(3), np.diag([-1, 1, 1])
_QUARTER_TURNS = Rotation.create_group("O").as_matrix()
_FIRM, _FIRMEST_LOOKS = 0.6, 4
_START_STEP_MM = 2.0


@dataclass(frozen=True, eq=False)
class Located:
    centre_mm: Array
    axes: Array
    """Its columns are the animal's left, back and head, taking the header's handedness."""
    handedness: float
    """Near 1 where the anatomy has the header's handedness, near -1 where it is mirrored."""
    places_mm: Array
    """Of the voxels of its lungs and heart."""
    guess: GreyGuess

    @property
    def reach_mm(self) -> float:
        """How far the chest extends from its centre along any of its axes."""
        return float(np.abs((self.places_mm - self.centre_mm) @ self.axes).max())


@dataclass(frozen=True, eq=False)
class _Fit:
    centre_mm: Array
    slopes: Array
    """Its columns are the gradients of the positions to the left, back and head."""
    misfit_mm: float
    places_mm: Array

    @property
    def axes(self) -> Array:
        """Take the nearest pair of perpendicular unit vectors to the fitted back and head."""
        u, _, vt = np.linalg.svd(self.slopes[:, 1:], full_matrices=False)
        back, head = (u @ vt).T
        return np.column_stack([np.cross(back, head), back, head])

    @property
    def firmness(self) -> float:
        """Near 1 where back and head are plain. An unsure locator gives flatter positions."""
        return float(np.linalg.norm(self.slopes[:, 1:], -2))


def locate(survey: Survey, locator: Network) -> list[Located]:
    """Return the chests from the scanner's right to its left, in rows from front to back."""
    for guess in survey.guesses:
        if chests := _chests(survey, guess, locator):
            # The locator finds a chest even under a guess that would mislead the other networks.
            mended = survey.mended(guess, np.concatenate([chest.places_mm for chest in chests]))
            if mended != guess:
                chests = _chests(survey, mended, locator)
        if chests:
            return _in_reading_order(chests)
    return []


def _chests(survey: Survey, guess: GreyGuess, locator: Network) -> list[Located]:
    chests: list[Located] = []
    for centre_mm in _candidates(survey, guess, locator):
        chest = _orient(survey, guess, locator, centre_mm)
        if chest is not None and all(
            np.linalg.norm(chest.centre_mm - other.centre_mm) > _CLOSEST_CHESTS_MM
            for other in chests
        ):
            chests.append(chest)
    return chests


def _candidates(survey: Survey, guess: GreyGuess, locator: Network) -> list[Array]:
    """Sweep overlapping windows over the scan; return the centres of what looks like a chest."""
    side, voxel_mm = locator.member.window_voxels, locator.member.voxel_mm
    corners_mm = survey.rough.grey.grid.corners_mm()
    shape = np.maximum(np.ceil(np.ptp(corners_mm, axis=0)[::-1] / voxel_mm), side).astype(int)
    grid = Grid.centred(tuple(shape), corners_mm.mean(axis=0), AXIAL_STEPS * voxel_mm)
    hu = survey.rough.hu_on(grid, guess)

    taper = np.minimum(np.arange(side), np.arange(side)[::-1]) + 1.0
    weight = np.einsum("i,j,k->ijk", taper, taper, taper).astype(np.float32)
    votes = np.zeros(grid.shape, np.float32)
    counts = np.ceil((shape - side) / (0.7 * side)).astype(int) + 1
    starts = [np.linspace(0, n - side, c).astype(int) for n, c in zip(shape, counts, strict=True)]
    for start in product(*starts):
        box = tuple(slice(first, first + side) for first in start)
        if np.count_nonzero(hu[box] > -300) * grid.voxel_mm3 > _SMALLEST_CHEST_MM3:
            outputs = locator(scaled(hu[box])[None, ..., None])[0]
            votes[box] += weight * np.tanh(_chest_logit(outputs) / 2)
    labels, sizes = pieces(votes > 0)
    large = [n for n in np.argsort(-sizes) if sizes[n] * grid.voxel_mm3 > _SMALLEST_CHEST_MM3]
    return [grid.position_mm(np.argwhere(labels == n).mean(axis=0)) for n in large]


def _orient(survey: Survey, guess: GreyGuess, locator: Network, centre_mm: Array) -> Located | None:
    """Each look starts from the last one's answer."""
    look, axes = partial(_look, survey, guess, locator), _PLAIN
    for number, mirrors in enumerate([[_PLAIN]] * 2 + [[_PLAIN, _MIRROR]] * 2):
        if number == 2:
            centre_mm, axes = _rounded(centre_mm, axes, survey.fine.grey.grid)
        fits = [one for mirror in mirrors if (one := look(centre_mm, axes @ mirror))]
        if len(fits) < len(mirrors):
            return None
        fit = _mean(fits)
        centre_mm, axes = fit.centre_mm, fit.axes
    if fit.misfit_mm > _WORST_FIT_MM:  # The positions are not those of any one chest.
        return None
    if fit.firmness < _FIRM:
        # The locator may be at a loss from one side and sure from another.
        fits += filter(None, (look(centre_mm, axes) for axes in _QUARTER_TURNS))
        fit = _mean(sorted(fits, key=lambda one: one.firmness)[-_FIRMEST_LOOKS:])
    handedness = float(fit.slopes[:, 0] @ fit.axes[:, 0])
    return Located(fit.centre_mm, fit.axes, handedness, fit.places_mm, guess)


def _look(
    survey: Survey, guess: GreyGuess, locator: Network, centre_mm: Array, axes: Array
) -> _Fit | None:
    grid = window(locator.member, centre_mm, axes)
    outputs = locator(scaled(survey.rough.hu_on(grid, guess))[None, ..., None])[0]
    least_voxels = _SMALLEST_CHEST_MM3 / grid.voxel_mm3
    chest = piece_nearest(_chest_logit(outputs) > 0, grid.index(centre_mm), least_voxels)
    if not chest.any():
        return None
    places_mm = grid.places_mm(chest)
    centre_mm = places_mm.mean(axis=0)
    positions_mm = outputs[chest][:, 3:] * POSITION_UNIT_MM
    positions_mm -= positions_mm.mean(axis=0)
    slopes = np.linalg.lstsq(places_mm - centre_mm, positions_mm)[0]
    errors_mm = ((places_mm - centre_mm) @ slopes - positions_mm)[:, 1:]
    misfit_mm = float(np.sqrt(np.square(errors_mm).sum(axis=1).mean()))
    return _Fit(centre_mm, slopes, misfit_mm, places_mm)


def _mean(fits: list[_Fit]) -> _Fit:
    """The chest's voxels, and their misfit, are the last one's."""
    centre_mm = np.mean([fit.centre_mm for fit in fits], axis=0)
    return replace(fits[-1], centre_mm=centre_mm, slopes=np.mean([fit.slopes for fit in fits], 0))


def _chest_logit(outputs: Array) -> Array:
    return np.asarray(np.maximum(outputs[..., 1], outputs[..., 2]) - outputs[..., 0])


def _rounded(centre_mm: Array, axes: Array, grid: Grid) -> tuple[Array, Array]:
    """Return the nearest pose along the voxels' own axes.

    The last looks start from there, so that a scan gives the same outline however it was stored.
    """
    u, _, vt = np.linalg.svd(grid.steps_mm / grid.spacing_mm)
    directions = u @ vt
    cosines = directions.T @ axes[:, 1:]
    back_and_head, chosen = linear_sum_assignment(np.abs(cosines.T), maximize=True)
    back, head = (directions[:, chosen] * np.sign(cosines[chosen, back_and_head])).T
    steps = np.rint((centre_mm - grid.centre_mm) @ directions / _START_STEP_MM)
    rounded_mm = grid.centre_mm + directions @ steps * _START_STEP_MM
    return rounded_mm, np.column_stack([np.cross(back, head), back, head])


def _in_reading_order(chests: list[Located]) -> list[Located]:
    """Chests less than a body's half-width apart count as level with each other."""

    def rank(chest: Located, axis: int) -> int:
        return sum(other.centre_mm[axis] < chest.centre_mm[axis] - 10 for other in chests)

    return sorted(chests, key=lambda c: (rank(c, 1), rank(c, 0), c.centre_mm[2]))
