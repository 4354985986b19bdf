"""Greys whose levels lie far apart, as in 8 bits."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inference.dither import dither, untied
from inference.measure import measure
from inference.results import COMPARTMENTS
from tests.inference.test_measure import MOUSE, chest, volume

HU = np.random.default_rng(0).normal(-400, 130, (40, 40, 40)).astype(np.float32)
ALL = np.ones(HU.shape, bool)


def coarse(hu, step_hu, phase):
    return (np.rint(hu / step_hu + phase) - phase) * step_hu


@given(st.floats(5, 40), st.floats(0, 1))
def test_compartments_do_not_depend_on_where_the_levels_fall(step_hu, phase):
    fine, found = (
        measure(volume(np.rint(hu).astype(np.int16), 0.25), chest(ALL), MOUSE).regions["both"]
        for hu in (HU, coarse(HU, step_hu, phase))
    )
    for name in COMPARTMENTS:
        expected = fine.compartments[name].percent
        assert found.compartments[name].percent == pytest.approx(expected, abs=0.6)
    assert found.mean_hu == pytest.approx(fine.mean_hu, abs=1)


def test_a_voxel_stays_in_its_level_whatever_box_it_is_measured_in():
    levels = coarse(HU, 24, 0)
    whole, part = levels.copy(), levels[3:, 5:, 7:].copy()
    dither(whole, (0, 0, 0), ALL)
    dither(part, (3, 5, 7), ALL[3:, 5:, 7:])
    assert np.abs(whole - levels).max() == pytest.approx(12, abs=0.01)
    assert np.array_equal(part, whole[3:, 5:, 7:])


@pytest.mark.parametrize("hu", [HU, np.rint(HU), coarse(HU, 300, 0)], ids=["exact", "whole", "few"])
def test_fine_greys_and_phantoms_are_left_alone(hu):
    after = hu.copy()
    dither(after, (0, 0, 0), ALL)
    assert np.array_equal(after, hu)


@given(st.floats(0, 1))
def test_the_middle_of_noisy_air_is_found_between_levels(phase):
    air = coarse(np.random.default_rng(1).normal(-1000, 15, 20_000), 24, phase)
    assert np.median(untied(air)) == pytest.approx(-1000, abs=1.5)
