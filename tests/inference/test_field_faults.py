"""Scans as they go wrong in the field, through the shipped networks."""

import random
from dataclasses import replace
from itertools import product

import numpy as np
import psutil
import pytest

from benchmarks.cases import true_chest
from benchmarks.report import analysed, measured, volume_change_percent
from inference.card import SHIPPED_MODELS, open_model
from inference.networks.runner import load_networks
from inference.pipeline import check_scan
from inference.results import LEFT, AnalysisError
from inference.simulation.scans import Pose, simulate_scan
from inference.volume import Grid, Volume
from tests.inference.test_pipeline import MOUSE, assert_sides_match, scan_of


@pytest.fixture(scope="module")
def model():
    return open_model(SHIPPED_MODELS / "mouse")


@pytest.fixture(scope="module")
def simulated():
    return scan_of([Pose()])


@pytest.fixture(scope="module")
def plain(simulated, model):
    return analysed(simulated.scan, model)


def test_a_series_whose_last_slices_never_came_is_held(simulated, model):
    with_lung = np.flatnonzero(simulated.lungs.voxels.any(axis=(1, 2)))
    kept = slice(int(np.quantile(with_lung, 0.75)))
    part = simulated.scan.crop((kept, slice(None), slice(None)))
    assert "Check that all slices came" in " ".join(analysed(part, model).flags)


def test_a_gap_in_the_slices_and_a_wrong_distance_between_them_are_held(model):
    scan = simulate_scan(21, voxel_mm=0.11).scan
    voxels = np.delete(scan.voxels, range(110, 120), axis=0)
    stretched = Grid.centred(voxels.shape, (0, 0, 0), scan.grid.steps_mm * (2.2, 1, 1))
    flags = " ".join(analysed(Volume(voxels, stretched), model).flags)
    assert "seam" in flags
    assert "implausibly long" in flags


@pytest.mark.parametrize("air", [0, 800])
def test_the_grey_of_air_and_the_padding_do_not_matter(simulated, plain, model, air):
    hu = plain.chest.findings.calibration.slope * simulated.scan.voxels
    grey = hu + plain.chest.findings.calibration.intercept + 1000 + air
    rows, columns = np.ogrid[tuple(slice(-1, 1, side * 1j) for side in grey.shape[1:])]
    voxels = np.where(np.hypot(rows, columns) < 1, np.rint(grey), -3000).astype(np.int16)
    result = analysed(replace(simulated.scan, voxels=voxels), model)
    assert abs(volume_change_percent(result, plain)) < 1
    assert result.regions["both"].mean_hu == pytest.approx(plain.regions["both"].mean_hu, abs=10)
    assert not result.flags


def test_shading_from_side_to_side_is_held(simulated, model):
    scan, line = simulated.scan, simulated.grey_scale
    ramp_hu = 6 * np.arange(scan.grid.shape[2]) * scan.grid.spacing_mm[2]
    shaded = replace(scan, voxels=(scan.voxels + ramp_hu / line.slope).astype(np.float32))
    (flag,) = analysed(shaded, model).flags
    assert "on one side of the chest" in flag


@pytest.mark.parametrize(("stored", "declared", "air"), [("i2", "u2", 0), ("u2", "i2", 2**15)])
def test_greys_of_the_wrong_sign_fail_by_name(simulated, model, stored, declared, air):
    line = simulated.grey_scale
    voxels = (simulated.scan.voxels * line.slope + line.intercept + 1000 + air).astype(stored)
    with pytest.raises(AnalysisError, match="wrap around"):
        analysed(replace(simulated.scan, voxels=voxels.view(declared)), model)


@pytest.mark.parametrize(("padding", "grey"), [(2**16 - 1, 500), (0, 60_000)])
def test_padding_at_the_other_end_of_16_bits_is_no_wrap(simulated, padding, grey):
    voxels = np.random.default_rng(0).normal(grey, 50, simulated.scan.grid.shape).astype(np.uint16)
    voxels[..., :9] = voxels[..., -9:] = padding
    check_scan(replace(simulated.scan, voxels=voxels), MOUSE)
    voxels[..., 9:-9] += np.uint16(2**16 - grey)
    with pytest.raises(AnalysisError, match="wrap around"):
        check_scan(replace(simulated.scan, voxels=voxels), MOUSE)


def test_a_prone_mouse_under_a_supine_header_keeps_its_sides_with_a_note(model):
    prone = scan_of([Pose(axes=np.diag([-1.0, -1, 1]))])
    result = analysed(prone.scan, model)
    assert_sides_match(result, prone, 0.95)
    assert ("way to the back" in result.chest.findings.notes[0], result.flags) == (True, ())


def test_the_order_and_sense_of_the_stored_axes_do_not_matter(simulated, plain, model):
    scan, order, flipped = simulated.scan, (1, 2, 0), (0,)
    voxels = np.flip(scan.voxels.transpose(order), flipped).copy()
    steps_mm = scan.grid.steps_mm[:, order] * [-1 if axis in flipped else 1 for axis in range(3)]
    grid = Grid.centred(voxels.shape, scan.grid.centre_mm, steps_mm)
    result = analysed(Volume(voxels, grid), model)
    for side in ("right", "left"):
        assert abs(volume_change_percent(result, plain, side)) < 0.5
    assert not result.flags


def test_a_third_of_the_left_lung_as_dense_as_water_counts_as_not_aerated(simulated, plain, model):
    left, line = simulated.lungs.voxels == LEFT, plain.chest.findings.calibration
    levels = np.arange(len(left))[:, None, None]
    dense = left & (levels <= np.quantile(np.nonzero(left)[0], 1 / 3))
    water = (np.random.default_rng(0).normal(0, 25, left.shape) - line.intercept) / line.slope
    voxels = np.where(dense, water, simulated.scan.voxels).astype(simulated.scan.voxels.dtype)
    scan = replace(simulated.scan, voxels=voxels)
    result, truth = analysed(scan, model), measured(scan, true_chest(simulated))
    found, true = (one.regions["left"].compartments["non"].percent for one in (result, truth))
    assert (result.labels[dense] == LEFT).mean() > 0.85
    assert found == pytest.approx(true, abs=5)
    assert not result.flags


def test_inputs_of_ever_new_shapes_leave_the_memory_flat(model):
    network, channels = load_networks(model)["axial"], len(model.card.members["axial"].inputs)
    shapes = list(product(range(2, 5), range(16, 129, 16), range(16, 129, 16), [channels]))
    random.Random(0).shuffle(shapes)

    def memory_mb_after(shapes):
        for shape in shapes:
            network(np.zeros(shape))
        return psutil.Process().memory_info().rss / 1e6

    # TensorFlow first fills a cache of bounded size, with about 1.4 MB for each shape.
    full_mb = memory_mb_after(shapes[50:])
    assert memory_mb_after(shapes[:50]) - full_mb < 35
