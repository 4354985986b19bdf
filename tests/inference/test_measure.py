import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from inference.chest import Chest, Findings
from inference.measure import measure
from inference.median import filtered_hu
from inference.profile import load_profile
from inference.results import COMPARTMENTS, PERCENTILES, AnalysisError, Calibration
from inference.volume import AXIAL_STEPS, Grid, Mask, Volume

MOUSE = load_profile("mouse")
ALREADY_HU = Calibration(method="phantom", slope=1, intercept=0)
quick = settings(max_examples=25, deadline=None, derandomize=True)


def volume(voxels, voxel_mm=0.05):
    return Volume(voxels, Grid(voxels.shape, np.zeros(3), AXIAL_STEPS * voxel_mm))


def chest(labels, start=(0, 0, 0), calibration=ALREADY_HU):
    findings = Findings(
        centre_mm=(0, 0, 0), axes=np.eye(3).tolist(), calibration=calibration, uncertain_percent=0
    )
    return Chest(Mask(labels.astype(np.uint8), start), findings)


def everything(voxels):
    return tuple(slice(0, size) for size in voxels.shape)


@pytest.mark.parametrize("dtype", [np.int16, np.float32])
@pytest.mark.parametrize("voxel_mm", [0.02, 0.05, 0.10532, 0.25])
@pytest.mark.parametrize(
    ("hu", "compartment"),
    [
        (-1041, None), (-1040, "hyper"), (-861, "hyper"), (-860, "normo"), (-436, "normo"),
        (-435, "hypo"), (-122, "hypo"), (-121, "non"), (121, "non"), (122, None),
    ],
)  # fmt: skip
def test_each_bound_belongs_to_one_compartment(hu, compartment, voxel_mm, dtype):
    scan = volume(np.full((8, 8, 8), hu, dtype), voxel_mm)
    both = measure(scan, chest(np.ones((4, 4, 4)), (2, 2, 2)), MOUSE).regions["both"]
    assert both.organ_mm3 == pytest.approx(64 * voxel_mm**3)
    for name in COMPARTMENTS:
        assert both.compartments[name].volume_mm3 == (both.organ_mm3 if name == compartment else 0)
    assert both.mean_hu == (hu if compartment else None)
    assert both.dropped_percent == (0 if compartment else 100)


def test_a_layered_phantom_in_raw_grey_gives_its_known_answers():
    layers_hu = np.repeat([-950, -600, -300, 0, 500], [10, 40, 20, 20, 10])
    grey = np.broadcast_to((layers_hu[:, None, None] + 1500) * 2, (100, 10, 30)).astype(np.uint16)
    labels = np.ones(grey.shape)
    labels[:, :, 20:] = 2
    line = Calibration(method="phantom", slope=0.5, intercept=-1500)
    result = measure(volume(grey, 0.1), chest(labels, calibration=line), MOUSE)

    for name, organ_mm3 in {"right": 20, "left": 10, "both": 30}.items():
        region = result.regions[name]
        assert region.organ_mm3 == pytest.approx(organ_mm3)
        assert region.volume_mm3 == pytest.approx(0.9 * organ_mm3)
        assert region.mean_hu == pytest.approx((-9500 - 24000 - 6000) / 90)
        percents = {key: part.percent for key, part in region.compartments.items()}
        layers = {"hyper": 10, "normo": 40, "hypo": 20, "non": 20, "poorly": 40}
        assert percents == pytest.approx({key: count / 0.9 for key, count in layers.items()})
        assert region.air_mm3 == pytest.approx(organ_mm3 * (0.095 + 0.24 + 0.06))
        assert region.tissue_mm3 == pytest.approx(organ_mm3 * (0.005 + 0.16 + 0.14 + 0.2))
        assert region.gas_ml_per_g == pytest.approx(1000 / (region.mean_hu + 1000) - 1 / 1.065)
    assert result.compartments.labels[[0, 10, 50, 70, 90], 0, 0].tolist() == [1, 2, 3, 4, 0]


@quick
@given(st.integers(0, 99), st.floats(0.02, 0.25))
def test_compartments_and_sides_add_up(seed, voxel_mm):
    rng = np.random.default_rng(seed)
    scan = volume(rng.integers(-1300, 400, (9, 10, 11)).astype(np.int16), voxel_mm)
    regions = measure(scan, chest(rng.integers(0, 3, (9, 10, 11))), MOUSE).regions
    for region in regions.values():
        parts_mm3 = [region.compartments[name].volume_mm3 for name in COMPARTMENTS]
        assert sum(parts_mm3) == pytest.approx(region.volume_mm3)
    assert regions["right"].volume_mm3 + regions["left"].volume_mm3 == pytest.approx(
        regions["both"].volume_mm3
    )


@quick
@given(st.integers(0, 99), st.integers(1, 12))
def test_percentiles_and_the_histogram_are_those_of_the_kept_voxels(seed, size):
    rng = np.random.default_rng(seed)
    hu = rng.normal(-450, 350, (size, 5, 6)).astype(np.float32)
    sides = rng.integers(1, 3, hu.shape)
    unfiltered = MOUSE.model_copy(update={"median_mm": 0.01})
    regions = measure(volume(hu), chest(sides), unfiltered).regions
    hu = filtered_hu(volume(hu), everything(hu), ALREADY_HU, unfiltered.median_mm).voxels
    for name, inside in {"right": sides == 1, "left": sides == 2, "both": sides > 0}.items():
        kept, region = hu[inside & (hu >= -1040) & (hu <= 121)], regions[name]
        expected = np.percentile(kept, PERCENTILES, method="inverted_cdf")
        assert list(region.percentiles_hu.values()) == pytest.approx(expected, abs=1 / 16)
        assert (
            list(region.histogram.voxels) == np.histogram(kept, range(-1040, 131, 10))[0].tolist()
        )
        assert region.air_mm3 + region.tissue_mm3 == pytest.approx(region.volume_mm3)


@pytest.mark.parametrize(("hu", "air_share"), [(-1040, 1), (-1000, 1), (60, 0)])
def test_air_stays_between_none_and_all(hu, air_share):
    scan = volume(np.full((4, 4, 4), hu, np.int16))
    both = measure(scan, chest(np.ones((4, 4, 4))), MOUSE).regions["both"]
    assert both.air_mm3 == pytest.approx(air_share * both.volume_mm3)
    assert (both.gas_ml_per_g is None) == (hu <= -1000)


@quick
@given(st.integers(0, 99), st.tuples(*[st.integers(1, 40)] * 3))
def test_at_50_microns_the_filter_is_the_papers_median(seed, shape):
    rng = np.random.default_rng(seed)
    voxels = rng.integers(-1200, 1400, shape).astype(np.int16)
    starts = rng.integers(shape)
    box = tuple(slice(a, rng.integers(a, n) + 1) for a, n in zip(starts, shape, strict=True))
    expected = ndimage.median_filter(voxels, 5, mode="nearest")[box]
    wanted = rng.random(expected.shape) < 0.3
    assert np.array_equal(filtered_hu(volume(voxels), box, ALREADY_HU, 0.25).voxels, expected)
    only_wanted = filtered_hu(volume(voxels), box, ALREADY_HU, 0.25, wanted).voxels
    assert np.array_equal(only_wanted[wanted], expected[wanted])


@pytest.mark.parametrize("voxel_mm", [0.02, 0.025, 0.04, 0.05, 0.08])
def test_the_filter_keeps_its_width_in_mm(voxel_mm):
    def survives(sheet_mm):
        voxels = np.full((60, 14, 14), -500, np.int16)
        voxels[30 : 30 + round(sheet_mm / voxel_mm)] = 0
        return (
            filtered_hu(volume(voxels, voxel_mm), everything(voxels), ALREADY_HU, 0.25).voxels.max()
            == 0
        )

    assert survives(0.17)
    assert not survives(0.08)


def test_implausible_numbers_hold_the_result():
    scan = volume(np.full((20, 20, 20), -500, np.int16), 0.25)
    scan.voxels[:5] = 900
    flags = " ".join(measure(scan, chest(np.full((20, 20, 20), 2)), MOUSE).flags)
    assert "125 mm³" in flags
    assert "left lung has 100 %" in flags
    assert "25 % of the lung lies outside the HU range" in flags


@pytest.mark.parametrize(
    ("percent_by_hu", "held"),
    [
        ({-980: 10, -800: 3, -450: 87}, True),
        ({-980: 70, -800: 5, -100: 25}, True),
        ({-980: 2, -450: 98}, False),
        ({-900: 12, -800: 50, -600: 38}, False),
        ({-900: 45, -800: 40, -600: 15}, False),
    ],
    ids=["pneumothorax", "collapse", "bronchi", "emphysema", "severe emphysema"],
)
def test_free_air_in_the_outline_is_held_and_airy_lung_is_not(percent_by_hu, held):
    layers_hu = np.repeat(list(percent_by_hu), list(percent_by_hu.values()))
    hu = np.broadcast_to(layers_hu[:, None, None], (100, 6, 6)).astype(np.int16)
    flags = measure(volume(hu, 0.25), chest(np.ones(hu.shape)), MOUSE).flags
    assert (f"{layers_hu.tolist().count(-980)} % of the outline holds" in " ".join(flags)) == held
    assert ("pneumothorax" in " ".join(flags)) == held


def test_an_empty_mask_is_a_failure_and_not_a_volume_of_zero():
    with pytest.raises(AnalysisError, match="empty"):
        measure(volume(np.zeros((4, 4, 4), np.int16)), chest(np.zeros((4, 4, 4))), MOUSE)


def test_a_saved_chest_comes_back_whole(tmp_path):
    saved = chest(np.arange(24).reshape(2, 3, 4) % 3, (5, 6, 7))
    saved.save(tmp_path / "chest.npz")
    loaded = Chest.load(tmp_path / "chest.npz")
    assert (loaded.findings, loaded.lungs.start) == (saved.findings, (5, 6, 7))
    assert np.array_equal(loaded.lungs.labels, saved.lungs.labels)
