"""Whether bad results are held and good ones are not, on simulated scans."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks.cases import FIBROSIS, Case, hard_case, true_chest
from benchmarks.report import Result, analysed, measured, print_table
from inference.card import ModelFolder
from inference.results import AnalysisError
from inference.scoring import dice
from inference.volume import Array

BAD_BELOW, GOOD_FROM, GOOD_WITHIN_POINTS = 0.90, 0.95, 3
FAILED, BAD, BETWEEN = "Failed, with a reason", f"Dice under {BAD_BELOW:.2f}", "In between"
MOVED = f"Dice {GOOD_FROM} or more, but a compartment over {GOOD_WITHIN_POINTS} points off"
KINDS = [FAILED, BAD, BETWEEN, MOVED, *(f"Good, {severity}" for severity in FIBROSIS)]


@dataclass(frozen=True)
class Verdict:
    kind: str
    held: bool


def verdict(case: Case, result: Result, true_percents: Callable[[], Array]) -> Verdict:
    overlap, held = dice(result.labels > 0, case.simulated.lungs.voxels > 0), bool(result.flags)
    if overlap < GOOD_FROM:
        return Verdict(BAD if overlap < BAD_BELOW else BETWEEN, held)
    is_good = np.abs(result.percents - true_percents()).max() <= GOOD_WITHIN_POINTS
    return Verdict(f"Good, {case.severity}" if is_good else MOVED, held)


def hard_verdict(seed: int, model: ModelFolder) -> Verdict:
    """Compartments are compared with the true lungs' in a scan of that mouse without the fault."""

    def true_percents() -> Array:
        faultless = hard_case(seed, faulty=False).simulated
        return measured(faultless.scan, true_chest(faultless)).percents

    case = hard_case(seed)
    try:
        return verdict(case, analysed(case.simulated.scan, model), true_percents)
    except AnalysisError:
        return Verdict(FAILED, True)


def print_holds(hard: list[Verdict], ordinary: list[Verdict]) -> None:
    def cell(verdicts: list[Verdict], kind: str) -> str:
        held = [one.held for one in verdicts if one.kind == kind]
        return f"{sum(held)} of {len(held)}"

    rows = [[kind, cell(hard, kind), cell(ordinary, kind)] for kind in KINDS]
    print_table("How many results were held", ["Result", "Hard scans", "Ordinary scans"], rows)
