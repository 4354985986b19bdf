"""What is padding, which grey is flesh, and how the chest's surroundings mend that guess."""

from dataclasses import replace

import numpy as np
import pytest

from inference.card import SHIPPED_MODELS, open_model
from inference.locate import locate
from inference.networks.runner import load_networks
from inference.pipeline import segment
from inference.profile import load_profile
from inference.simulation.disease import Condition
from inference.simulation.mouse import draw_mouse
from inference.simulation.scanner import Scanner
from inference.simulation.scans import GreyScale, Pose, scan_animals
from inference.survey import survey_scan
from inference.volume import AXIAL_STEPS, Grid, Volume

AS_HU = GreyScale(1, 0)
DENSE_BED = {"bed_hu": 380.0, "bed_thickness_mm": 4.0}


def scan_of(bed=(), contrast_hu=0.0, **densities):
    mouse = draw_mouse(21, Condition(fibrosis=0.4, contrast_hu=contrast_hu))
    mouse = mouse._replace(densities=mouse.densities._replace(**densities))
    scanner = Scanner(blur_mm=0.1, noise_hu=25.0, **dict(bed))
    grid = Grid.centred((140,) * 3, (0, 0, 0), AXIAL_STEPS * 0.2)
    return scan_animals([(mouse, Pose())], scanner, grid, AS_HU, np.random.default_rng(0)).scan


@pytest.fixture(scope="module")
def model():
    return open_model(SHIPPED_MODELS / "mouse")


@pytest.mark.parametrize(
    "misleading", [{"bed": DENSE_BED}, {"contrast_hu": 450.0, "liver_hu": 350.0}], ids=str
)
def test_a_brighter_bed_or_liver_is_not_taken_for_flesh(model, misleading):
    survey = survey_scan(scan_of(**misleading))
    (located,) = locate(survey, load_networks(model)["locator"])
    assert survey.guesses[0].tissue > 250
    assert located.guess.tissue == pytest.approx(50, abs=30)


def test_a_guess_is_mended_from_either_side_and_a_good_one_is_kept(model):
    survey = survey_scan(scan_of())
    (located,) = locate(survey, load_networks(model)["locator"])
    assert located.guess == survey.guesses[0]
    for wrong_hu in (-120, 200, 900):
        mended = survey.mended(located.guess._replace(tissue=wrong_hu), located.places_mm)
        assert mended == pytest.approx((located.guess.air, 50), abs=30)


def test_the_lungs_are_not_taken_for_air_where_none_is_in_view(model):
    mouse = draw_mouse(1002, Condition())
    obese = mouse._replace(build=mouse.build._replace(fat_mm=3.5))
    scanner = Scanner(0.05, 50.0, field_x_mm=9.3, field_y_mm=8.3, bed_height_mm=-1e3)
    grid = Grid.centred((260, 270, 270), (0, 0, 0), AXIAL_STEPS * 0.07)
    greys, rng = GreyScale(1, 0, -3000), np.random.default_rng(0)
    scan = scan_animals([(obese, Pose())], scanner, grid, greys, rng).scan
    assert survey_scan(scan).guesses[0].air > -700
    (chest,) = segment(scan, load_profile("mouse"), model)
    line = chest.findings.calibration
    assert (line.method, chest.findings.flags) == ("airway-heart", ())
    assert (line.slope, line.intercept) == (pytest.approx(1, abs=0.02), pytest.approx(0, abs=10))


@pytest.mark.parametrize("padding", [-1500, -32768])
@pytest.mark.parametrize(
    "widths", [1, 2, ((1, 1), (0, 0), (0, 0))], ids=["frame", "wider frame", "blank slices"]
)
def test_thin_padding_is_not_taken_for_air(padding, widths):
    scan = scan_of()
    voxels = np.pad(scan.voxels, widths, constant_values=padding)
    survey = survey_scan(Volume(voxels, replace(scan.grid, shape=voxels.shape)))
    assert survey.guesses[0] == pytest.approx((-1000, 50), abs=30)


def test_the_beds_density_changes_neither_outline_nor_anchors(model):
    plain, on_dense_bed = (
        segment(scan_of(bed), load_profile("mouse"), model)[0] for bed in ((), DENSE_BED)
    )
    voxels = [np.count_nonzero(chest.lungs.labels) for chest in (plain, on_dense_bed)]
    assert voxels[1] == pytest.approx(voxels[0], rel=0.005)
    for name in ("heart", "muscle"):
        anchors = [chest.findings.calibration.anchors[name] for chest in (plain, on_dense_bed)]
        assert anchors[1] == pytest.approx(anchors[0], abs=2)


@pytest.mark.parametrize("padding", [-3000, 0, 4095])
@pytest.mark.parametrize("even", [50, 300], ids=["flesh in 8 bits", "saturated bone"])
def test_what_is_constant_within_the_picture_is_not_padding(padding, even):
    grid = Grid.centred((40, 80, 80), (0, 0, 0), AXIAL_STEPS * 0.2)
    _, y, x = np.indices(grid.shape) - 39.5
    picture = np.random.default_rng(0).normal(np.where(abs(y) < 20, 50, -1000), 20)
    picture[(abs(y) < 8) & (x > 0)] = even
    voxels = np.where(np.hypot(x, y) < 39, picture, padding).astype(np.int16)
    seen = survey_scan(Volume(voxels, grid)).fine.seen
    assert seen[np.hypot(x, y) < 35].all()
    assert not seen[np.hypot(x, y) > 41].any()
