"""Accuracy on simulated mice that were not trained on, calibration and holds included."""

from itertools import pairwise

import numpy as np
from scipy import stats

from benchmarks.cases import COARSEST, FIBROSIS, SCANNERS, Case, ordinary_case, true_chest
from benchmarks.holds import hard_verdict, print_holds, verdict
from benchmarks.report import (
    Result,
    analysed,
    measured,
    options,
    print_table,
    volume_change_percent,
)
from inference.card import ModelFolder
from inference.labels import AIR_HU, HEART_HU, MUSCLE_HU
from inference.results import COMPARTMENTS, LEFT, RIGHT
from inference.scoring import dice


def drug_measures(result: Result) -> list[float]:
    both = result.regions["both"]
    shares = (both.compartments[name].percent for name in ("poorly", "non"))
    return [both.volume_mm3, *shares, both.mean_hu]


def score(case: Case, model: ModelFolder) -> dict:
    scan = case.simulated.scan
    result, truth = analysed(scan, model), measured(scan, true_chest(case.simulated))
    calibration, mean_hu = result.chest.findings.calibration, result.regions["both"].mean_hu
    anchors, mean_grey = calibration.anchors, (mean_hu - calibration.intercept) / calibration.slope

    def mean_hu_by(air: str, tissue: str, tissue_hu: float) -> float:
        share = (mean_grey - anchors[air]) / (anchors[tissue] - anchors[air])
        return AIR_HU + share * (tissue_hu - AIR_HU)

    by_air_heart = mean_hu_by("air", "heart", HEART_HU)
    return {
        "severity": case.severity,
        "scanner": case.scanner,
        "right": dice(result.labels == RIGHT, truth.labels == RIGHT),
        "left": dice(result.labels == LEFT, truth.labels == LEFT),
        "volume": volume_change_percent(result, truth),
        "points": result.percents - truth.percents,
        "hu": mean_hu - truth.regions["both"].mean_hu,
        "held": bool(result.flags),
        "verdict": verdict(case, result, lambda: truth.percents),
        "uncertain": result.chest.findings.uncertain_percent,
        "found": drug_measures(result),
        "true": drug_measures(truth),
        "airway-heart": mean_hu - by_air_heart if calibration.method == "airway-heart" else None,
        "air-muscle": mean_hu_by("air", "muscle", MUSCLE_HU) - by_air_heart
        if "muscle" in anchors
        else None,
    }


def print_effects(scores: list[dict]) -> None:
    """An error that grows with the disease shrinks or swells a drug's effect."""
    healthy, severe = (
        np.array([[score["true"], score["found"]] for score in scores if score["severity"] == name])
        for name in ("healthy", "severe")
    )
    true, found = severe.mean(axis=0) - healthy.mean(axis=0)
    spread = np.hypot(*(stats.sem(group[:, 1] - group[:, 0]) for group in (healthy, severe)))
    names = ["Volume, mm³", "Poorly aerated, points", "Non-aerated, points", "Mean HU"]
    print_table(
        "Severe minus healthy",
        ["Measure", "True", "Found", "Error ± its standard error"],
        [
            [name, f"{true[n]:.1f}", f"{found[n]:.1f}", f"{error:+.1f} ± {spread[n]:.1f}"]
            for n, (name, error) in enumerate(zip(names, found - true, strict=True))
        ],
    )


def print_scores(scores: list[dict], coarsest: list[dict]) -> None:
    def row(name: str, group: list[dict]) -> list[object]:
        column = {key: np.array([score[key] for score in group]) for key in group[0]}
        errors = [column["volume"], *column["points"].T, column["hu"]]
        return [
            name,
            len(group),
            *(f"{column[side].mean():.3f}" for side in ("right", "left")),
            *(f"{np.abs(error).mean():.2f} ({error.mean():+.2f})" for error in errors),
            column["held"].sum(),
        ]

    groups = {"all": scores} | {
        name: [score for score in scores if name in (score["severity"], score["scanner"])]
        for name in (*FIBROSIS, *SCANNERS)
    }
    groups |= dict.fromkeys(COARSEST, coarsest)
    print_table(
        "Mean absolute error (mean signed error); compartments in percentage points",
        ["Mice", "n", "Dice right", "Dice left", "Volume, %", *COMPARTMENTS, "Mean HU", "Held"],
        [row(name, group) for name, group in groups.items() if group],
    )
    gaps = {
        method: np.abs([score[method] for score in scores if score[method] is not None])
        for method in ("airway-heart", "air-muscle")
    }
    print_table(
        "The lung's mean HU by other methods, against air-heart",
        ["Method", "n", "Mean difference", "Largest"],
        [
            [name, len(hu), f"{hu.mean():.1f}", f"{hu.max():.1f}"]
            for name, hu in gaps.items()
            if len(hu)
        ],
    )


def print_unheld(scores: list[dict]) -> None:
    """What a result's own `uncertain_percent` says of its error."""
    rows, unheld = [], [score for score in scores if not score["held"]]
    for low, high in pairwise((0, 10, 15, 20)):
        if group := [score for score in unheld if low <= score["uncertain"] < high]:
            errors = np.array([[abs(one["volume"]), abs(one["points"]).max()] for one in group])
            cells = (f"{error.mean():.1f} ({error.max():.1f})" for error in errors.T)
            rows.append([f"{low} to {high}", len(group), *cells])
    header = ["`uncertain_percent`", "n", "Volume, %", "Worst compartment, points"]
    print_table("Mean (largest) error of the results that were not held", header, rows)


if __name__ == "__main__":
    given = options(__doc__, mice=120, coarsest=30, hard=90, first_seed=3000)
    seeds = range(given.first_seed, given.first_seed + given.mice)
    scores = [score(ordinary_case(seed), given.model) for seed in seeds]
    coarsest = [score(ordinary_case(n, COARSEST), given.model) for n in seeds[: given.coarsest]]
    print_scores(scores, coarsest)
    print_effects(scores)
    print_unheld(scores)
    hard = [hard_verdict(given.first_seed + n, given.model) for n in range(given.hard)]
    print_holds(hard, [score["verdict"] for score in scores])
