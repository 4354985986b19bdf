"""Runs a model that the paper's recipe made: locate, calibrate, crop, three views, a majority."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from scipy.special import softmax

from inference.anchors import Anchors, saturated_tissues
from inference.calibrate import calibrate
from inference.checks import flags_for, measure_doubts
from inference.chest import Chest, Findings
from inference.labels import AIR_HU, HEART, HEART_HU, OTHER_TISSUE
from inference.morphology import pieces
from inference.networks.inputs import even_batches
from inference.networks.runner import Network
from inference.paper.steps import coarse_input, filtered_grey, thresholded, view_input
from inference.profile import CalibrationRule, Profile
from inference.resample import resample
from inference.results import LEFT, RIGHT
from inference.survey import GreyGuess, survey_scan
from inference.tissues import Tissues
from inference.views import SMALLEST_LUNGS_MM3, Views, Vote, masks_by_view, views_of
from inference.volume import Array, Volume

_SLICES_PER_BATCH = 8
_LOGIT_PER_VOTE = 3.0
"""So that two votes of three count as sure, and an even split does not."""
_MOST_ELSEWHERE = 0.2
_ELSEWHERE = (
    "Much of what looks like lung lies apart from the rest. This model expects one animal: check "
    "that the scan holds no other, and that the outline is on the lungs."
)


def outline_by_paper(
    scan: Volume, profile: Profile, networks: Mapping[str, Network], each_view: bool
) -> list[Chest]:
    survey = survey_scan(scan)
    if not survey.guesses:
        return []
    grey = filtered_grey(scan, survey.guesses[0], profile.median_mm / profile.size)
    slices, images = coarse_input(grey, networks["coarse"].member)
    coarse = _labels(networks["coarse"], images)
    lungs, heart, airways = (coarse == output for output in (1, 2, 3))
    if lungs.sum() * slices.grid.voxel_mm3 < SMALLEST_LUNGS_MM3 or not (
        heart.any() and airways.any()
    ):
        return []
    means = {"airway_mean": slices.voxels[airways].mean(), "heart": slices.voxels[heart].mean()}
    anchors = {name: float(mean) for name, mean in means.items()}
    parts = np.where(heart, HEART, OTHER_TISSUE) * survey.fine.seen_on(slices.grid)
    saturated = saturated_tissues(scan, Volume(parts, slices.grid))
    rule = profile.calibration
    calibrated = calibrate(
        Anchors(anchors, np.inf, air_is_clipped=False, saturated=saturated),
        float(scan.grid.spacing_mm.max()),
        rule if rule.method == "phantom" else CalibrationRule(method="airway-mean-heart"),
    )

    # A speck far away would drag the cuboid off the lungs.
    numbers, sizes = pieces(lungs)
    kept = Volume((sizes > 0.1 * sizes.max())[numbers], slices.grid)
    views = views_of(networks)
    hu, images = view_input(grey, calibrated.calibration, kept, views[0].member)
    votes = _majority(hu, images, views)
    if not votes.has_lungs:
        return []
    in_crop = resample(kept, hu.grid, 0).voxels.sum() * hu.grid.voxel_mm3
    elsewhere = 1 - in_crop / (lungs.sum() * slices.grid.voxel_mm3)
    tissues = Tissues(
        grid=hu.grid,
        labels=HEART * (resample(Volume(heart, slices.grid), hu.grid, 0).voxels > 0.5),
        lung=votes.lung,
        leftness=votes.leftness,
        grey=hu.voxels,
        seen=survey.fine.seen_on(hu.grid),
        guess=GreyGuess(AIR_HU, HEART_HU),
    )
    doubts = measure_doubts(scan, calibrated.calibration, tissues, votes, coarse=None)
    flags = [*flags_for(doubts, profile.size), *calibrated.flags]
    findings = Findings(
        centre_mm=(hu.grid.centre_mm * profile.size).tolist(),
        axes=np.eye(3).tolist(),
        calibration=calibrated.calibration,
        uncertain_percent=doubts.uncertain_percent,
        flags=(*flags, _ELSEWHERE) if elsewhere > _MOST_ELSEWHERE else tuple(flags),
    )
    alone = masks_by_view(partial(_majority, hu, images), views, scan.grid) if each_view else {}
    return [Chest(votes.mask_on(scan.grid), findings, lungs_by_view=alone)]


def _labels(network: Network, slices: Array) -> Array:
    batches = (slices[some, ..., None] for some in even_batches(len(slices), _SLICES_PER_BATCH))
    thresholds = network.member.thresholds
    return np.concatenate([thresholded(softmax(network(b), axis=-1), thresholds) for b in batches])


def _majority(hu: Volume, images: Array, views: Views) -> Vote:
    labels = np.array(
        [
            np.moveaxis(_labels(view, np.moveaxis(images, axis, 0)), 0, axis)
            for axis, view in views.items()
        ]
    )
    right, left = ((labels == side).sum(axis=0, dtype=np.float32) for side in (RIGHT, LEFT))
    # A sagittal slice hardly shows its side, so a vote for either is a vote for lung.
    lung = _LOGIT_PER_VOTE * (right + left - len(views) / 2)
    leftness = left - right + 0.1 * np.array([0, -1, 1], np.float32)[labels[:2]].sum(axis=0)
    return Vote(
        hu.grid, hu.voxels, lung, leftness, (right + left > 0) & (right + left < len(views))
    )
