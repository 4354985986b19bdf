"""Whether bad results are held and good ones are not, on simulated scans."""

from dataclasses import dataclass

import numpy as np

from benchmarks.cases import FIBROSIS, hard_case, ordinary_case, true_chest
from benchmarks.report import analysed, measured, options, print_table
from inference.card import ModelFolder
from inference.results import AnalysisError
from inference.scoring import dice

BAD_BELOW, GOOD_FROM, GOOD_WITHIN_POINTS = 0.90, 0.95, 3
FAILED, BAD, BETWEEN = "Failed, with a reason", f"Dice under {BAD_BELOW:.2f}", "In between"
MOVED = f"Dice {GOOD_FROM} or more, but a compartment over {GOOD_WITHIN_POINTS} points off"
KINDS = [FAILED, BAD, BETWEEN, MOVED, *(f"Good, {severity}" for severity in FIBROSIS)]


@dataclass(frozen=True)
class Verdict:
    kind: str
    held: bool


def verdict(seed: int, is_hard: bool, model: ModelFolder) -> Verdict:
    """Compartments are compared with the true lungs' in a scan of that mouse without the fault."""
    case = hard_case(seed) if is_hard else ordinary_case(seed)
    try:
        result = analysed(case.simulated.scan, model)
    except AnalysisError:
        return Verdict(FAILED, True)
    overlap, held = dice(result.labels > 0, case.simulated.lungs.voxels > 0), bool(result.flags)
    if overlap < GOOD_FROM:
        return Verdict(BAD if overlap < BAD_BELOW else BETWEEN, held)
    faultless = (hard_case(seed, faulty=False) if is_hard else case).simulated
    truth = measured(faultless.scan, true_chest(faultless))
    is_good = np.abs(result.percents - truth.percents).max() <= GOOD_WITHIN_POINTS
    return Verdict(f"Good, {case.severity}" if is_good else MOVED, held)


def cell(verdicts: list[Verdict], kind: str) -> str:
    held = [one.held for one in verdicts if one.kind == kind]
    return f"{sum(held)} of {len(held)}"


if __name__ == "__main__":
    given = options(__doc__, hard=90, ordinary=120, first_seed=3000)
    columns = [
        [verdict(given.first_seed + n, is_hard, given.model) for n in range(count)]
        for is_hard, count in ((True, given.hard), (False, given.ordinary))
    ]
    rows = [[kind, *(cell(verdicts, kind) for verdicts in columns)] for kind in KINDS]
    print_table("How many results were held", ["Result", "Hard scans", "Ordinary scans"], rows)
