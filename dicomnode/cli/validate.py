"""`lungnode evaluate` and `lungnode train`: a model against a lab's own labelled scans."""

import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from dicomnode.cli.common import HomeOption, home_path, opened_home, plain_failures, printable
from dicomnode.cli.voxel_size import VoxelOption, parse_voxel_mm
from dicomnode.errors import NodeError
from inference.card import SHIPPED_MODELS, ModelFolder, open_model
from inference.profile import Profile, load_profile
from inference.results import LOBES

if TYPE_CHECKING:
    from dicomnode.validation.evaluation import Evaluation

_CASES = typer.Argument(exists=True, dir_okay=False, help="A table of image, labels and subject.")
ProfileOption = Annotated[str, typer.Option(help="The species' settings: a name or a .toml file.")]
ModelOption = Annotated[
    Path | None, typer.Option(help="A model folder, instead of the profile's own.")
]

_HEADLINES = {
    "dice_right": "Dice, right lung",
    "dice_left": "Dice, left lung",
    "dice_both": "Dice, both lungs",
    "dice_lobes": "Dice, mean of the lobes",
    **{f"dice_{name}": f"Dice, {name.replace('_', ' ')} lobe" for name in LOBES},
    "mean_distance_mm_lobes": "Surface distance of the lobes, mm",
    "volume_error_percent_both": "Volume error, %",
    "poorly_error_points_both": "Hypo- or non-aerated error, points",
    "laa950_error_points_both": "Emphysema error, points",
}


def evaluate(
    cases: Annotated[Path, _CASES],
    out: Annotated[Path, typer.Option(file_okay=False, help="Gets metrics.csv and report.html.")],
    profile: ProfileOption = "mouse",
    model: ModelOption = None,
    masks: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Score this column's masks, not a model.")
    ] = None,
    earlier: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="A table of earlier numbers.")
    ] = None,
    views: Annotated[
        bool, typer.Option(help="Also score each view alone, which is slower.")
    ] = True,
    voxel_mm: VoxelOption = None,
) -> None:
    """Score a model, or given masks, against your own labels."""
    from dicomnode.validation.cases import read_cases
    from dicomnode.validation.earlier import read_earlier
    from dicomnode.validation.evaluation import evaluate_cases, write_evaluation

    with plain_failures():
        settings, networks = _tools(profile, model)
        listed = read_cases(cases, masks, parse_voxel_mm(voxel_mm), is_human=settings.is_human)
        numbers = read_earlier(earlier, listed) if earlier else None
        out.mkdir(parents=True, exist_ok=True)
        evaluation = evaluate_cases(listed, settings, networks, _say, views)
        write_evaluation(evaluation, out, numbers)
        _print_means({"Mean": evaluation})
        typer.echo(f"Wrote {out / 'metrics.csv'} and {out / 'report.html'}")
        if unread := sum(score.status == "unreadable" for score in evaluation.scores):
            raise NodeError(
                f"{unread} of {len(listed)} cases could not be read, and are not scored."
            )


def train(
    context: typer.Context,
    out: Annotated[Path, typer.Option(file_okay=False, help="Becomes the new model's folder.")],
    cases: Annotated[Path | None, _CASES] = None,
    corrections: Annotated[
        bool, typer.Option("--corrections", help="Take the node's accepted corrections as cases.")
    ] = False,
    home: HomeOption = None,
    profile: ProfileOption = "mouse",
    model: ModelOption = None,
    recipe: Annotated[
        Literal["fine-tune", "paper", "paper-3d"],
        typer.Option(
            help="Improve the model, or build the paper's; for people, also its 3D lungs."
        ),
    ] = "fine-tune",
    minutes: Annotated[
        float,
        typer.Option(
            min=0.01, help="How long to fine-tune; in the human paper's recipe, for each fold."
        ),
    ] = 12,
    steps: Annotated[
        int | None, typer.Option(min=1, help="Instead of --minutes, for a repeatable run.")
    ] = None,
    held_out: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=0.9,
            help="The share of animals kept to test on.",
            show_default="0.2, or the paper's 0.05",
        ),
    ] = None,
    simulated: Annotated[
        float, typer.Option(min=0, max=0.9, help="The share of examples that are simulated.")
    ] = 0.3,
    width: Annotated[int, typer.Option(min=1, max=64, help="Of the paper's networks.")] = 64,
    most_epochs: Annotated[
        int, typer.Option(min=1, help="For each of the mouse paper's folds.")
    ] = 500,
    folds: Annotated[bool, typer.Option(help="A paper's five folds take most of its time.")] = True,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1)] = 0,
    voxel_mm: VoxelOption = None,
) -> None:
    """Train a model on your own labelled scans. Run it again to go on after a stop."""
    from dicomnode.corrections.cases import corrected_cases
    from dicomnode.validation.cases import read_cases, with_corrections
    from inference.training.plan import Plan

    with plain_failures():
        settings, start = _tools(profile, model)
        if not (cases or corrections):
            raise NodeError("Give a table of cases, --corrections, or both.")
        size_mm = parse_voxel_mm(voxel_mm)
        listed = read_cases(cases, voxel_mm=size_mm, is_human=settings.is_human) if cases else []
        if corrections:
            with opened_home(home_path(context, home)) as opened:
                listed = with_corrections(listed, corrected_cases(opened), settings)
        from dicomnode.validation.recipes import Options
        from dicomnode.validation.training import TrainingRun

        usual_share = 0.2 if recipe == "fine-tune" else 0.05
        workers = min(max((os.cpu_count() or 1) // 3, 1), 8)
        options = Options(
            recipe=recipe,
            name=out.resolve().name,
            held_out_share=usual_share if held_out is None else held_out,
            simulated_share=simulated,
            plan=Plan(minutes=minutes, steps=steps, workers=workers, seed=seed),
            width=width,
            most_epochs=most_epochs,
            folds=folds,
        )
        old, new = TrainingRun(listed, settings, start, options, out, _say).run()
    _print_means({"Old model": old, "New model": new})
    if (new.mean("dice_both") or 0) <= (old.mean("dice_both") or 0):
        typer.echo("The new model is no better than the old one on the held-out scans.")
    typer.echo(f"The model is in {out}, with a report in {out / 'held-out' / 'new'}.")


def _tools(profile: str, model: Path | None) -> tuple[Profile, ModelFolder]:
    from inference.pipeline import check_model

    # pydicom warns of each invalid value in each slice.
    warnings.filterwarnings("ignore", module="pydicom")
    settings = load_profile(profile)
    networks = open_model(model or SHIPPED_MODELS / settings.model)
    check_model(networks, settings)
    return settings, networks


def _say(line: str) -> None:
    typer.echo(printable(line), err=True)


def _print_means(evaluations: dict[str, "Evaluation"]) -> None:
    from rich.console import Console
    from rich.table import Table

    table = Table("", *evaluations, box=None)
    for metric, title in _HEADLINES.items():
        if any(cells := [one.summary(metric) for one in evaluations.values()]):
            table.add_row(title, *cells)
    Console().print(table)
