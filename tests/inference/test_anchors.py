"""The grey of air, measured beside the true tissues so that no network is needed."""

import numpy as np
import pytest

from inference.anchors import measure_anchors
from inference.simulation.disease import Condition
from inference.simulation.mouse import draw_mouse
from inference.simulation.scanner import Scanner
from inference.simulation.scans import GreyScale, Pose, scan_animals
from inference.survey import GreyGuess, survey_scan
from inference.tissues import Tissues
from inference.volume import AXIAL_STEPS, Grid

FOAM_BED = {"bed_y_mm": 7.0, "bed_radius_mm": 10.0, "bed_thickness_mm": 9.0, "bed_height_mm": 14.0}


@pytest.mark.parametrize(
    "fault",
    [{"bone_streaks_hu": 30.0}, {"streaks_hu": 45.0}, FOAM_BED | {"bed_hu": -930.0}],
    ids=["bone streaks", "streaks", "foam"],
)
def test_neither_streaks_nor_foam_move_the_grey_of_air(fault):
    grid = Grid.centred((120,) * 3, (0, 0, 0), AXIAL_STEPS * 0.25)
    animals, scanner = [(draw_mouse(21, Condition()), Pose())], Scanner(0.1, 25.0, **fault)
    simulated = scan_animals(animals, scanner, grid, GreyScale(1, 0), np.random.default_rng(0))
    scan, labels, unused = simulated.scan, simulated.tissues.voxels, np.zeros(grid.shape)
    tissues = Tissues(grid, labels, unused, unused, scan.voxels, unused == 0, GreyGuess(-1000, 50))
    air = measure_anchors(scan, survey_scan(scan), tissues).grey["air"]
    assert air == pytest.approx(-1000, abs=8)
