"""A lab's own labelled scans as training scenes, each time a little deformed and degraded."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np

from inference.labels import AIR_HU
from inference.resample import resample
from inference.results import LEFT, RIGHT
from inference.simulation.scans import Pose
from inference.training.blots import Blots, draw_blots, paste
from inference.training.scenes import Scene, draw_simulated_scene
from inference.training.targets import EITHER_LUNG, NOT_LUNG
from inference.volume import Array, Grid, Volume

_FINE_BELOW_MM = 0.2


@dataclass(frozen=True, eq=False)
class LabelledChest:
    """In mm to the animal's left, back and head from the middle of its lungs."""

    wide_hu: Volume
    fine_hu: Volume
    lung: Volume
    """The share of each voxel that is labelled lung."""
    leftness: Volume
    """From -1, right, to 1, left. It is 0 throughout where the labels have no sides."""

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name, volume in vars(self).items():
            save_volume(volume, folder / name)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(*(load_volume(folder / field.name) for field in fields(cls)))


def save_volume(volume: Volume, stem: Path) -> None:
    np.save(f"{stem}.npy", np.ascontiguousarray(volume.voxels, np.float32))
    np.save(f"{stem}_grid.npy", np.vstack([volume.grid.origin_mm, volume.grid.steps_mm]))


def load_volume(stem: Path) -> Volume:
    """Mapping the files lets all processes share them, however many scans there are."""
    voxels, placing = np.load(f"{stem}.npy", "c"), np.load(f"{stem}_grid.npy")
    return Volume(voxels, Grid(voxels.shape, placing[0], placing[1:]))


@dataclass(frozen=True, eq=False)
class LabelledScene:
    chest: LabelledChest
    strain: Array
    noise_hu: float
    blots: Blots | None

    @property
    def poses(self) -> list[Pose]:
        return [Pose()]

    def picture(self, grid: Grid, blur_mm: float, rng: np.random.Generator) -> tuple[Array, Array]:
        """The scan has its own blur, so none is added."""
        chest = self.chest
        strained = grid.transformed(self.strain)
        source = chest.fine_hu if grid.spacing_mm[0] < _FINE_BELOW_MM else chest.wide_hu
        hu = resample(source, strained, AIR_HU).voxels
        hu += rng.standard_normal(hu.shape, np.float32) * self.noise_hu
        lung, leftness = (resample(of, strained, 0).voxels for of in (chest.lung, chest.leftness))
        kinds = [lung <= 0.5, leftness < 0, leftness > 0]
        labels = np.select(kinds, [NOT_LUNG, RIGHT, LEFT], EITHER_LUNG).astype(np.uint8)
        if self.blots is not None:
            paste(self.blots, Volume(hu, grid), labels, self.noise_hu, rng)
        return hu, labels


def draw_mixed_scene(
    chests: tuple[Path, ...], simulated_share: float, rng: np.random.Generator
) -> Scene:
    """Simulated mice among the lab's keep the networks from forgetting what its scans lack."""
    if rng.random() < simulated_share:
        return draw_simulated_scene(rng)
    strain = np.exp(rng.normal(0, 0.05)) * (np.eye(3) + rng.normal(0, 0.04, (3, 3)))
    # A few animals show scars in few places, so most examples get more, of any density.
    blots = draw_blots(rng, 60 - rng.exponential(60)) if rng.random() < 0.7 else None
    return LabelledScene(
        LabelledChest.load(rng.choice(np.array(chests))), strain, rng.exponential(12), blots
    )
