"""The anchors' greys, measured beside the true tissues so that no network is needed."""

import numpy as np
import pytest
from scipy import ndimage

from inference.anchors import measure_anchors
from inference.simulation.disease import Condition
from inference.simulation.mouse import draw_mouse
from inference.simulation.scanner import Scanner
from inference.simulation.scans import GreyScale, Pose, scan_animals
from inference.survey import GreyGuess, survey_scan
from inference.tissues import Tissues
from inference.volume import AXIAL_STEPS, Grid

FOAM_BED = {"bed_y_mm": 7.0, "bed_radius_mm": 10.0, "bed_thickness_mm": 9.0, "bed_height_mm": 14.0}


def anchors_of(top_hu=30_000, glow=0.0, **fault):
    grid = Grid.centred((120,) * 3, (0, 0, 0), AXIAL_STEPS * 0.25)
    animals, scanner = [(draw_mouse(21, Condition()), Pose())], Scanner(0.1, 25.0, **fault)
    padding = -1000
    greys = GreyScale(1, 0, padding)
    simulated = scan_animals(animals, scanner, grid, greys, np.random.default_rng(0))
    scan, labels, unused = simulated.scan, simulated.tissues.voxels, np.zeros(grid.shape)
    halo = glow * (ndimage.gaussian_filter(scan.voxels.astype(float), 5) - scan.voxels)
    scan.voxels[:] += np.rint(halo * (scan.voxels != padding)).astype(np.int16)
    scan.voxels.clip(max=top_hu, out=scan.voxels)
    tissues = Tissues(grid, labels, unused, unused, scan.voxels, unused == 0, GreyGuess(-1000, 50))
    return measure_anchors(scan, survey_scan(scan), tissues)


@pytest.mark.parametrize(
    "fault",
    [{"bone_streaks_hu": 30.0}, {"streaks_hu": 45.0}, FOAM_BED | {"bed_hu": -930.0}],
    ids=["bone streaks", "streaks", "foam"],
)
def test_neither_streaks_nor_foam_move_the_grey_of_air(fault):
    assert anchors_of(**fault).grey["air"] == pytest.approx(-1000, abs=8)


@pytest.mark.parametrize(
    ("glow", "radius_mm", "cramped"),
    [(0.3, 7.5, True), (-0.3, 7.5, True), (0.3, 15, False), (0.0, 7.5, False)],
)
def test_air_is_cramped_where_the_view_ends_within_a_halo(glow, radius_mm, cramped):
    anchors = anchors_of(glow=glow, field_x_mm=radius_mm, field_y_mm=radius_mm)
    assert anchors.air_is_cramped == cramped
    assert (abs(anchors.grey["air"] + 1000) > 15) == cramped


@pytest.mark.parametrize(("top_hu", "saturated"), [(300, set()), (40, {"heart", "muscle"})])
def test_saturated_flesh_is_noticed_and_saturated_bone_does_no_harm(top_hu, saturated):
    assert anchors_of(top_hu).saturated == saturated
