"""What segmenting keeps of one animal, so that measuring and rendering can start from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from inference.results import Calibration, Record
from inference.volume import Mask

Vector = tuple[float, float, float]


class Findings(Record):
    centre_mm: Vector
    axes: tuple[Vector, Vector, Vector]
    """The animal's left, back and head, as unit vectors in the scan's coordinates."""
    calibration: Calibration
    uncertain_percent: float
    """How much of the mask the networks are unsure of."""
    flags: tuple[str, ...] = ()
    """Each holds the result, and says in plain words what to look at."""
    notes: tuple[str, ...] = ()
    """What was unusual but handled safely."""


@dataclass(frozen=True, eq=False)
class Chest:
    lungs: Mask
    findings: Findings
    lobes: Mask | None = None
    """A person's, labelled as in `LOBES`. They have the lungs' box and cover the same voxels."""
    lungs_by_view: Mapping[str, Mask] = field(default_factory=dict)
    """What each view outlines alone, if that was asked for and it finds lungs. It is not saved."""

    def save(self, path: Path) -> None:
        lobes: dict[str, Any] = {} if self.lobes is None else {"lobes": self.lobes.labels}
        with path.open("wb") as file:
            np.savez_compressed(
                file,
                labels=self.lungs.labels,
                start=self.lungs.start,
                findings=self.findings.model_dump_json(),
                **lobes,
            )

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as saved:
            lungs = Mask(saved["labels"], tuple(saved["start"].tolist()))
            lobes = Mask(saved["lobes"], lungs.start) if "lobes" in saved else None
            return cls(lungs, Findings.model_validate_json(saved["findings"].item()), lobes)
