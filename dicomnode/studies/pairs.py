"""Lung function from the two phases of one scan. The view `current_results` pairs them alike."""

from collections.abc import Mapping, Sequence
from typing import Any

from dicomnode.report import LungFunction, Report
from storage.rulers import Ruler

ALIKE_SHARE = 0.02
"""Of the air at expiration. A breath moves several times as much, in stiff lungs too."""

DOUBTS = {
    "swapped": "The phases look swapped: inspiration holds less air than expiration. "
    "Check the gating and assign each its true phase.",
    "alike": f"The two phases look alike: their air differs by under {ALIKE_SHARE:.0%}. "
    "Check the gating, and that one scan was not sent as both.",
}

Regions = Mapping[str, Mapping[str, Any]]


def ruler_of(report: Report) -> Ruler | None:
    """Return what a result was measured with, or None if it has no numbers."""
    if not (report.regions and report.model and report.profile and report.calibration):
        return None
    profile = report.profile.model_dump(mode="json", exclude={"calibration"})
    return Ruler(report.model.sha256, profile, report.calibration.method, report.lungnode_version)


def function_numbers(by_phase: Mapping[Any, Regions]) -> dict[str, dict[str, Any]] | None:
    """Return a report's `function` from both phases' `regions`, unless they lack air volumes."""

    def gain(region: str, name: str) -> float | None:
        low, high = (by_phase[phase][region].get(name) for phase in ("expiration", "inspiration"))
        return None if low is None or high is None else float(high - low)

    if gain("both", "air_mm3") is None:
        return None
    return {
        name: {
            "frc_mm3": region["air_mm3"],
            "tidal_mm3": gain(name, "air_mm3"),
            "gas_change_ml_per_g": gain(name, "gas_ml_per_g"),
        }
        for name, region in by_phase["expiration"].items()
    }


def paired(report: Report, others: Sequence[Report]) -> Report:
    """Add lung function, and any doubt of it, if `others` has this scan's one other phase."""
    function = function_of(report, others)
    if function is None:
        return report
    both, flags = function["both"], []
    if abs(both.tidal_mm3) <= ALIKE_SHARE * both.frc_mm3:
        flags.append(DOUBTS["alike"])
    elif both.tidal_mm3 < 0:
        flags.append(DOUBTS["swapped"])
    return report.model_copy(update={"function": function}).flagged(flags)


def function_of(report: Report, others: Sequence[Report]) -> dict[str, LungFunction] | None:
    # A person's two breath-holds are no tidal breath.
    if report.is_human or None in (report.mouse_id, report.timepoint, report.phase):
        return None
    visit = [one for one in others if _visit(one) == _visit(report) and one.regions and one.phase]
    if len(visit) != 1 or (other := visit[0]).phase == report.phase:
        return None
    if other.scan_date != report.scan_date or ruler_of(other) != ruler_of(report):
        return None
    numbers = function_numbers(
        {one.phase: one.model_dump(include={"regions"})["regions"] for one in (report, other)}
    )
    return {name: LungFunction(**values) for name, values in numbers.items()} if numbers else None


def _visit(report: Report) -> tuple[str | None, str | None, int | None]:
    return report.experiment, report.mouse_id, report.timepoint
