"""Finds every chest in a scan and outlines its lungs. Importing this loads Keras."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from inference.anchors import measure_anchors
from inference.calibrate import calibrate
from inference.checks import flags_for, measure_doubts
from inference.chest import Chest, Findings
from inference.locate import Located, locate
from inference.networks.runner import Network
from inference.orientation import choose_sides, orientation_notes
from inference.profile import Profile
from inference.survey import Survey, survey_scan
from inference.tissues import map_tissues
from inference.views import SMALLEST_LUNGS_MM3, masks_by_view, views_of, vote
from inference.volume import Volume

_PASSED_OVER = (
    "Something else in the scan looks like a chest, but no lungs were found in it. Check that "
    "every animal has a result, and which animal this one is."
)


def outline_chests(
    scan: Volume,
    profile: Profile,
    networks: Mapping[str, Network],
    has_handedness: bool,
    each_view: bool,
) -> list[Chest]:
    """The scan is already shrunk to the networks' size."""
    survey = survey_scan(scan)
    found = [
        _outline_chest(scan, survey, located, profile, networks, has_handedness, each_view)
        for located in locate(survey, networks["locator"])
    ]
    chests = list(filter(None, found))
    return chests if all(found) else [_flagged(chest, _PASSED_OVER) for chest in chests]


def _flagged(chest: Chest, flag: str) -> Chest:
    flags = (*chest.findings.flags, flag)
    return replace(chest, findings=chest.findings.model_copy(update={"flags": flags}))


def _outline_chest(
    scan: Volume,
    survey: Survey,
    located: Located,
    profile: Profile,
    networks: Mapping[str, Network],
    has_handedness: bool,
    each_view: bool,
) -> Chest | None:
    """Return None if a closer look finds no lungs there."""
    sides = choose_sides(survey, located, networks["coarse"], has_handedness)
    tissues = map_tissues(survey, located, sides.axes, networks["coarse"])
    if np.count_nonzero(tissues.lungs) * tissues.grid.voxel_mm3 < SMALLEST_LUNGS_MM3:
        return None
    anchors = measure_anchors(scan, survey, tissues)
    voxel_mm = float(scan.grid.spacing_mm.max())
    calibrated = calibrate(anchors, voxel_mm, profile.calibration)
    vote_by, views = partial(vote, scan, tissues, calibrated.calibration), views_of(networks)
    votes = vote_by(views)
    if not votes.has_lungs:
        return None
    doubts = measure_doubts(scan, calibrated.calibration, tissues, votes, networks["coarse"])
    findings = Findings(
        centre_mm=(located.centre_mm * profile.size).tolist(),
        axes=sides.axes.T.tolist(),
        calibration=calibrated.calibration,
        uncertain_percent=doubts.uncertain_percent,
        flags=(*sides.flags, *flags_for(doubts, profile.size), *calibrated.flags),
        notes=(*orientation_notes(located, has_handedness), *calibrated.notes),
    )
    alone = masks_by_view(vote_by, views, scan.grid) if each_view else {}
    return Chest(votes.mask_on(scan.grid), findings, lungs_by_view=alone)
