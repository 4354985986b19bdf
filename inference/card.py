"""A model's folder and its card, readable without loading TensorFlow."""

import hashlib
import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, ValidationError, model_validator

from inference.results import AnalysisError, Record

SHIPPED_MODELS = Path(__file__).with_name("models")
CARD_FILE = "card.json"
VIEWS = ("axial", "coronal", "sagittal")
"""In the order of the axis that each slices along."""


class Member(Record):
    """One U-Net, as data: loading it runs no code from the folder."""

    dimensions: int = Field(ge=2, le=3)
    voxel_mm: float = Field(gt=0)
    window_voxels: int = Field(gt=0)
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    widths: tuple[int, ...]
    architecture: Literal["residual", "dense", "paper", "resnet", "densenet"] = "residual"
    """The first two are compact. The others are the mouse paper's, and the human paper's two."""
    shape: tuple[int, ...] = ()
    """For a network that sees a lung or a scan resized: to how many voxels."""
    grey_range: tuple[float, float] | None = None
    """For a network that sees raw grey: the values that it is shown as 0 and 1."""
    thresholds: tuple[float, ...] = ()
    """For the paper's networks: the probability above which each output but the first is taken."""
    blocks: int = Field(default=1, ge=1, le=8)
    """Residual blocks each way on the levels between the finest and the coarsest."""

    @property
    def is_compact(self) -> bool:
        return self.architecture in ("residual", "dense")

    def voxels_for(self, side_mm: float) -> int:
        """Return the least side that spans a length and can be halved at every level."""
        multiple: int = 2 ** len(self.widths)
        return math.ceil(side_mm / self.voxel_mm / multiple) * multiple


class Card(Record):
    format: int = Field(default=2, ge=1, le=2)
    name: str
    version: str
    members: dict[str, Member]
    training_command: str
    training_data: str
    validated_on: str
    profile: str | None = None
    """The one profile that it may be used with, if it was trained for one."""
    trained_scans: tuple[str, ...] = ()
    """Fingerprints of the real scans that it learnt from, so that none is used to score it."""

    @property
    def follows_paper(self) -> bool:
        return not any(member.is_compact for member in self.members.values())

    @property
    def is_human(self) -> bool:
        return "lobes" in self.members

    @model_validator(mode="after")
    def _has_its_members(self) -> Self:
        needed = {"coarse", *VIEWS} | (set() if self.follows_paper else {"locator"})
        if self.is_human:
            needed = {"lungs", "lobes"} | (set() if self.follows_paper else {"guide"})
        if set(self.members) != needed:
            raise ValueError(f"its members must be {', '.join(sorted(needed))}")
        return self


@dataclass(frozen=True)
class ModelFolder:
    path: Path = field(compare=False)
    card: Card = field(compare=False)
    sha256: str
    """Of the card and all weights."""

    @property
    def line(self) -> str:
        """What every report repeats about the model."""
        card = self.card
        return (
            f"{card.name} {card.version} ({self.sha256[:12]}). "
            f"Trained on {card.training_data}. Validated on {card.validated_on}."
        )


def weights_path(folder: Path, member: str) -> Path:
    return folder / f"{member}.npz"


def read_card(folder: Path) -> Card:
    return Card.model_validate_json((folder / CARD_FILE).read_bytes())


def write_card(card: Card, folder: Path) -> None:
    fields = {"format": card.format} | card.model_dump(mode="json", exclude_defaults=True)
    (folder / CARD_FILE).write_text(json.dumps(fields, indent=2) + "\n", encoding="utf-8")


def open_model(path: Path) -> ModelFolder:
    try:
        card_json = (path / CARD_FILE).read_bytes()
        card = Card.model_validate_json(card_json)
        # Neither line endings nor fields that later versions add may change a kept model's hash.
        digest = hashlib.sha256(json.dumps(json.loads(card_json), sort_keys=True).encode())
        for member in sorted(card.members):
            digest.update(weights_path(path, member).read_bytes())
    except (OSError, ValidationError) as error:
        raise AnalysisError(f"{path} is not a usable model folder: {error}") from error
    return ModelFolder(path, card, digest.hexdigest())
