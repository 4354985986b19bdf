"""The paper's training: five folds by mouse set the epochs and thresholds of a final network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
from scipy.special import expit, softmax

from inference.card import VIEWS, Member, weights_path
from inference.files import replacing
from inference.networks.inputs import even_batches
from inference.networks.paper_unet import ENCODER, build_paper_unet
from inference.networks.runner import fastest_precision
from inference.networks.unet import load_weights, save_weights
from inference.paper.slices import AugmentedSlices, PreparedScan
from inference.results import Record
from inference.splits import split_subjects
from inference.volume import Array

FOLDS = 5
_LEARNING_RATE, _PAPERS_WIDTH = 1e-4, 64
_PATIENCE_EPOCHS = 10
_COARSE_BATCH, _VIEW_BATCH = 24, 4
_VALIDATION_SHARE = 0.15
_THRESHOLDS = np.arange(1, 20) / 20


class Fold(Record):
    epochs: int
    thresholds: tuple[float, ...]
    test_dice: tuple[float, ...]
    """Of each output but "other", over all slices of the fold's test mice."""


@dataclass(frozen=True)
class Recipe:
    folder: Path
    most_epochs: int
    seed: int
    report: Callable[[str], None]
    has_folds: bool
    """If not, one network is trained as a fold's is, with no test mice, and kept."""


def train_by_paper(
    members: dict[str, Member], scans: Sequence[PreparedScan], recipe: Recipe
) -> dict[str, Member]:
    """Write the weights, and return the members with thresholds. It goes on after a stop."""
    keras.utils.set_random_seed(recipe.seed)
    (recipe.folder / "training").mkdir(exist_ok=True)
    tuned = {"coarse": _Training("coarse", members["coarse"], None, recipe).run(scans)}
    for axis, name in enumerate(VIEWS):
        whole_lung = members[name].model_copy(update={"outputs": ("lungs",)})
        first = _Training(f"training/{name}-whole-lung", whole_lung, axis, recipe)
        first.run(scans)
        second = _Training(name, members[name], axis, recipe, start_from=first.unet)
        tuned[name] = second.run([scan for scan in scans if scan.has_sides])
    return tuned


class _Training:
    """One network. All its folds reuse one compiled graph, and start from the same weights."""

    def __init__(
        self,
        name: str,
        member: Member,
        axis: int | None,
        recipe: Recipe,
        start_from: keras.Model | None = None,
    ) -> None:
        self.name, self.member, self.axis, self.recipe = name, member, axis, recipe
        self.whole_lung = len(member.outputs) == 1
        self.unet = build_paper_unet(member, fastest_precision())
        if start_from is not None:
            for layer, trained in zip(self.unet.layers[:-1], start_from.layers, strict=False):
                layer.set_weights(trained.get_weights())
            self.unet.get_layer(ENCODER).trainable = False
        losses = keras.losses
        loss = (
            losses.BinaryCrossentropy if self.whole_lung else losses.SparseCategoricalCrossentropy
        )
        # A step of Adam changes a layer's output in proportion to its width.
        rate = _LEARNING_RATE * _PAPERS_WIDTH / member.widths[0]
        self.unet.compile(keras.optimizers.Adam(rate), loss(from_logits=True))
        self.unet.optimizer.build(self.unet.trainable_variables)
        self.start = [
            (one, one.numpy()) for one in (*self.unet.variables, *self.unet.optimizer.variables)
        ]

    def run(self, scans: Sequence[PreparedScan]) -> Member:
        subjects = np.random.default_rng(self.recipe.seed).permutation(
            sorted({s.subject for s in scans})
        )
        tests = map(set, np.array_split(subjects, FOLDS)) if self.recipe.has_folds else [set()]
        folds = [self._fold(scans, test, n) for n, test in enumerate(tests, 1)]
        path = weights_path(self.recipe.folder, self.name)
        if not path.exists():
            self._fit(scans, [], round(np.median([fold.epochs for fold in folds])), "final")
            self._save()
        load_weights(self.unet, path)
        thresholds = np.median([fold.thresholds for fold in folds], axis=0)
        return self.member.model_copy(update={"thresholds": tuple(thresholds.tolist())})

    def _save(self) -> None:
        self.unet.trainable = True
        save_weights(self.unet, weights_path(self.recipe.folder, self.name))

    def _fold(self, scans: Sequence[PreparedScan], tested: set[str], number: int) -> Fold:
        path = self.recipe.folder / "training" / f"{Path(self.name).name}-fold-{number}.json"
        if path.exists():
            return Fold.model_validate_json(path.read_bytes())
        others = {scan.subject for scan in scans} - tested
        trained, validated = split_subjects(others, _VALIDATION_SHARE, self.recipe.seed + number)
        training, validation, test = (
            [scan for scan in scans if scan.subject in group]
            for group in (trained, validated, tested)
        )
        epochs = self._fit(training, validation, self.recipe.most_epochs, f"fold {number}")
        best = self._dice_by_threshold(validation).argmax(axis=1)
        dice = self._dice_by_threshold(test)[np.arange(len(best)), best] if test else np.array([])
        if not test:
            self._save()
        fold = Fold(epochs=epochs, thresholds=_THRESHOLDS[best].tolist(), test_dice=dice.tolist())
        with replacing(path) as partial:
            partial.write_text(fold.model_dump_json(), encoding="utf-8")
        return fold

    def _fit(
        self,
        training: Sequence[PreparedScan],
        validation: Sequence[PreparedScan],
        epochs: int,
        title: str,
    ) -> int:
        """Train from the start, and return the epoch whose weights were kept."""
        for variable, value in self.start:
            variable.assign(value)
        # The airways are so rare that Adam would spend many steps learning only that.
        self.unet.layers[-1].bias.assign(self._prior_logits(training))

        def report(epoch: int, logs: dict[str, float]) -> None:
            losses = ", ".join(f"{name} {value:.4f}" for name, value in logs.items())
            self.recipe.report(f"{Path(self.name).name}, {title}, epoch {epoch + 1}: {losses}")

        stop = keras.callbacks.EarlyStopping(patience=_PATIENCE_EPOCHS, restore_best_weights=True)
        self.unet.fit(
            self._slices(training),
            validation_data=self._slices(validation) if validation else None,
            epochs=epochs,
            shuffle=False,
            verbose=0,
            callbacks=[
                keras.callbacks.LambdaCallback(on_epoch_end=report),
                *[stop] * bool(validation),
            ],
        )
        return int(stop.best_epoch + 1) if validation else epochs

    def _prior_logits(self, scans: Sequence[PreparedScan]) -> Array:
        classes = max(len(self.member.outputs), 2)
        counts = np.ones(classes)
        for _, labels in (scan.stacks(self.axis) for scan in scans):
            counts += np.bincount(labels.ravel().clip(max=classes - 1), minlength=classes)
        return np.asarray(np.log(counts / counts[0])[-len(self.member.outputs) :])

    def _slices(self, scans: Sequence[PreparedScan]) -> AugmentedSlices:
        batch_size = _COARSE_BATCH if self.axis is None else _VIEW_BATCH
        stacks = [scan.stacks(self.axis) for scan in scans]
        return AugmentedSlices(stacks, batch_size, self.whole_lung, self.recipe.seed)

    def _dice_by_threshold(self, scans: Sequence[PreparedScan]) -> Array:
        """Return Dice by output and threshold."""
        counts = np.zeros((max(len(self.member.outputs) - 1, 1), 2, len(_THRESHOLDS) + 1))
        for images, labels in (scan.stacks(self.axis) for scan in scans):
            for slices in even_batches(len(images), 16):
                batch = images[slices, ..., None].astype(np.float32)
                logits = np.asarray(self.unet.predict_on_batch(batch), np.float32)
                shares = expit(logits) if self.whole_lung else softmax(logits, axis=-1)[..., 1:]
                truth = labels[slices].clip(max=len(counts))
                for output, tally in enumerate(counts):
                    passed = np.searchsorted(_THRESHOLDS, shares[..., output])
                    cells = (truth == output + 1) * tally.shape[1] + passed
                    tally += np.bincount(cells.ravel(), minlength=tally.size).reshape(tally.shape)
        above = counts[..., ::-1].cumsum(axis=-1)[..., ::-1]
        return np.asarray(
            2 * above[:, 1, 1:] / np.maximum(above.sum(axis=1)[:, 1:] + above[:, 1, :1], 1)
        )
