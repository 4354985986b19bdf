"""How long a stage trains, at what rate, and how it goes on after a stop."""

import time
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np

from inference.training.plan import Plan, Progress

_STEPS_PER_ROUND = 25
_SAVE_EVERY_S = 30
_WARM_UP_ROUNDS = 4

Report = Callable[[str], None]


class Schedule(keras.callbacks.Callback):  # type: ignore[misc]
    """Warms the learning rate up, holds it, and lowers it to zero as the stage runs out."""

    def __init__(
        self, stage: str, folder: Path, plan: Plan, save: Callable[[], None], report: Report
    ) -> None:
        super().__init__()
        self.stage, self.folder, self.plan, self.save, self.report = (
            stage,
            folder,
            plan,
            save,
            report,
        )
        self.steps_per_round = min(_STEPS_PER_ROUND, plan.steps or _STEPS_PER_ROUND)
        self.before = self.progress = Progress.load(folder, stage)
        self.start_s = self.saved_s = time.monotonic()
        self.losses: list[float] = []

    def on_epoch_begin(self, epoch: int, logs: object = None) -> None:
        share = min((epoch + 1) / _WARM_UP_ROUNDS, 1, 1.5 * (1 - self.progress.share))
        self.model.optimizer.learning_rate = self.plan.learning_rate * share

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        # Keras's own check would make a GPU wait at every step.
        if not np.isfinite(logs["loss"]):
            raise RuntimeError(f"Stage {self.stage} diverged. Lower the learning rate.")
        now_s, plan = time.monotonic(), self.plan
        steps = self.before.steps + (epoch + 1) * self.steps_per_round
        seconds = self.before.seconds + now_s - self.start_s
        share = steps / plan.steps if plan.steps else seconds / (60 * plan.minutes)
        self.losses.append(logs["loss"])
        loss = float(np.mean(self.losses))
        self.progress = Progress(share=min(share, 1), steps=steps, seconds=seconds, loss=loss)
        self.model.stop_training = share >= 1
        if share >= 1 or now_s - self.saved_s > _SAVE_EVERY_S:
            self.save()
            self.progress.save(self.folder, self.stage)
            self.report(self.progress.line(self.stage))
            self.saved_s, self.losses = now_s, []
