"""Slices that do not follow on, found beside the true tissues so that no network is needed."""

import numpy as np
import pytest

from inference.results import Calibration
from inference.seams import seam_ratio
from inference.simulation.scans import simulate_scan
from inference.survey import GreyGuess
from inference.tissues import Tissues
from inference.volume import Grid, Volume


@pytest.fixture(scope="module")
def mouse():
    """HU, lungs and grid."""
    simulated = simulate_scan(21, voxel_mm=0.16)
    line = simulated.grey_scale
    hu = simulated.scan.voxels * line.slope + line.intercept
    return hu, simulated.lungs.voxels > 0, simulated.scan.grid


def ratio(hu, lungs, grid, order=(0, 1, 2)):
    grid = Grid(hu.shape, grid.origin_mm, grid.steps_mm)
    tissues = Tissues(grid, lungs, lungs, lungs, hu, hu > -1500, GreyGuess(-1000, 50))
    stored = hu.transpose(order)
    scan = Volume(stored, Grid(stored.shape, grid.origin_mm, grid.steps_mm[:, order]))
    return seam_ratio(scan, Calibration(method="phantom", slope=1, intercept=0), tissues)


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0)])
@pytest.mark.parametrize("jump", [6, -8], ids=["lost", "repeated"])
def test_slices_that_are_lost_or_repeated_leave_a_seam(mouse, jump, order):
    hu, lungs, grid = mouse
    kept = np.r_[:75, 75 + jump : len(hu)]
    assert ratio(hu, lungs, grid, order) < 1.5
    assert ratio(hu[kept], lungs[kept], grid, order) > 2


def test_a_step_in_the_whole_slice_is_a_seam_and_one_in_the_lungs_is_disease(mouse):
    hu, lungs, grid = mouse
    upper = np.arange(len(hu))[:, None, None] > 75
    assert ratio(hu + 120 * upper, lungs, grid) > 2
    assert ratio(np.where(upper & lungs, 50, hu), lungs, grid) < 1.5
