import numpy as np
import pytest
from pydantic import ValidationError

from inference.anchors import Anchors
from inference.calibrate import calibrate
from inference.profile import CalibrationRule
from inference.results import AnalysisError

GREY = {
    "air": 790.0,
    "airway_core": 801.8,
    "airway_mean": 1300.0,
    "heart": 2250.19,
    "muscle": 2240.0,
}
AUTO = CalibrationRule()


def calibrated(rule=AUTO, voxel_mm=0.05, wall_hu=5.0, **changes):
    grey = {name: value for name, value in (GREY | changes).items() if value is not None}
    return calibrate(Anchors(grey, wall_hu, air_is_clipped=False), voxel_mm, rule)


def test_the_papers_anchors_give_the_papers_line():
    result = calibrated()
    line = result.calibration
    assert (line.method, round(line.slope, 3), round(line.intercept, 1)) == (
        "airway-heart",
        0.725,
        -1581.3,
    )
    assert line.anchors == GREY
    assert not result.flags


@pytest.mark.parametrize(
    ("imaging", "method"),
    [
        ({"voxel_mm": 0.2}, "air-heart"),
        ({"wall_hu": 30}, "air-heart"),
        ({"airway_core": None, "wall_hu": np.inf}, "air-heart"),
        ({"air": None, "voxel_mm": 0.1}, "airway-heart"),
        ({"heart": 2700}, "airway-muscle"),
        ({"heart": 2700, "voxel_mm": 0.1}, "air-muscle"),
    ],
)
def test_the_method_follows_from_the_imaging(imaging, method):
    result = calibrated(**imaging)
    assert (result.calibration.method, result.flags) == (method, ())


def test_a_set_method_is_kept_where_it_is_sound_and_holds_the_scan_where_not():
    rule = CalibrationRule(method="airway-heart")
    assert calibrated(rule, wall_hu=30).calibration.method == "airway-heart"
    for imaging in ({"wall_hu": 50}, {"voxel_mm": 0.18}, {"heart": 2700}):
        (flag,) = calibrated(rule, **imaging).flags
        assert "can't be calibrated by the airway-heart method" in flag


def test_an_even_lumen_in_coarse_voxels_is_not_taken_for_air():
    assert not calibrated(voxel_mm=0.18, airway_core=1100).flags
    with pytest.raises(AnalysisError, match="no clear air"):
        calibrated(voxel_mm=0.18, airway_core=1100, air=None)


@pytest.mark.parametrize(
    ("excess_hu", "method", "held"),
    [(40, "auto", False), (70, "auto", True), (70, "air-heart", True), (70, "air-muscle", False)],
)
def test_a_faintly_enhanced_heart_holds_a_scan_that_is_calibrated_by_it(excess_hu, method, held):
    heart = GREY["muscle"] + excess_hu * (GREY["muscle"] - GREY["air"]) / 1050
    flags = calibrated(CalibrationRule(method=method), heart=heart).flags
    assert ["heart is 70 HU above muscle" in flag for flag in flags] == [True] * held


def test_the_plain_airway_mean_is_used_only_when_asked_for():
    line = calibrated(CalibrationRule(method="airway-mean-heart")).calibration
    assert line.slope * 1300 + line.intercept == pytest.approx(-1000)
    with pytest.raises(AnalysisError, match="no clear air"):
        calibrated(air=None, wall_hu=200)


def test_a_phantom_line_is_used_as_given_and_checked_against_the_scan():
    good = calibrated(CalibrationRule(method="phantom", slope=0.72, intercept=-1570))
    assert (good.calibration.slope, good.calibration.intercept, good.flags) == (0.72, -1570, ())
    stale = calibrated(CalibrationRule(method="phantom", slope=1, intercept=-1800))
    assert any("heart reads 450 HU" in flag for flag in stale.flags)


@pytest.mark.parametrize("rule", [{"method": "phantom", "slope": 1}, {"slope": 1, "intercept": 0}])
def test_a_line_goes_with_the_phantom_method_and_no_other(rule):
    with pytest.raises(ValidationError, match="takes a slope and an intercept"):
        CalibrationRule(**rule)


@pytest.mark.parametrize(("air", "heart", "held"), [(-1000, 40, False), (0, 90, True)])
def test_clipped_air_holds_a_scan_unless_it_is_in_hu(air, heart, held):
    anchors = Anchors({"air": air, "heart": heart}, np.inf, air_is_clipped=True)
    assert bool(calibrate(anchors, 0.1, AUTO).flags) == held


@pytest.mark.parametrize(
    ("voxel_mm", "rule", "method", "held"),
    [
        (0.1, AUTO, "airway-heart", False),
        (0.2, AUTO, "air-heart", True),
        (0.1, CalibrationRule(method="air-heart"), "air-heart", True),
        (0.2, CalibrationRule(method="phantom", slope=0.725, intercept=-1581), "phantom", False),
    ],
)
def test_cramped_air_gives_way_to_the_airway_or_holds_the_scan(voxel_mm, rule, method, held):
    result = calibrate(Anchors(GREY, 5.0, False, air_is_cramped=True), voxel_mm, rule)
    assert (result.calibration.method, bool(result.flags)) == (method, held)


@pytest.mark.parametrize(("heart", "held"), [(2250, True), (2700, False)])
def test_a_saturated_heart_holds_a_scan_that_is_calibrated_by_it(heart, held):
    anchors = Anchors(GREY | {"heart": heart}, 5.0, False, saturated=frozenset({"heart"}))
    assert ("clipped the heart" in " ".join(calibrate(anchors, 0.1, AUTO).flags)) == held
