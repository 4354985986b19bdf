"""Scores one case with the papers' measures."""

from dataclasses import dataclass, field, replace

import numpy as np

from dicomnode.formats.read_volume import Scan
from dicomnode.validation.cases import Case, fingerprint
from dicomnode.validation.overlays import disagreement_picture
from inference.calibrate import line_through
from inference.card import VIEWS, ModelFolder
from inference.chest import Chest, Findings
from inference.labelling import Labelling
from inference.measure import measure
from inference.pipeline import segment
from inference.profile import Profile
from inference.results import (
    COMPARTMENTS,
    LEFT,
    LOBES,
    RIGHT,
    SCANNER_HU,
    AnalysisError,
    Calibration,
    CalibrationMethod,
)
from inference.scoring import dice, surface_distances
from inference.volume import Array, Grid
from storage.results import flatten_region

REGIONS = {"right": (RIGHT,), "left": (LEFT,), "both": (RIGHT, LEFT)}
SHARES = (*COMPARTMENTS, "poorly")
MEANS_OVER_LOBES = ("dice", "mean_distance_mm", "hausdorff95_mm")
HUMAN_ERRORS = {
    "laa950_percent": "laa950_error_points",
    "perc15_hu": "perc15_hu_error",
    "haa_percent": "haa_error_points",
}
_PAPER_METHOD: CalibrationMethod = "airway-mean-heart"

Numbers = dict[str, dict[str, float | None]]
"""By region and measure."""


@dataclass(frozen=True)
class Score:
    case: Case
    status: str
    """As a result's, or "trained on"."""
    remarks: tuple[str, ...]
    metrics: dict[str, float]
    found: Numbers = field(default_factory=dict)
    labelled: Numbers = field(default_factory=dict)
    picture: bytes | None = None


def score_case(case: Case, profile: Profile, model: ModelFolder, each_view: bool) -> Score:
    """A scan that the model fails on has Dice 0, so that failing never flatters a model."""
    scan, truth = case.read()
    if case.mask is None and fingerprint(scan) in model.card.trained_scans:
        return Score(case, "trained on", ("The model learnt from this scan.",), {})
    grid, anchors = scan.volume.grid, truth.anchors(scan.volume)
    labelled_line = line_through(_PAPER_METHOD, anchors) if anchors else None
    chest, failure = None, None
    try:
        # A given mask needs the model only for its calibration, which people do without.
        if case.mask is None or not profile.is_human:
            chest = _chest_at(truth, scan, profile, model, each_view and case.mask is None)
    except AnalysisError as error:
        failure = str(error)
    if case.mask is not None:
        given = case.read_labelling(case.mask, grid)
        labels, lobes, sided = given.labels, given.lobes, truth.has_sides and given.has_sides
        chest = _given_chest(given, chest, SCANNER_HU if profile.is_human else labelled_line)
    else:
        labels = chest.lungs.on(grid).voxels if chest else np.zeros(grid.shape, np.uint8)
        # Where it failed, each lobe is as empty as the lungs.
        lobes = chest.lobes.on(grid).voxels if chest and chest.lobes else labels
        sided = truth.has_sides
    regions = list(REGIONS) if sided else ["both"]
    metrics: dict[str, float] = {}
    for region in regions:
        metrics |= _overlap(_within(labels, region), _within(truth.labels, region), grid, region)
    if lobes is not None and truth.lobes is not None:
        metrics |= _lobe_overlap(lobes, truth.lobes, grid)
        regions += LOBES
    if chest is None:
        return Score(case, "ok" if case.mask else "failed", (failure or "",), metrics)

    line = chest.findings.calibration
    # Under the paper's method the labels bring their own line, so that its error counts too.
    true_line = labelled_line if labelled_line and line.method == _PAPER_METHOD else line
    true_findings = chest.findings.model_copy(update={"calibration": true_line})
    true_chest = Chest(truth.mask, true_findings, truth.lobe_mask)
    measurement, true_measurement = (
        measure(scan.volume, one, profile) for one in (chest, true_chest)
    )
    found, labelled = (
        {name: flatten_region(one.regions[name].model_dump()) for name in regions}
        for one in (measurement, true_measurement)
    )
    metrics |= _densitometry(found, labelled)
    flags: tuple[str, ...] = ()
    if case.mask is None:
        flags = (*scan.flags, *chest.findings.flags, *measurement.flags)
        metrics |= _calibration(line, labelled_line)
        for view in VIEWS if each_view and not profile.is_human else ():
            metrics |= _view_dice(view, chest, truth, grid, regions)
    swapped = "dice_right" in metrics and _swapped_dice(labels, truth) > metrics["dice_right"]
    remarks = (*flags, *["Right and left are swapped between outline and labels."] * swapped)
    picture = disagreement_picture(scan.volume, chest, truth.mask)
    return Score(case, "review" if flags else "ok", remarks, metrics, found, labelled, picture)


def _swapped_dice(labels: Array, truth: Labelling) -> float:
    found, true = labels == LEFT, truth.labels == RIGHT
    return dice(found, true) if found.any() else 0


def _chest_at(
    truth: Labelling, scan: Scan, profile: Profile, model: ModelFolder, each_view: bool
) -> Chest:
    """Of several animals, return the labelled one."""
    chests = segment(scan.volume, profile, model, scan.has_handedness, each_view)
    return max(
        chests, key=lambda one: np.count_nonzero(truth.lungs[one.lungs.box] * one.lungs.labels)
    )


def _given_chest(given: Labelling, own: Chest | None, line: Calibration | None) -> Chest | None:
    """Return None if neither the model nor the labels give a calibration."""
    if own is not None:
        return replace(own, lungs=given.mask)
    if line is None:
        return None
    axes = np.eye(3).tolist()
    findings = Findings(centre_mm=(0, 0, 0), axes=axes, calibration=line, uncertain_percent=0)
    return Chest(given.mask, findings, given.lobe_mask)


def _within(labels: Array, region: str) -> Array:
    return np.asarray((labels >= REGIONS[region][0]) & (labels <= REGIONS[region][-1]))


def _overlap(found: Array, true: Array, grid: Grid, region: str) -> dict[str, float]:
    """Return nothing for a lung or lobe that both agree is not there."""
    if not (found.any() or true.any()):
        return {}
    metrics = {f"dice_{region}": dice(found, true)}
    if distances := surface_distances(found, true, grid):
        metrics |= {
            f"mean_distance_mm_{region}": distances.mean_mm,
            f"hausdorff95_mm_{region}": distances.percentile_95_mm,
            f"hausdorff_mm_{region}": distances.largest_mm,
            f"organ_error_percent_{region}": _error_percent(found.sum(), true.sum()),
        }
    return metrics


def _lobe_overlap(lobes: Array, true_lobes: Array, grid: Grid) -> dict[str, float]:
    """Return each lobe's, and the means over them as those of the region "lobes"."""
    metrics: dict[str, float] = {}
    for label, name in enumerate(LOBES, 1):
        metrics |= _overlap(lobes == label, true_lobes == label, grid, name)
    for metric in MEANS_OVER_LOBES:
        if values := [metrics[key] for name in LOBES if (key := f"{metric}_{name}") in metrics]:
            metrics[f"{metric}_lobes"] = float(np.mean(values))
    return metrics


def _densitometry(found: Numbers, labelled: Numbers) -> dict[str, float]:
    names = {"mean_hu": "mean_hu_error", **HUMAN_ERRORS} | {
        f"{one}_percent": f"{one}_error_points" for one in SHARES
    }
    metrics = {}
    for region, numbers in found.items():
        if true_mm3 := labelled[region]["volume_mm3"]:
            metrics[f"volume_error_percent_{region}"] = _error_percent(
                numbers["volume_mm3"] or 0, true_mm3
            )
        for name, metric in names.items():
            value, true = numbers.get(name), labelled[region].get(name)
            if value is not None and true is not None:
                metrics[f"{metric}_{region}"] = value - true
    return metrics


def _calibration(line: Calibration, labelled: Calibration | None) -> dict[str, float]:
    """Compare the paper's line through the anchors that were found with that through the labels."""
    if labelled is None or not labelled.anchors.keys() <= line.anchors.keys():
        return {}
    own = line_through(_PAPER_METHOD, line.anchors)
    return {
        "slope_error_percent": _error_percent(own.slope, labelled.slope),
        "intercept_error_hu": own.intercept - labelled.intercept,
    } | {
        f"{name}_error_hu": (own.anchors[name] - grey) * labelled.slope
        for name, grey in labelled.anchors.items()
    }


def _view_dice(
    view: str, chest: Chest, truth: Labelling, grid: Grid, regions: list[str]
) -> dict[str, float]:
    mask = chest.lungs_by_view.get(view)
    labels = mask.on(grid).voxels if mask else np.zeros_like(truth.labels)
    return {
        f"{view}_dice_{region}": dice(_within(labels, region), _within(truth.labels, region))
        for region in regions
    }


def _error_percent(value: float, true: float) -> float:
    return float(100 * (value / true - 1))
