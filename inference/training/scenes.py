"""What a training example is a picture of: here, fresh simulated mice in a random scanner."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from inference.labels import AIR_HU
from inference.simulation.disease import Condition
from inference.simulation.mouse import draw_mouse
from inference.simulation.render import Mouse
from inference.simulation.scanner import Scanner, draw_scanner
from inference.simulation.scans import Pose, draw_pose, photograph
from inference.training.blots import Blots, draw_blots, paste
from inference.volume import Array, Grid, Volume

FIRST_TRAINING_SEED = 2**32
"""Smaller seeds are never trained on, so tests and benchmarks may use them."""


class Scene(Protocol):
    @property
    def poses(self) -> list[Pose]:
        """Where each animal lies. Examples are of the first."""

    def picture(self, grid: Grid, blur_mm: float, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return HU and labels, as if a scan had been resampled to the grid with that blur."""


DrawScene = Callable[[np.random.Generator], Scene]


@dataclass(frozen=True, eq=False)
class SimulatedScene:
    animals: list[tuple[Mouse, Pose]]
    scanner: Scanner
    blots: Blots | None = None

    @property
    def poses(self) -> list[Pose]:
        return [pose for _, pose in self.animals]

    def picture(self, grid: Grid, blur_mm: float, rng: np.random.Generator) -> tuple[Array, Array]:
        blur_mm = math.hypot(self.scanner.blur_mm, blur_mm)
        # Coarse voxels average noise away.
        noise_hu = self.scanner.noise_hu * min(math.sqrt(0.1 / grid.spacing_mm[0]), 1)
        scanner = self.scanner._replace(blur_mm=blur_mm, noise_hu=noise_hu)
        hu, labels, seen = photograph(self.animals, scanner, grid, rng)
        if self.blots is not None:
            paste(self.blots, Volume(hu, grid), labels, noise_hu, rng)
        hu[~seen] = AIR_HU if rng.random() < 0.7 else -1300
        return hu, labels

    def around(self, z_mm: float, rng: np.random.Generator) -> "SimulatedScene":
        """Return the scene as scanned at another place along the body."""
        start_mm, stop_mm = z_mm - rng.uniform(8, 30), z_mm + rng.uniform(8, 30)
        scanner = self.scanner._replace(field_start_mm=start_mm, field_stop_mm=stop_mm)
        return replace(self, scanner=scanner)

    def emptied(self, rng: np.random.Generator) -> "SimulatedScene":
        """Return the bare bed, or a phantom."""
        rod = {"bed_y_mm": 0.0, "bed_radius_mm": 0.01, "bed_thickness_mm": rng.uniform(6, 16)}
        return SimulatedScene(
            [], self.scanner._replace(**rod) if rng.random() < 0.5 else self.scanner
        )


def _draw_condition(rng: np.random.Generator) -> Condition:
    return Condition(
        fibrosis=rng.uniform(0.1, 1.1) * (rng.random() < 0.7),
        emphysema=rng.uniform(0.2, 1) * (rng.random() < 0.07),
        tumours=int(rng.integers(1, 14) * (rng.random() < 0.1)),
        inspiration=rng.uniform(-0.4, 0.2) if rng.random() < 0.65 else rng.uniform(0.2, 1.3),
        contrast_hu=rng.uniform(100, 700) * (rng.random() < 0.08),
        motion_mm=rng.uniform(0, 1.1) * (rng.random() < 0.45),
    )


def draw_simulated_scene(rng: np.random.Generator) -> SimulatedScene:
    def draw_animal() -> Mouse:
        seed = int(rng.integers(FIRST_TRAINING_SEED, 2**63))
        return draw_mouse(seed, _draw_condition(rng), max(rng.uniform(-0.5, 1.2), 0.0))

    roll_degrees = rng.choice([0, 180, rng.uniform(0, 360)])
    animals = [(draw_animal(), draw_pose(rng, roll_degrees))]
    if rng.random() < 0.08:
        angle, pose = rng.uniform(0, 2 * np.pi), draw_pose(rng, roll_degrees)
        beside_mm = rng.uniform(20, 28) * np.array(
            [np.cos(angle), np.sin(angle), rng.normal(0, 0.2)]
        )
        animals.append((draw_animal(), Pose(beside_mm, pose.axes)))

    noise_hu = math.exp(rng.uniform(math.log(6), math.log(130)))
    blur_mm = 0.03 + 0.22 * rng.beta(1.1, 2)
    scanner = draw_scanner(rng, blur_mm, noise_hu * min(math.sqrt(0.08 / blur_mm), 1))
    scanner = scanner._replace(
        bone_streaks_hu=rng.exponential(9) * (rng.random() < 0.5),
        glare=rng.uniform(-0.35, 0.3) * (rng.random() < 0.5),
        clutter=rng.uniform(0, 0.4) * (rng.random() < 0.15),
    )
    if len(animals) == 1 and rng.random() < 0.65:
        width_mm = rng.uniform(10, 18) if rng.random() < 0.92 else rng.uniform(6, 10)
        height_mm = width_mm if rng.random() < 0.6 else rng.uniform(8, 12)
        scanner = scanner._replace(field_x_mm=width_mm, field_y_mm=height_mm)
    if rng.random() < 0.6:
        nearest_mm = 8 if rng.random() < 0.85 else 1
        start_mm, stop_mm = rng.uniform(nearest_mm, 17, 2)
        scanner = scanner._replace(field_start_mm=-start_mm, field_stop_mm=stop_mm)
    if rng.random() < 0.15:
        scanner = scanner._replace(bed_height_mm=-1e3)

    blots = draw_blots(rng, animals[0][0].densities.muscle_hu) if rng.random() < 0.3 else None
    return SimulatedScene(animals, scanner, blots)
