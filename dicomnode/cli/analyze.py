"""`lungnode analyze`: from files to results, with no node or database."""

import logging
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

import typer
from pydantic import ValidationError
from rich import box
from rich.console import Console
from rich.table import Column, Table

from dicomnode.loading import warm_up
from dicomnode.report import Report
from inference.card import SHIPPED_MODELS, ModelFolder, open_model
from inference.profile import CalibrationRule, Profile, load_profile
from inference.results import AnalysisError, CalibrationMethod

if TYPE_CHECKING:
    from dicomnode.formats.find_series import Series

logger = logging.getLogger(__name__)

_METHODS = ("auto", *get_args(CalibrationMethod))
_STATUS_STYLES = {"ok": "green", "review": "yellow", "failed": "red"}


def analyze(
    path: Annotated[Path, typer.Argument(exists=True, help="A DICOM file, or a folder to search.")],
    out: Annotated[
        Path, typer.Option(file_okay=False, help="Gets a sub-folder per animal and series.")
    ],
    profile: Annotated[str, typer.Option(help="The species' settings.")] = "mouse",
    model: Annotated[
        Path | None, typer.Option(help="A model folder, instead of the profile's own.")
    ] = None,
    calibration: Annotated[
        str | None, typer.Option(help=f"How grey becomes HU: {', '.join(_METHODS)}.")
    ] = None,
    slope: Annotated[float | None, typer.Option(help="With phantom: HU per grey value.")] = None,
    intercept: Annotated[float | None, typer.Option(help="With phantom: HU at grey 0.")] = None,
) -> None:
    """Segment and measure the scans in a file or folder."""
    from dicomnode.formats.find_series import find_series

    messages = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    # pydicom warns of each invalid value in each slice; what matters of that is in the result.
    warnings.filterwarnings("ignore", module="pydicom")
    results: list[tuple[Path, Report]] = []
    try:
        settings = _with_calibration(load_profile(profile), calibration, slope, intercept)
        networks = open_model(model or SHIPPED_MODELS / settings.model)
        found, remarks = find_series(path)
        out.mkdir(parents=True, exist_ok=True)
        for remark in remarks:
            messages.print(remark)
        warm_up(networks)
        for number, series in enumerate(found, 1):
            messages.print(f"Series {number} of {len(found)}: {series.paths[0].parent}")
            results += _analyze_one(series, settings, networks, out)
    except (AnalysisError, OSError) as error:
        messages.print(f"Error: {error}", style="red")
        raise typer.Exit(1) from error
    _print_results(results, out)
    if any(report.status == "failed" for _, report in results):
        raise typer.Exit(1)


def _with_calibration(
    profile: Profile, method: str | None, slope: float | None, intercept: float | None
) -> Profile:
    if (method, slope, intercept) == (None, None, None):
        return profile
    given = {"method": method or "phantom", "slope": slope, "intercept": intercept}
    try:
        rule = CalibrationRule.model_validate(given)
    except ValidationError as error:
        raise typer.BadParameter(
            f"--calibration is one of {', '.join(_METHODS)}. Only phantom takes a --slope above 0 "
            "and an --intercept, and it needs both."
        ) from error
    return profile.model_copy(update={"calibration": rule})


def _analyze_one(
    series: "Series", profile: Profile, model: ModelFolder, out: Path
) -> list[tuple[Path, Report]]:
    from dicomnode.analysis import analyze_series, failure_report
    from dicomnode.formats.result_folder import new_result_folder, write_report

    try:
        outcomes = analyze_series(
            series.paths, profile, model, out, flags=series.flags, label_files=True
        )
        return [(outcome.folder, outcome.report) for outcome in outcomes]
    except (AnalysisError, OSError) as error:
        reason = str(error)
    except Exception as error:  # One series must not cost the others their results.
        logger.exception("The analysis of %s broke off", series.paths[0].parent)
        reason = (
            f"The analysis broke off with {error!r}. Please report this as a fault in lungnode."
        )
    report = failure_report(series.header, reason, profile, model)
    write_report(report, folder := new_result_folder(out, report))
    return [(folder, report)]


def _print_results(results: list[tuple[Path, Report]], out: Path) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    headings = ("Volume\nmm³", "Mean\nHU", "Normo\n%", "Poorly\n%")
    table = Table(
        Column("Result", overflow="fold"),
        "Status",
        *(Column(heading, justify="right", no_wrap=True) for heading in headings),
        box=box.SIMPLE_HEAD,
    )
    for folder, report in results:
        cells = []
        if both := report.regions.get("both"):
            shares = (both.compartments[name].percent for name in ("normo", "poorly"))
            values = (both.volume_mm3, both.mean_hu, *shares)
            cells = ["" if value is None else f"{value:.1f}" for value in values]
        table.add_row(folder.name, report.status, *cells, style=_STATUS_STYLES[report.status])
    console.print(table)
    for folder, report in results:
        for flag in report.flags:
            console.print(
                f"{folder.name}: {flag}", style=_STATUS_STYLES[report.status], soft_wrap=True
            )
        for note in report.notes:
            console.print(f"{folder.name}: {note}", soft_wrap=True)
    console.print(f"The results are in {out}", soft_wrap=True)
