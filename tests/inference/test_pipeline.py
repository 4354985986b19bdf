"""The shipped model on scans that it was not trained on."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks import development_scan as real
from benchmarks.cases import hard_case, ordinary_case, true_chest
from benchmarks.labs import RAT_PROFILE
from benchmarks.report import analysed, measured, volume_change_percent
from inference.card import SHIPPED_MODELS, open_model
from inference.locate import locate
from inference.pipeline import segment
from inference.profile import CalibrationRule, load_profile
from inference.results import LEFT, RIGHT, AnalysisError
from inference.scoring import dice
from inference.simulation.disease import Condition
from inference.simulation.mouse import draw_mouse
from inference.simulation.scanner import Scanner
from inference.simulation.scans import GreyScale, Pose, draw_pose, scan_animals, simulate_scan
from inference.volume import AXIAL_STEPS, Grid, Volume

MOUSE = load_profile("mouse")
PLAIN = Scanner(blur_mm=0.08, noise_hu=25.0)


@pytest.fixture(scope="module")
def model():
    return open_model(SHIPPED_MODELS / "mouse")


def scan_of(poses, size_mm=(28, 28, 28), centre_mm=(0, 0, 0), scanner=PLAIN, **condition):
    animals = [(draw_mouse(n, Condition(**condition)), pose) for n, pose in enumerate(poses, 21)]
    shape = tuple(round(side / 0.16) for side in size_mm[::-1])
    grid = Grid.centred(shape, centre_mm, AXIAL_STEPS * 0.16)
    return scan_animals(animals, scanner, grid, GreyScale(), np.random.default_rng(0))


def assert_sides_match(result, simulated, least_dice):
    for side in (RIGHT, LEFT):
        assert dice(result.labels == side, simulated.lungs.voxels == side) > least_dice


@pytest.mark.parametrize(("voxel_mm", "method"), [(0.07, "airway-heart"), (0.25, "air-heart")])
def test_a_healthy_mouse_is_outlined_and_calibrated(model, voxel_mm, method):
    simulated = simulate_scan(31, voxel_mm=voxel_mm)  # whose trachea is wide enough to use
    result, truth = analysed(simulated.scan, model), measured(simulated.scan, true_chest(simulated))
    assert_sides_match(result, simulated, 0.95)
    assert (result.flags, result.chest.findings.notes) == ((), ())
    assert result.chest.findings.calibration.method == method
    assert result.chest.findings.calibration.slope == pytest.approx(0.725, rel=0.01)
    assert result.regions["both"].mean_hu == pytest.approx(truth.regions["both"].mean_hu, abs=15)


def test_the_coarsest_voxels_are_outlined_and_not_held(model):
    simulated = simulate_scan(31, 0.3, voxel_mm=MOUSE.voxel_mm[1])
    result, truth = analysed(simulated.scan, model), measured(simulated.scan, true_chest(simulated))
    assert_sides_match(result, simulated, 0.93)
    assert result.percents == pytest.approx(truth.percents, abs=3)
    assert not result.flags


def test_the_finest_voxels_give_the_same_numbers(model):
    scan = simulate_scan(21, voxel_mm=0.1).scan
    plain = analysed(scan, model)
    lungs_mm = scan.grid.crop(plain.chest.lungs.box).corners_mm()
    part = scan.crop(scan.grid.box_around(lungs_mm, margin_mm=2))
    voxels = part.voxels.repeat(5, 0).repeat(5, 1).repeat(5, 2)
    grid = Grid.centred(voxels.shape, part.grid.centre_mm, part.grid.steps_mm / 5)
    fine = analysed(Volume(voxels, grid), model)
    assert abs(volume_change_percent(fine, plain)) < 2
    assert np.abs(fine.percents - plain.percents).max() < 2


def test_dense_lung_stays_in_the_mask_and_is_not_held(model):
    simulated = simulate_scan(22, 0.8, voxel_mm=0.125)
    result, truth = analysed(simulated.scan, model), measured(simulated.scan, true_chest(simulated))
    assert truth.percents[-1] > 30
    assert result.percents[-1] == pytest.approx(truth.percents[-1], abs=3)
    assert_sides_match(result, simulated, 0.92)
    assert not result.flags


def test_a_rolled_mouse_is_found_in_a_whole_body_scan(model):
    pose = draw_pose(np.random.default_rng(1), roll_degrees=125)
    simulated = scan_of([pose], size_mm=(36, 36, 100), centre_mm=(0, 0, -12))
    result = analysed(simulated.scan, model)
    assert_sides_match(result, simulated, 0.95)
    assert "way to the back" in result.chest.findings.notes[0]


def test_each_mouse_in_a_holder_gets_its_own_result_in_order(model):
    poses = [Pose(np.array([x_mm, 0, z_mm])) for x_mm, z_mm in ((13, -3), (-13, 3))]
    simulated = scan_of(poses, size_mm=(54, 28, 34), scanner=PLAIN._replace(bed_radius_mm=500.0))
    chests = segment(simulated.scan, MOUSE, model)
    assert [chest.findings.centre_mm[0] > 0 for chest in chests] == [False, True]
    first, second = (chest.lungs.on(simulated.scan.grid).voxels > 0 for chest in chests)
    assert not (first & second).any()
    assert dice(first | second, simulated.lungs.voxels > 0) > 0.95


def test_a_mirrored_scan_takes_its_sides_from_the_anatomy_and_is_held(model):
    simulated = scan_of([Pose(axes=np.diag([-1.0, 1, 1]))])
    result = analysed(simulated.scan, model)
    assert_sides_match(result, simulated, 0.95)
    assert "mirror image" in result.flags[0]


def test_a_mirrored_stack_of_pictures_takes_its_sides_from_the_anatomy_unheld(model):
    simulated = scan_of([Pose(axes=np.diag([-1.0, 1, 1]))])
    (chest,) = segment(simulated.scan, MOUSE, model, has_handedness=False)
    assert_sides_match(measured(simulated.scan, chest), simulated, 0.95)
    assert not chest.findings.flags


def test_a_chest_that_puzzles_the_locator_from_one_side_is_seen_from_others(model):
    simulated = ordinary_case(1129).simulated
    assert_sides_match(analysed(simulated.scan, model), simulated, 0.88)


def test_a_chest_that_fits_the_locator_badly_is_held_and_not_passed_over(model):
    assert "uncertain" in " ".join(analysed(hard_case(1019).simulated.scan, model).flags)


@pytest.mark.parametrize("sign", [1, -1])
def test_sides_that_scars_hide_from_the_locator_are_still_told(model, sign):
    simulated = ordinary_case(1094).simulated
    scan = Volume(simulated.scan.voxels[..., ::sign].copy(), simulated.scan.grid)
    (chest,) = segment(scan, MOUSE, model, has_handedness=False)
    left = chest.lungs.on(scan.grid).voxels[..., ::sign] == LEFT
    assert dice(left, simulated.lungs.voxels == LEFT) > 0.85
    assert not [flag for flag in chest.findings.flags if "which side" in flag]


def test_a_chest_without_lungs_holds_the_other_animal(model, monkeypatch):
    scan = scan_of([Pose()], size_mm=(60, 28, 28), centre_mm=(16, 0, 0)).scan

    def with_a_false_one(survey, locator):
        (chest,) = locate(survey, locator)
        centre_mm = np.array([34.0, 0, 0])
        places_mm = chest.places_mm - chest.centre_mm + centre_mm
        return [chest, replace(chest, centre_mm=centre_mm, places_mm=places_mm)]

    monkeypatch.setattr("inference.outline.locate", with_a_false_one)
    (chest,) = segment(scan, MOUSE, model)
    assert "every animal has a result" in chest.findings.flags[-1]


def test_a_larger_species_needs_only_a_profile(model):
    scan = scan_of([Pose()]).scan
    rat = load_profile(str(RAT_PROFILE))
    (small,), (large,) = (
        segment(Volume(scan.voxels, scan.grid.scaled(one.size)), one, model) for one in (MOUSE, rat)
    )
    assert dice(*(one.lungs.on(scan.grid).voxels == LEFT for one in (small, large))) > 0.995
    assert np.array(large.findings.centre_mm) / 2.2 == pytest.approx(
        small.findings.centre_mm, abs=0.05
    )
    for_rats = replace(model, card=model.card.model_copy(update={"profile": "rat"}))
    with pytest.raises(AnalysisError, match="trained for the rat profile"):
        segment(scan, MOUSE, for_rats)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [("size = 2.2", "size = 2,2", "line 6"), ("-860, -435", "-435, -860", "bounds_hu.*must rise")],
)
def test_a_faulty_profile_is_refused_with_its_cause(tmp_path, old, new, reason):
    (tmp_path / "rat.toml").write_text(RAT_PROFILE.read_text().replace(old, new))
    with pytest.raises(AnalysisError, match=reason):
        load_profile(str(tmp_path / "rat.toml"))


def test_a_contrast_agent_moves_the_anchor_to_muscle(model):
    calibration = analysed(
        scan_of([Pose()], contrast_hu=400).scan, model
    ).chest.findings.calibration
    assert calibration.method == "air-muscle"
    assert calibration.slope == pytest.approx(0.725, rel=0.025)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"centre_mm": (0, 0, 11)}, "cut off"),
        ({"scanner": PLAIN._replace(field_x_mm=5.5, field_y_mm=14.0)}, "cut off"),
        ({"motion_mm": 2.0}, "Heavy motion"),
        ({"scanner": PLAIN._replace(blur_mm=0.45)}, "so blurred"),
    ],
)
def test_a_faulty_scan_is_held_with_its_reason(model, fault, reason):
    assert reason in " ".join(analysed(scan_of([Pose()], **fault).scan, model).flags)


def test_a_method_that_the_scan_cannot_use_holds_it(model):
    profile = MOUSE.model_copy(update={"calibration": CalibrationRule(method="airway-heart")})
    (chest,) = segment(scan_of([Pose()], scanner=Scanner(0.22, 20.0)).scan, profile, model)
    assert "can't be calibrated by the airway-heart method" in " ".join(chest.findings.flags)


WATER_PHANTOM = PLAIN._replace(
    bed_y_mm=0.0, bed_radius_mm=0.01, bed_thickness_mm=11.0, bed_height_mm=50.0, bed_hu=0.0
)
NO_CHESTS = {
    "abdomen": lambda: scan_of([Pose()], centre_mm=(0, 0, -29)).scan,
    "head": lambda: scan_of([Pose()], centre_mm=(0, 0, 26)).scan,
    "water": lambda: scan_of([], scanner=WATER_PHANTOM).scan,
    "bed": lambda: scan_of([]).scan,
    "blank": lambda: Volume(
        np.zeros((90,) * 3, np.int16), Grid((90,) * 3, np.zeros(3), AXIAL_STEPS / 4)
    ),
}


@pytest.mark.parametrize("name", NO_CHESTS)
def test_a_scan_without_a_chest_fails_by_name(model, name):
    with pytest.raises(AnalysisError, match="No mouse chest"):
        segment(NO_CHESTS[name](), MOUSE, model)


@pytest.mark.parametrize(
    ("shape", "voxel_mm", "grey", "reason"),
    [
        ((50, 50, 50), 0.7, 0, "needs 0.02 to 0.35 mm"),
        ((50, 50, 50), 0.009, 0, "needs 0.02 to 0.35 mm"),
        ((3, 99, 99), 0.1, 0, "only 0.3 mm thick"),
        ((50, 50, 50), 0.1, np.nan, "not numbers"),
    ],
)
def test_an_unusable_volume_is_refused_with_its_cause(model, shape, voxel_mm, grey, reason):
    scan = Volume(
        np.full(shape, grey, np.float32), Grid(shape, np.zeros(3), AXIAL_STEPS * voxel_mm)
    )
    with pytest.raises(AnalysisError, match=reason):
        segment(scan, MOUSE, model)


class TestTheDevelopmentScan:
    @pytest.fixture(scope="class")
    @staticmethod
    def scan_and_mask(test_data):
        return real.read_scan_and_mask(test_data)

    @pytest.fixture(scope="class")
    @staticmethod
    def plain(scan_and_mask, model):
        return analysed(scan_and_mask[0], model)

    def test_it_matches_its_mask(self, scan_and_mask, plain):
        scan, mask = scan_and_mask
        assert dice(plain.labels > 0, mask) >= 0.93
        line = plain.chest.findings.calibration
        assert np.mean(scan.voxels[plain.labels > 0] * line.slope + line.intercept > 500) < 1e-4
        right_mm, left_mm = (scan.grid.places_mm(plain.labels == side) for side in (RIGHT, LEFT))
        assert left_mm[:, 0].mean() > right_mm[:, 0].mean() + 4
        assert 0.28 < plain.regions["left"].organ_mm3 / plain.regions["both"].organ_mm3 < 0.40
        assert -450 < plain.regions["both"].mean_hu < -300
        assert not plain.flags

    def test_how_it_is_stored_does_not_matter(self, scan_and_mask, plain, model):
        scan = scan_and_mask[0]
        margin = replace(scan.grid, shape=tuple(side + 40 for side in scan.grid.shape))
        embedded = Volume(np.pad(scan.voxels, 20, constant_values=8200), margin)
        scales = real.grey_scales(scan)[::2]
        turned = [real.rotations(one)[1 + 8 * n] for n, one in enumerate(scales)]
        for other in (*turned, embedded):
            result = analysed(other, model)
            assert abs(volume_change_percent(result, plain)) < 1
            assert abs(volume_change_percent(result, plain, "left")) < 2
            assert np.abs(result.percents - plain.percents).max() < 1
            assert not result.flags

    def test_air_that_was_clipped_away_holds_it(self, scan_and_mask, model):
        clipped = replace(scan_and_mask[0], voxels=scan_and_mask[0].voxels.clip(8900))
        assert "clipped air" in " ".join(analysed(clipped, model).flags)

    def test_a_view_that_ends_in_the_glow_around_it_is_held(self, scan_and_mask, plain, model):
        cramped = analysed(real.in_round_view(scan_and_mask[0], plain, 18), model)
        assert "only air in view" in " ".join(cramped.flags)

    def test_an_airless_base_is_outlined_or_held(self, scan_and_mask, plain, model):
        result = analysed(real.with_airless_base(scan_and_mask[0], plain, 0.3, True), model)
        is_whole = dice(result.labels > 0, plain.labels > 0) > 0.93
        assert is_whole or "taken for liver" in " ".join(result.flags)

    def test_painted_lesions_stay_in_the_mask(self, scan_and_mask, plain, model):
        scan, rng = scan_and_mask[0], np.random.default_rng(100)
        lesion = real.lesions(plain.labels > 0, scan.grid, rng)
        result = analysed(real.painted_scan(scan, lesion, plain, rng), model)
        assert (result.labels[lesion] > 0).mean() > 0.85
        assert not result.flags
