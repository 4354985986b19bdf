"""The ways to train on a lab's cases. Each prepares them as they are read, and then trains."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from dicomnode.errors import NodeError
from dicomnode.formats.read_volume import Scan
from dicomnode.validation.cases import Case
from dicomnode.validation.evaluation import evaluate_cases, write_evaluation
from inference.card import (
    CARD_FILE,
    Card,
    Member,
    ModelFolder,
    open_model,
    weights_path,
    write_card,
)
from inference.human import paper as human_paper
from inference.human.labelled import draw_labelled_person, save_person
from inference.labelling import Labelling
from inference.paper import recipe as mouse_paper
from inference.paper.slices import PreparedScan, anchors_of, save_slices
from inference.paper.steps import paper_members
from inference.profile import Profile
from inference.training.fine_tuning import fine_tune, prepare_chest
from inference.training.plan import Plan
from inference.training.trainer import train_stage

_RODENT_TUNING_RATE, _HUMAN_TUNING_RATE = 0.0007, 0.0004


@dataclass(frozen=True)
class Options:
    recipe: Literal["fine-tune", "paper", "paper-3d"]
    name: str
    held_out_share: float
    simulated_share: float
    plan: Plan
    width: int
    most_epochs: int
    folds: bool = True


@dataclass
class Recipe(ABC):
    profile: Profile
    start: ModelFolder
    options: Options
    out: Path
    say: Callable[[str], None]
    members: dict[str, Member] = field(default_factory=dict)
    prepared: dict[Case, Path] = field(default_factory=dict)

    @property
    def is_fine_tuning(self) -> bool:
        return self.options.recipe == "fine-tune"

    @abstractmethod
    def prepare(self, case: Case, scan: Scan, labelling: Labelling, folder: Path | None) -> None:
        """Raise AnalysisError for an unusable case. One that is held out has no folder."""

    def problems(self) -> list[str]:
        """Return what is wrong with the prepared cases as a whole."""
        return []

    @abstractmethod
    def train(self, card: Card, folder: Path) -> Card:
        """Write the weights, going on after a stop, and return the card that fits them."""

    def _plan(self, tuning_rate: float) -> Plan:
        """Trained weights need smaller steps than new ones."""
        if self.is_fine_tuning:
            return self.options.plan.model_copy(update={"learning_rate": tuning_rate})
        return self.options.plan

    def _begin(self, card: Card, folder: Path) -> None:
        if not (folder / CARD_FILE).exists():
            folder.mkdir(parents=True, exist_ok=True)
            for name in card.members if self.is_fine_tuning else ():
                shutil.copyfile(weights_path(self.start.path, name), weights_path(folder, name))
            write_card(card, folder)


class RodentFineTuning(Recipe):
    def prepare(self, case: Case, scan: Scan, labelling: Labelling, folder: Path | None) -> None:
        chest, doubt = prepare_chest(
            scan.volume, labelling, scan.has_handedness, self.profile, self.start
        )
        if doubt:
            self.say(f"{case.title}: {doubt}")
        if folder:
            chest.save(folder)
            self.prepared[case] = folder

    def train(self, card: Card, folder: Path) -> Card:
        self._begin(card, folder)
        chests, plan = tuple(self.prepared.values()), self._plan(_RODENT_TUNING_RATE)
        fine_tune(folder, chests, self.options.simulated_share, plan, self.say)
        return card


@dataclass
class MousePaper(Recipe):
    scans: list[PreparedScan] = field(default_factory=list)

    def prepare(self, case: Case, scan: Scan, labelling: Labelling, folder: Path | None) -> None:
        if folder:
            voxel_mm = float(scan.volume.grid.spacing_mm.min()) / self.profile.size
            grey = anchors_of(scan.volume, labelling)
            self.members = self.members or paper_members(self.options.width, voxel_mm, grey)
            save_slices(scan.volume, labelling, self.profile, self.members, folder)
            self.scans.append(PreparedScan(folder, case.subject, labelling.has_sides))

    def problems(self) -> list[str]:
        subjects = {scan.subject for scan in self.scans if scan.has_sides}
        return _too_few(
            subjects, mouse_paper.FOLDS if self.options.folds else 2, "right and left labels"
        )

    def train(self, card: Card, folder: Path) -> Card:
        options = self.options
        recipe = mouse_paper.Recipe(
            folder, options.most_epochs, options.plan.seed, self.say, options.folds
        )
        members = mouse_paper.train_by_paper(self.members, self.scans, recipe)
        return card.model_copy(update={"members": members})


@dataclass
class People(Recipe):
    """Fine-tuning, or the human paper's networks with its five folds."""

    with_lobes: set[Case] = field(default_factory=set)
    mean_hu: dict[Case, float] = field(default_factory=dict)

    @property
    def _has_folds(self) -> bool:
        return self.options.folds and not self.is_fine_tuning

    def prepare(self, case: Case, scan: Scan, labelling: Labelling, folder: Path | None) -> None:
        if folder:
            save_person(scan.volume, labelling, scan.has_handedness, folder)
            self.prepared[case] = folder
            self.mean_hu[case] = float(scan.volume.voxels[labelling.lungs].mean())
            self.with_lobes |= set() if labelling.lobes is None else {case}

    def problems(self) -> list[str]:
        needed = human_paper.FOLDS if self._has_folds else int(not self.is_fine_tuning)
        return _too_few({case.subject for case in self.with_lobes}, needed, "labelled lobes")

    def train(self, card: Card, folder: Path) -> Card:
        by_subject = {
            subject: float(
                np.mean([hu for one, hu in self.mean_hu.items() if one.subject == subject])
            )
            for subject in {case.subject for case in self.prepared}
        }
        folds = human_paper.stratified_folds(by_subject) if self._has_folds else []
        for number, tested in enumerate(folds, 1):
            report = self.out / "folds" / str(number)
            if not (report / "metrics.csv").exists():
                self.say(f"Fold {number} of {len(folds)}")
                fold = folder.with_name("fold") / str(number)
                self._fit(card.model_copy(update={"trained_scans": ()}), fold, tested)
                cases = [case for case in self.prepared if case.subject in tested]
                scores = evaluate_cases(cases, self.profile, open_model(fold), self.say, False)
                write_evaluation(scores, report)
                shutil.rmtree(fold)
        self._fit(card, folder, set())
        return card

    def _fit(self, card: Card, folder: Path, left_out: set[str]) -> None:
        self._begin(card, folder)
        cases = [case for case in self.prepared if case.subject not in left_out]
        stages = dict.fromkeys(card.members, cases)
        stages["lobes"] = [case for case in cases if case in self.with_lobes]
        stages = {stage: own for stage, own in stages.items() if own}
        plan = self._plan(_HUMAN_TUNING_RATE).part(1 / len(stages))
        for stage, own in stages.items():
            draw = partial(draw_labelled_person, tuple(self.prepared[case] for case in own))
            train_stage(stage, folder, plan, draw, self.say)


def _too_few(subjects: set[str], needed: int, kind: str) -> list[str]:
    problem = (
        f"The paper's recipe needs {needed} or more subjects with {kind}, besides those held out. "
        f"There are {len(subjects)}."
    )
    return [problem] if len(subjects) < needed else []


def recipe_for(
    profile: Profile, start: ModelFolder, options: Options, out: Path, say: Callable[[str], None]
) -> Recipe:
    given = profile, start, options, out, say
    if options.recipe == "fine-tune":
        if start.card.follows_paper:
            raise NodeError("A model of the paper's recipe can't be fine-tuned. Train it anew.")
        return (People if profile.is_human else RodentFineTuning)(*given, start.card.members)
    if profile.is_human:
        return People(
            *given, human_paper.paper_members(options.width, options.recipe == "paper-3d")
        )
    if options.recipe == "paper-3d":
        raise NodeError("--recipe paper-3d is for --profile human.")
    return MousePaper(*given)
