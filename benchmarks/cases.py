"""Simulated test scans. Their seeds are all below the trainer's, so none was trained on."""

from dataclasses import dataclass

import numpy as np

from inference.chest import Chest, Findings
from inference.labels import AIR_HU, HEART, HEART_HU
from inference.morphology import bounding_box, shrunk
from inference.results import Calibration
from inference.simulation.disease import Condition
from inference.simulation.mouse import draw_mouse
from inference.simulation.scanner import draw_scanner
from inference.simulation.scans import GreyScale, SimulatedScan, draw_pose, scan_animals
from inference.volume import AXIAL_STEPS, Grid, Mask

FIBROSIS = {"healthy": (0, 0), "moderate": (0.2, 0.6), "severe": (0.65, 1)}
# Voxel size, blur, noise, and the most motion.
SCANNERS = {
    "gated, 0.05 mm": (0.05, 0.045, 70, 0.0),
    "gated, 0.08 mm": (0.08, 0.06, 50, 0.2),
    "ungated, 0.1 mm": (0.1, 0.11, 30, 0.7),
    "ungated, 0.125 mm": (0.125, 0.09, 45, 0.7),
    "ungated, 0.2 mm": (0.2, 0.13, 30, 0.7),
}
COARSEST = {"ungated, 0.35 mm": (0.35, 0.18, 25, 0.7)}


@dataclass(frozen=True, eq=False)
class Case:
    severity: str
    scanner: str
    simulated: SimulatedScan


def ordinary_case(seed: int, scanners: dict = SCANNERS) -> Case:
    """Severities and scanners take turns, so every 15 seeds hold each pair once."""
    rng = np.random.default_rng([seed, 1])
    severity, name = list(FIBROSIS)[seed % 3], list(scanners)[seed % len(scanners)]
    voxel_mm, blur_mm, noise_hu, motion_mm = scanners[name]
    condition = Condition(
        fibrosis=rng.uniform(*FIBROSIS[severity]),
        inspiration=float(rng.random() < 0.25),
        motion_mm=motion_mm * rng.uniform(0.4, 1),
    )
    return Case(severity, name, _scan(seed, condition, voxel_mm, blur_mm, noise_hu, rng))


def hard_case(seed: int, faulty: bool = True) -> Case:
    """Noise, blur and motion from the edge of what was trained on to far beyond it.

    If not `faulty`, it is the same mouse on the same scanner, in an ordinary scan.
    """
    rng = np.random.default_rng([seed, 2])
    severity = list(FIBROSIS)[seed % 3]
    fault = rng.choice(["noise", "blur", "motion", "streaks", "all"])
    strength = {name: rng.uniform(0.2, 1) * (fault == name or 0.45 * (fault == "all"))
                for name in ("noise", "blur", "motion", "streaks")}  # fmt: skip
    # The first millimetre of motion is ungated breathing, which also makes the lung denser.
    motion_mm = min(5 * strength["motion"], 5 if faulty else 1)
    condition = Condition(rng.uniform(*FIBROSIS[severity]), motion_mm=motion_mm)
    blur_mm, noise_hu = 0.1 + 0.5 * faulty * strength["blur"], 30 + 200 * faulty * strength["noise"]
    streaks_hu = 10 + 160 * faulty * strength["streaks"]
    voxel_mm = rng.uniform(0.14, 0.25)
    simulated = _scan(seed, condition, voxel_mm, blur_mm, noise_hu, rng, streaks_hu=streaks_hu)
    return Case(severity, str(fault), simulated)


def _scan(seed, condition, voxel_mm, blur_mm, noise_hu, rng, **artefacts) -> SimulatedScan:
    field_mm = 25.6 if voxel_mm < 0.06 else 30
    scanner = draw_scanner(rng, blur_mm, noise_hu)
    scanner = scanner._replace(field_x_mm=field_mm / 2, field_y_mm=field_mm / 2, **artefacts)
    pose = draw_pose(rng, rng.choice([0, 180, rng.uniform(0, 360)]), scatter=0.7)
    grid = Grid.centred((round(field_mm / voxel_mm),) * 3, (0, 0, -1.5), AXIAL_STEPS * voxel_mm)
    slope = float(np.exp(rng.uniform(-1.2, 0.8)))
    grey_scale = GreyScale(slope, -1000 - slope * rng.uniform(-1000, 3000), -4000)
    return scan_animals([(draw_mouse(seed, condition), pose)], scanner, grid, grey_scale, rng)


def true_chest(simulated: SimulatedScan) -> Chest:
    """Return the true lungs, calibrated through true air and the mean of the true heart's core.

    That is the paper's definition of HU. It equals the scanner's line unless shading or cupping
    shifts the heart.
    """
    labels, grey_scale = simulated.tissues.voxels, simulated.grey_scale
    box = bounding_box(labels == HEART)
    depth_voxels = round(0.5 / simulated.scan.grid.spacing_mm[0])
    core = shrunk(np.pad(labels[box] == HEART, 1), depth_voxels)[1:-1, 1:-1, 1:-1]
    air = (AIR_HU - grey_scale.intercept) / grey_scale.slope
    slope = (HEART_HU - AIR_HU) / (simulated.scan.voxels[box][core].mean() - air)
    calibration = Calibration(method="phantom", slope=slope, intercept=AIR_HU - slope * air)
    findings = Findings(
        centre_mm=(0, 0, 0), axes=np.eye(3).tolist(), calibration=calibration, uncertain_percent=0
    )
    lungs = simulated.lungs.voxels
    box = bounding_box(lungs > 0)
    return Chest(Mask(lungs[box].copy(), tuple(side.start for side in box)), findings)
