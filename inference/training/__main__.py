"""Trains a stage of a model on the simulator: `python -m inference.training --help`."""

import logging
from pathlib import Path
from typing import Annotated, Literal

import typer

from inference.card import CARD_FILE, Card


def train(
    folder: Annotated[Path, typer.Argument(help="Holds card.json, and any weights to go on from.")],
    stage: Literal["locator", "coarse", "views"],
    minutes: Annotated[float, typer.Option(min=0.1)] = 30,
    batch_size: Annotated[int, typer.Option(min=1, help="In coarse volumes; 8 suits a GPU.")] = 1,
    learning_rate: float = 0.001,
    workers: Annotated[int, typer.Option(min=1, help="Processes that simulate.")] = 1,
    seed: int = 0,
    window_voxels: Annotated[int | None, typer.Option(help="Smaller windows train faster.")] = None,
    precision: Literal["float32", "mixed_bfloat16"] = "float32",
) -> None:
    """Train one stage on simulated mice. Train "coarse" before "views"."""
    # The simulating processes import this module too, and must not load Keras.
    from inference.training.trainer import Plan, train_stage

    logging.basicConfig(format="%(asctime)s %(message)s", force=True)
    logging.getLogger("inference").setLevel(logging.INFO)
    members = Card.model_validate_json((folder / CARD_FILE).read_bytes()).members
    if window_voxels is not None and stage in members:
        members[stage] = members[stage].model_copy(update={"window_voxels": window_voxels})
    train_stage(
        stage, members, folder, Plan(minutes, batch_size, learning_rate, workers, seed, precision)
    )


if __name__ == "__main__":
    typer.run(train)
