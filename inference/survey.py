"""A first look at a scan of any grey scale: where its padding is, and roughly what air is."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage, signal
from scipy.spatial import KDTree

from inference.labels import AIR_HU, HEART_HU
from inference.morphology import grown, pieces, shrunk
from inference.resample import block_means, resample
from inference.volume import Array, Box, Grid, Volume

_CELL_MM = 0.16
_ROUGH_MM = 0.5
_FRAME_MM = 0.7
_SAMPLES = 200_000
_WALL_MM = 2.5
_SAME_FLESH_HU = 60.0
_AIRY_HU, _BELOW_AIR_HU = -850.0, -1150.0


class GreyGuess(NamedTuple):
    air: float
    tissue: float

    @property
    def hu_per_grey(self) -> float:
        return (HEART_HU - AIR_HU) / (self.tissue - self.air)

    def hu(self, grey: Array) -> Array:
        return (grey - self.air) * self.hu_per_grey + AIR_HU


@dataclass(frozen=True, eq=False)
class Level:
    """The scan at a lower resolution."""

    grey: Volume
    seen: Array
    """False in the padding outside the field of view."""

    def hu_on(self, grid: Grid, guess: GreyGuess) -> Array:
        """Return HU on a grid, with air wherever the scanner saw nothing."""
        box = self.grey.grid.box_around(grid.corners_mm())
        part = self.grey.crop(box)
        hu = np.where(self.seen[box], guess.hu(part.voxels), np.float32(AIR_HU))
        return resample(Volume(hu, part.grid), grid, AIR_HU).voxels

    @property
    def inner_greys(self) -> Array:
        inner = _within_frame(self.grey.grid)
        return np.asarray(self.grey.voxels[inner][self.seen[inner]])

    def seen_on(self, grid: Grid) -> Array:
        return np.asarray(resample(Volume(self.seen, self.grey.grid), grid, 0).voxels > 0.5)


@dataclass(frozen=True, eq=False)
class Survey:
    fine: Level
    rough: Level
    guesses: tuple[GreyGuess, ...]
    """The likeliest first; none if the scan is of one grey."""

    def mended(self, guess: GreyGuess, chests_mm: Array) -> GreyGuess:
        """Return the guess, unless the greys at the chests' voxels and around them belie it."""
        return self._with_air(self._with_flesh(guess, chests_mm), chests_mm)

    def _with_air(self, guess: GreyGuess, chests_mm: Array) -> GreyGuess:
        """Where little air is in view, the histogram's darkest peak is the lungs'."""
        chests, darkest = self.rough.grey.nearest(chests_mm), self.rough.inner_greys.min()
        if guess.hu(np.percentile(chests, 15)) > _AIRY_HU or guess.hu(darkest) > _BELOW_AIR_HU:
            return guess
        return guess._replace(air=float(darkest))

    def _with_flesh(self, guess: GreyGuess, chests_mm: Array) -> GreyGuess:
        """In the histogram of a whole scan, a bed, a holder or fat can pass for flesh."""
        box = self.rough.grey.grid.box_around(chests_mm, _WALL_MM)
        near = self.rough.grey.crop(box)
        centres_mm = near.grid.places_mm(self.rough.seen[box])
        apart_mm, _ = KDTree(chests_mm).query(centres_mm, distance_upper_bound=_WALL_MM)
        greys = near.voxels[self.rough.seen[box]][(apart_mm > _ROUGH_MM) & (apart_mm < _WALL_MM)]
        if not (peaks := np.array(_peaks(greys))).size:
            return guess
        # Fat and air lie below the median, and bone and any contrast agent above.
        flesh = peaks[np.abs(peaks - np.median(greys)).argmin()]
        if abs(guess.hu(flesh) - HEART_HU) < _SAME_FLESH_HU or flesh <= guess.air:
            return guess
        return guess._replace(tissue=float(flesh))


def survey_scan(scan: Volume) -> Survey:
    cells = block_means(scan, _CELL_MM)
    padding, unseen = _find_padding(cells.voxels)
    voxels = scan.voxels[_within_frame(scan.grid)]
    samples = voxels[*np.random.default_rng(0).integers(voxels.shape, size=(_SAMPLES, 3)).T]
    samples = samples[~np.isin(samples, padding)]
    darkest, bright = np.percentile(samples, (0.3, 90)).tolist() if len(samples) else (0, 0)

    # Air that was clipped to one value looks like padding, except that the picture fades into it.
    clipped = [value for value in padding if 0 <= darkest - value < 0.04 * (bright - value)]
    if clipped:
        other_padding = np.isin(cells.voxels, list({*padding} - {*clipped}))
        unseen &= ~shrunk(_hull(~unseen)) | grown(other_padding)
    rough_seen = block_means(Volume(unseen.view(np.uint8), cells.grid), _ROUGH_MM).voxels == 0
    rough = Level(block_means(cells, _ROUGH_MM), rough_seen)
    return Survey(Level(cells, ~unseen), rough, _guesses(rough.inner_greys, darkest))


def _within_frame(grid: Grid) -> Box:
    """A blank slice, or a frame of padding too thin to be found, would pass for air."""
    widths = np.minimum(np.ceil(_FRAME_MM / grid.spacing_mm), np.array(grid.shape) // 4)
    return tuple(slice(n, side - n) for n, side in zip(widths.astype(int), grid.shape, strict=True))


def _hull(mask: Array) -> Array:
    """Return what lies in the mask's filled shadow along all three axes: a cylinder's is itself."""
    shadows = (np.asarray(mask.any(axis, keepdims=True)) for axis in range(3))
    first, second, third = map(_filled, shadows)
    return np.asarray(first & second & third)


def _filled(mask: Array) -> Array:
    """Add what lies between two of the mask's voxels along any axis."""
    for axis in range(mask.ndim):
        so_far = mask.cumsum(axis)
        mask = mask | ((so_far > 0) & (so_far < so_far.take([-1], axis)))
    return mask


def _guesses(greys: Array, darkest: float) -> tuple[GreyGuess, ...]:
    """Air is usually the darkest peak and flesh the brightest, but a holder may be brighter."""
    peaks = _peaks(greys)
    pairs = [(peaks[0], tissue) for tissue in peaks[:0:-1][:3]]
    if peaks:
        pairs.insert(1, (darkest, peaks[-1]))  # in case the darkest peak is fat or flesh
    return tuple(GreyGuess(air, tissue) for air, tissue in pairs if tissue > air)


def _peaks(greys: Array) -> list[float]:
    """Return the histogram's peaks that hold a hundredth of the values, darkest first."""
    if len(greys) == 0 or (span := np.percentile(greys, (0.2, 99.5)))[0] == span[1]:
        return []
    margin = 0.05 * (span[1] - span[0])
    counts, edges = np.histogram(greys, 220, (span[0] - margin, span[1] + margin))
    shares = ndimage.gaussian_filter1d(counts / len(greys), 2.0)
    peaks, found = signal.find_peaks(shares, prominence=0, width=0)
    held = found["prominences"] * found["widths"]
    return [float(edges[peak : peak + 2].mean()) for peak in peaks[held >= 0.01]]


def _find_padding(cells: Array) -> tuple[tuple[float, ...], Array]:
    """Padding is exactly constant, reaches an edge of the volume, and lies around the picture."""
    sparse = cells[::2, ::2, ::2]
    corner = sparse[:-1, :-1, :-1]
    flat = (corner == sparse[1:, 1:, :-1]) & (corner == sparse[1:, :-1, 1:])
    values, counts = np.unique(corner[flat & (corner == sparse[:-1, 1:, 1:])], return_counts=True)
    commonest = np.argsort(-counts)[:4]
    values = values[commonest[counts[commonest] > 0.002 * sparse.size]]
    padding, unseen = _flat_from_the_edges(cells, values.tolist())

    # Saturated bone is constant too, and so is even tissue in 8 bits, but they lie within it.
    outer = unseen[::2, ::2, ::2]
    within = _hull(~outer)
    around = [
        value
        for value in padding
        if value == sparse.min() or within[outer & (sparse == value)].mean() < 0.5
    ]
    return (padding, unseen) if len(around) == len(padding) else _flat_from_the_edges(cells, around)


def _flat_from_the_edges(cells: Array, values: list[float]) -> tuple[tuple[float, ...], Array]:
    """Return which of the values fill blocks that are joined to an edge, and those blocks."""
    solid = np.zeros(cells.shape, bool)
    for value in values:
        solid |= shrunk(cells == value)
    constant = grown(solid, 2)  # One step undoes the shrinking, and one takes in mixed cells.
    labels, _ = pieces(constant[::2, ::2, ::2])
    ends = [0, -1]
    edges = (labels[ends][:, ends], labels[ends][:, :, ends], labels[:, ends][:, :, ends])
    outer = np.isin(labels, np.concatenate([edge[edge > 0] for edge in edges]))
    padding = np.unique(cells[::2, ::2, ::2][outer & solid[::2, ::2, ::2]])
    outer = grown(outer).repeat(2, 0).repeat(2, 1).repeat(2, 2)
    return tuple(padding.tolist()), constant & outer[tuple(map(slice, cells.shape))]
