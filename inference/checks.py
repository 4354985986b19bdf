"""Reasons to doubt an outline. Disease is never one: that would drop the sickest animals."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from inference.hidden_base import hidden_base_percent
from inference.labels import AIR_HU, HEART, MUSCLE, MUSCLE_HU, OUTSIDE
from inference.morphology import grown, shrunk
from inference.networks.runner import Network
from inference.results import Calibration
from inference.seams import seam_ratio
from inference.tissues import Tissues
from inference.views import Vote
from inference.volume import Volume

_MOST_CUT_MM2 = 0.6
_MOST_SMEAR_MM = 1.3
_MOST_BLUR_MM = 1.0
_MOST_NOISE_HU = 65.0
_MOST_SHADING_HU = 30.0
_LEAST_CORE_VOXELS = 100
_MOST_UNCERTAIN_PERCENT = 20.0
_MOST_DISPUTED_PERCENT = 16.0
_MOST_HIDDEN_PERCENT = 2.0
_MOST_SEAM_RATIO = 2.0
_SHORTEST, _LONGEST = 0.45, 1.55
_PROFILE_MM = 1.6
_UNSURE_LOGIT = np.log(0.8 / 0.2)


@dataclass(frozen=True)
class Doubts:
    """What the checks measure."""

    cut_mm2: float
    """The area over which the lungs meet the edge of the field of view."""
    smear_mm: float
    """The width of the diaphragm's edge; 0 where no aerated lung lies on it."""
    blur_mm: float
    """The width of the skin's edge, which neither breathing nor disease widens; 0 if unseen."""
    uncertain_percent: float
    disputed_percent: float
    hidden_base_percent: float
    noise_hu: float
    shading_hu: float
    """How far the right and the left side's muscle differ. Back and belly differ by nature."""
    seam_ratio: float
    elongation: float
    """The lungs' spread from head to tail, over the geometric mean of the other two."""


def measure_doubts(
    scan: Volume, calibration: Calibration, tissues: Tissues, vote: Vote, coarse: Network | None
) -> Doubts:
    """The second look at the base needs a 3D `coarse` network, which the paper's recipe lacks."""
    beyond = np.pad(~tissues.seen, 1, constant_values=True)
    cut_voxels = np.count_nonzero(tissues.lungs & grown(beyond)[1:-1, 1:-1, 1:-1])
    lung_voxels = np.count_nonzero(vote.lung > 0)
    length, depth, width = np.argwhere(tissues.lungs).std(axis=0)
    noise_hu = _noise_hu(tissues)
    return Doubts(
        cut_mm2=float(cut_voxels * tissues.grid.spacing_mm[0] ** 2),
        smear_mm=_smear_mm(vote),
        blur_mm=_blur_mm(tissues),
        uncertain_percent=100 * np.count_nonzero(np.abs(vote.lung) < _UNSURE_LOGIT) / lung_voxels,
        disputed_percent=100 * np.count_nonzero(vote.disputed) / lung_voxels,
        hidden_base_percent=hidden_base_percent(tissues, coarse, noise_hu) if coarse else 0.0,
        noise_hu=noise_hu,
        shading_hu=_shading_grey(tissues) * calibration.slope,
        seam_ratio=seam_ratio(scan, calibration, tissues),
        elongation=float(length / np.sqrt(depth * width)),
    )


def flags_for(doubts: Doubts, size: float) -> list[str]:
    """`size` turns the lengths that the networks saw into the animal's own."""
    cut_mm2, smear_mm = doubts.cut_mm2 * size**2, doubts.smear_mm * size
    checks = [
        (
            doubts.cut_mm2 > _MOST_CUT_MM2,
            f"The lungs are cut off by the edge of the scan, over {cut_mm2:.0f} mm², so "
            "their volume is too small. Check that all slices came, and where the animal lay.",
        ),
        (
            doubts.seam_ratio > _MOST_SEAM_RATIO,
            "The chest changes abruptly between two slices. Look at it from the side for a seam: "
            "slices that are lost, repeated or damaged, or stitched parts that do not match.",
        ),
        (
            not _SHORTEST < doubts.elongation < _LONGEST,
            f"The lungs are implausibly {'long' if doubts.elongation > 1 else 'short'} for their "
            "width. Check the distance between the slices, and whether some were left out.",
        ),
        (
            doubts.smear_mm > _MOST_SMEAR_MM,
            f"Heavy motion smears the diaphragm over {smear_mm:.1f} mm. Look at the lungs' "
            "base, and check the gating and the anaesthesia.",
        ),
        (
            doubts.blur_mm > _MOST_BLUR_MM,
            f"The scan is so blurred that the skin's edge is {doubts.blur_mm * size:.1f} mm wide, "
            "which makes the lungs read too dense. Reconstruct it with less smoothing, and check "
            "the scanner's alignment and that the animal lay still.",
        ),
        (
            doubts.noise_hu > _MOST_NOISE_HU,
            f"Noise or streaks spread even tissue by {doubts.noise_hu:.0f} HU, which moves voxels "
            "between compartments. Look for metal, and check the dose and the reconstruction.",
        ),
        (
            doubts.shading_hu > _MOST_SHADING_HU,
            f"Muscle reads {doubts.shading_hu:.0f} HU brighter on one side of the chest than on "
            "the other, so no one calibration fits both lungs. Check the scanner's flat field, "
            "that the animal lay near its axis, and for anything outside the field of view.",
        ),
        (
            doubts.disputed_percent > _MOST_DISPUTED_PERCENT,
            f"The three views disagree on {doubts.disputed_percent:.0f} % of the lungs' volume. "
            "Look at the outline in all three planes.",
        ),
        (
            doubts.hidden_base_percent > _MOST_HIDDEN_PERCENT,
            "The chest seems to go on beneath the outline, so airless lung may have been taken "
            "for liver. Look from the side for the diaphragm, and correct the outline's base.",
        ),
        (
            doubts.uncertain_percent > _MOST_UNCERTAIN_PERCENT,
            f"The outline is uncertain over {doubts.uncertain_percent:.0f} % of the lungs' volume. "
            "Look at it, above all along the diaphragm and the heart.",
        ),
    ]
    return [flag for failed, flag in checks if failed]


def _noise_hu(tissues: Tissues) -> float:
    """Return the spread of the calmer tissue: contrast mottles the heart, and fat the muscle."""
    cores = (tissues.core_grey(HEART, 2), tissues.core_grey(MUSCLE, 1))
    spreads = [float(core.std()) for core in cores if len(core) > _LEAST_CORE_VOXELS]
    return min(spreads, default=0.0) * tissues.guess.hu_per_grey


def _shading_grey(tissues: Tissues) -> float:
    muscle = tissues.core(MUSCLE, 1)
    is_left = np.nonzero(muscle)[2] > np.nonzero(tissues.lungs)[2].mean()
    right, left = (tissues.grey[muscle][side] for side in (~is_left, is_left))
    if min(len(right), len(left)) <= _LEAST_CORE_VOXELS:
        return 0.0
    return float(abs(np.median(left) - np.median(right)))


def _blur_mm(tissues: Tissues) -> float:
    """Return contrast over slope where the skin is sharpest: elsewhere it meets bed or fur."""
    hu, voxel_mm = tissues.guess.hu(tissues.grey), float(tissues.grid.spacing_mm[0])
    air, flesh = (tissues.labels == OUTSIDE) & (hu < -800), hu > -250
    skin = (np.abs(hu + 500) < 150) & grown(air, 2) & grown(flesh, 2) & shrunk(tissues.seen, 2)
    if np.count_nonzero(skin) * voxel_mm**2 < 20:
        return 0.0
    slopes = np.linalg.norm([rise[skin] for rise in np.gradient(hu, voxel_mm)], axis=0)
    return float((MUSCLE_HU - AIR_HU) / np.percentile(slopes, 90))


def _smear_mm(vote: Vote) -> float:
    """Return contrast over steepest slope, for the mean profile across the diaphragm."""
    lung, voxel_mm = vote.lung > 0, float(vote.grid.spacing_mm[0])
    reach = round(_PROFILE_MM / voxel_mm)
    floor = lung.argmax(axis=0)
    steepness = np.hypot(*np.gradient(ndimage.gaussian_filter(floor.astype(float), 2)))
    rows, columns = np.nonzero((lung.sum(axis=0) > 2 * reach) & (steepness < 1.3))
    steps = np.arange(-reach, reach + 1)[:, None]
    profiles = vote.hu[(floor[rows, columns] + steps).clip(0, len(lung) - 1), rows, columns]
    aerated = profiles[:3].mean(axis=0) - profiles[-3:].mean(axis=0) > 250
    if np.count_nonzero(aerated) * voxel_mm**2 < 5:
        return 0.0
    profile = np.median(profiles[:, aerated], axis=1)
    width_mm = voxel_mm * (profile[0] - profile[-1]) / -np.diff(profile).min()
    return float(width_mm / np.hypot(1, np.median(steepness[rows, columns][aerated])))
