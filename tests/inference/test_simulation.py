import numpy as np
import pytest

from inference.labels import HEART, LUNGS
from inference.morphology import shrunk
from inference.results import LEFT, RIGHT
from inference.simulation.disease import Condition
from inference.simulation.mouse import draw_mouse
from inference.simulation.render import render
from inference.simulation.scans import simulate_scan
from inference.volume import AXIAL_STEPS, Grid


def small(seed, fibrosis=0.0, **options):
    return simulate_scan(seed, fibrosis, voxel_mm=0.25, **options)


def hu(simulated):
    return simulated.scan.voxels * simulated.grey_scale.slope + simulated.grey_scale.intercept


def test_a_seed_gives_one_scan():
    assert np.array_equal(small(1).scan.voxels, small(1).scan.voxels)
    assert not np.array_equal(small(1).lungs.voxels, small(2).lungs.voxels)


def test_healthy_mice_have_real_proportions():
    counts = np.array([np.bincount(small(seed).tissues.voxels.ravel()) for seed in range(12)])
    right, left, heart = counts[:, [RIGHT, LEFT, HEART]].T * 0.25**3
    assert 400 < np.median(right + left) < 650
    assert 0.30 < np.median(left / (right + left)) < 0.39
    assert 120 < np.median(heart) < 260


@pytest.mark.parametrize("seed", range(3))
def test_irregularity_moves_the_pleura_a_little_and_the_picture_with_it(seed):
    grid = Grid.centred((90,) * 3, (0, 0, 0), AXIAL_STEPS * 0.25)
    (plain_hu, plain), (odd_hu, odd) = (
        render(draw_mouse(seed, Condition(), irregularity), grid) for irregularity in (0.0, 1.0)
    )
    plain, odd = np.isin(plain, LUNGS), np.isin(odd, LUNGS)
    assert 0.01 < np.count_nonzero(plain ^ odd) / np.count_nonzero(plain) < 0.3
    assert (odd_hu - plain_hu)[plain & ~odd].mean() > 100


def test_the_left_lung_lies_on_the_left_and_the_grey_is_a_quantums():
    simulated = small(3)
    labels, grid = simulated.tissues.voxels, simulated.scan.grid
    left_mm, right_mm = (grid.places_mm(labels == side)[:, 0] for side in (LEFT, RIGHT))
    assert left_mm.mean() > right_mm.mean() + 4
    assert simulated.scan.voxels[shrunk(labels == HEART, 2)].mean() == pytest.approx(2250, abs=10)


@pytest.mark.parametrize("seed", range(3))
def test_fibrosis_makes_lung_dense_and_inspiration_fills_it(seed):
    healthy, scarred, filled = small(seed), small(seed, 0.9), small(seed, inspiration=True)
    healthy_hu, scarred_hu, filled_hu = (
        hu(s)[s.lungs.voxels > 0] for s in (healthy, scarred, filled)
    )
    assert np.mean(scarred_hu > -250) > np.mean(healthy_hu > -250) + 0.35
    assert filled_hu.mean() < healthy_hu.mean() - 50
    assert len(filled_hu) > 1.15 * len(healthy_hu)
