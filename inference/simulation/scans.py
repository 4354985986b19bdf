"""Whole scans, as a scanner would store them, with their true labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial.transform import Rotation

from inference.labels import OUTSIDE
from inference.results import LEFT
from inference.simulation.disease import Condition
from inference.simulation.mouse import draw_mouse
from inference.simulation.render import Mouse, render
from inference.simulation.scanner import Scanner, acquire
from inference.volume import AXIAL_STEPS, Array, Grid, Volume


@dataclass(frozen=True)
class GreyScale:
    """HU = slope × grey + intercept. The default is the Quantum GX of the mouse paper."""

    slope: float = 0.725
    intercept: float = -1581.3
    padding: int = 0


@dataclass(frozen=True, eq=False)
class Pose:
    """Where an animal lies in the scanner. The columns of `axes` are its left, back and head."""

    centre_mm: Array = field(default_factory=lambda: np.zeros(3))
    axes: Array = field(default_factory=lambda: np.eye(3))

    def from_scanner(self, grid: Grid) -> Grid:
        origin_mm = self.axes.T @ (grid.origin_mm - self.centre_mm)
        return Grid(grid.shape, origin_mm, self.axes.T @ grid.steps_mm)


@dataclass(frozen=True, eq=False)
class SimulatedScan:
    scan: Volume
    tissues: Volume
    grey_scale: GreyScale

    @property
    def lungs(self) -> Volume:
        labels = self.tissues.voxels
        return Volume(np.where(labels <= LEFT, labels, np.uint8(0)), self.tissues.grid)


def draw_pose(rng: np.random.Generator, roll_degrees: float, scatter: float = 1.0) -> Pose:
    degrees = rng.normal(0, 5 * scatter, 3) + np.array([0, 0, roll_degrees])
    axes = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    return Pose(rng.normal(0, 0.8 * scatter, 3), axes)


def photograph(
    animals: Sequence[tuple[Mouse, Pose]], scanner: Scanner, grid: Grid, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Return HU, labels, and which voxels lie in the field of view."""
    if animals:
        hu, labels = render(animals[0][0], animals[0][1].from_scanner(grid))
    else:
        hu, labels = np.full(grid.shape, -1000, np.float32), np.zeros(grid.shape, np.uint8)
    for mouse, pose in animals[1:]:
        other_hu, other_labels = render(mouse, pose.from_scanner(grid))
        free = labels == OUTSIDE
        hu[free], labels[free] = np.maximum(hu, other_hu)[free], other_labels[free]
    seen = acquire(scanner, grid, hu, labels, rng)
    labels *= seen
    return hu, labels, seen


def scan_animals(
    animals: Sequence[tuple[Mouse, Pose]],
    scanner: Scanner,
    grid: Grid,
    grey_scale: GreyScale,
    rng: np.random.Generator,
) -> SimulatedScan:
    hu, labels, seen = photograph(animals, scanner, grid, rng)
    grey = np.empty(grid.shape, np.int16)
    for plane, plane_hu, plane_seen in zip(grey, hu, seen, strict=True):
        exact = ((plane_hu - grey_scale.intercept) / grey_scale.slope).clip(-32768, 32767)
        plane[:] = np.where(plane_seen, np.rint(exact), grey_scale.padding)
    return SimulatedScan(Volume(grey, grid), Volume(labels, grid), grey_scale)


def simulate_scan(
    seed: int,
    fibrosis: float = 0.0,
    *,
    voxel_mm: float = 0.05,
    field_mm: float = 25.6,
    inspiration: bool = False,
) -> SimulatedScan:
    """Return a gated, supine chest scan like a Quantum GX's. A seed is one animal."""
    mouse = draw_mouse(seed, Condition(fibrosis=fibrosis, inspiration=float(inspiration)))
    rng = np.random.default_rng([seed, round(1000 * fibrosis)])
    grid = Grid.centred((round(field_mm / voxel_mm),) * 3, (0, 0, 0), AXIAL_STEPS * voxel_mm)
    scanner = Scanner(
        blur_mm=0.045,
        noise_hu=min(70.0, 70 * 0.06 / voxel_mm),
        rings_hu=8.0,
        streaks_hu=8.0,
        field_x_mm=field_mm / 2,
        field_y_mm=field_mm / 2,
    )
    pose = draw_pose(rng, roll_degrees=0, scatter=0.6)
    pose = Pose(pose.centre_mm + np.array([0, 0, 1]), pose.axes)
    return scan_animals([(mouse, pose)], scanner, grid, GreyScale(), rng)
