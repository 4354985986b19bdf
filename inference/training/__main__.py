"""Builds a shipped model from its simulator alone: `python -m inference.training --help`."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from inference.card import CARD_FILE, SHIPPED_MODELS, read_card, write_card
from inference.human.samples import DrawSubject, draw_simulated_subject
from inference.human.simulation.people import Library
from inference.training.plan import HUMAN_STAGES, STAGES, Plan, Progress
from inference.training.scenes import DrawScene, draw_simulated_scene

_SHARE_OF_TIME = {
    "locator": 0.15,
    "coarse": 0.6,
    "views": 0.25,
    "guide": 0.3,
    "lungs": 0.3,
    "lobes": 0.4,
}


def train(
    folder: Annotated[
        Path, typer.Argument(help="A new folder, or one with a model to go on from.")
    ],
    stages: Annotated[
        list[str] | None,
        typer.Argument(help=f"Of {', '.join(STAGES)}; for people, of {', '.join(HUMAN_STAGES)}."),
    ] = None,
    human_data: Annotated[
        Path | None,
        typer.Option(
            exists=True, file_okay=False, help="Train for people, on these shapes and CTs."
        ),
    ] = None,
    minutes: Annotated[float, typer.Option(min=0.1, help="For all stages together.")] = 60,
    batch_size: Annotated[int, typer.Option(min=1, help="In coarse volumes; 16 suits a GPU.")] = 2,
    uses: Annotated[int, typer.Option(min=1, help="Of each example; 20 suits a GPU.")] = 3,
    learning_rate: float = 0.001,
    workers: Annotated[int, typer.Option(min=1, help="Processes that simulate.")] = 1,
    seed: int = 0,
    window_voxels: Annotated[int | None, typer.Option(help="Smaller windows train faster.")] = None,
) -> None:
    """Train a model on simulated mice or people. Run it again to go on after a stop."""
    known = HUMAN_STAGES if human_data else STAGES
    if unknown := set(stages or ()) - set(known):
        raise typer.BadParameter(f"{unknown.pop()!r} is none of the stages {', '.join(known)}.")
    # The simulating processes import this module too, and must not load Keras.
    from inference.training.trainer import train_stage

    folder.mkdir(parents=True, exist_ok=True)
    shares = {stage: _SHARE_OF_TIME[stage] for stage in known if stage in (stages or known)}
    if any(Progress.load(folder, stage).share < 1 for stage in shares):
        shipped = SHIPPED_MODELS / ("human" if human_data else "mouse")
        card = read_card(folder if (folder / CARD_FILE).exists() else shipped)
        # Every result quotes the card, and these weights will not be those that were validated.
        write_card(card.model_copy(update={"validated_on": "nothing"}), folder)
    plan = Plan(
        minutes=minutes,
        batch_size=batch_size,
        uses=uses,
        learning_rate=learning_rate,
        window_voxels=window_voxels,
        workers=workers,
        seed=seed,
    )
    for stage, share in shares.items():
        draw: DrawScene | DrawSubject = draw_simulated_scene
        if human_data:
            library = Library(human_data, folder / "training" / "anatomy")
            draw = partial(draw_simulated_subject, library, stage == "guide")
        train_stage(stage, folder, plan.part(share / sum(shares.values())), draw, typer.echo)


if __name__ == "__main__":
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    typer.run(train)
