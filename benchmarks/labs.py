"""Training as a lab would do it, through the commands, on simulated animals.

`rat` fine-tunes the shipped model on five rats. `paper` runs the paper's recipe at reduced width.
`people` takes each of the human paper's networks some steps at full size, and then uses them.
"""

import argparse
import csv
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.people import simulated_chest
from benchmarks.report import print_table, seconds
from dicomnode.formats.nifti import write_labels
from inference.human.simulation.people import Library
from inference.labels import AIRWAY
from inference.simulation.disease import Condition
from inference.simulation.mouse import draw_mouse
from inference.simulation.scanner import Scanner
from inference.simulation.scans import (
    GreyScale,
    SimulatedScan,
    draw_pose,
    scan_animals,
    simulate_scan,
)
from inference.simulation.trunk import CAGE
from inference.volume import AXIAL_STEPS, Grid, Volume
from tests.peers import LUNGNODE

RAT_PROFILE = Path(__file__).parents[1] / "deploy" / "rat.toml"
_RAT_SIZE = 2.2
_LINING_MM = 0.7


def rat_scan(seed: int) -> SimulatedScan:
    """Return an animal outside the range trained on: a deep, narrow chest with thick walls."""
    rng = np.random.default_rng([seed, 3])
    mouse = draw_mouse(seed, Condition(fibrosis=rng.uniform(0.1, 0.5), motion_mm=0.3))
    build = mouse.build
    build = build._replace(
        scale_x=0.75 * build.scale_x,
        scale_y=1.25 * build.scale_y,
        dome_slope=0.5 * build.dome_slope,
        dome_z_mm=build.dome_z_mm - 2.5,
        accessory_slope=0.3 * build.accessory_slope,
    )
    # Flesh lines the ribs where a mouse has lung, so a mouse's model takes it for scar.
    trunk = mouse.trunk.copy()
    back, front, half_width = trunk[:, CAGE : CAGE + 3].T
    lining_mm = np.minimum(_LINING_MM, 0.4 * np.minimum(back - front, half_width))
    trunk[:, CAGE : CAGE + 3] -= np.outer(lining_mm, (1, -1, 1))
    rat = mouse._replace(build=build, trunk=trunk)
    grid = Grid.centred((200,) * 3, (0, 0, 0), AXIAL_STEPS * 0.14)
    animals = [(rat, draw_pose(rng, 180, scatter=0.6))]
    small = scan_animals(
        animals, Scanner(0.08, 35.0, rings_hu=10.0), grid, GreyScale(1, -1000), rng
    )
    grid = grid.scaled(_RAT_SIZE)
    return SimulatedScan(
        Volume(small.scan.voxels, grid), Volume(small.tissues.voxels, grid), small.grey_scale
    )


def write_cases(scans: dict[int, SimulatedScan], folder: Path) -> Path:
    """Write each scan with its lungs, heart and airways labelled, and return the table."""
    folder.mkdir(parents=True)
    lines = ["image,labels,subject"]
    for seed, simulated in scans.items():
        tissues = simulated.tissues.voxels
        write_labels(simulated.scan, folder / f"{seed}.nii")
        labels = Volume(tissues * (tissues <= AIRWAY), simulated.scan.grid)
        write_labels(labels, folder / f"{seed}-labels.nii.gz")
        lines.append(f"{seed}.nii,{seed}-labels.nii.gz,animal {seed}")
    (folder / "cases.csv").write_text("\n".join(lines) + "\n")
    return folder / "cases.csv"


def scores(cases: Path, out: Path, *options: object) -> list[str]:
    subprocess.run([*LUNGNODE, "evaluate", cases, "--out", out, "--no-views", *options], check=True)
    with (out / "metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    sides = ("right", "left", "both")
    means = [np.mean([float(row[f"dice_{side}"]) for row in rows]) for side in sides]
    passed = [float(row["dice_both"]) for row in rows if row["status"] == "ok"]
    worst = min(passed, default=np.nan)
    return [*(f"{one:.3f}" for one in (*means, worst)), f"{len(rows) - len(passed)} of {len(rows)}"]


def trained(cases: Path, out: Path, *options: object) -> str:
    command = [*LUNGNODE, "train", cases, "--out", out, *options]
    return f"{seconds(subprocess.run, command, check=True) / 60:.1f}"


def rat(folder: Path) -> list[list[object]]:
    cases, tests = (
        write_cases({seed: rat_scan(seed) for seed in seeds}, folder / name)
        for name, seeds in {"lab": range(5000, 5005), "tests": range(5100, 5136)}.items()
    )
    profile, model = ("--profile", RAT_PROFILE), folder / "model"
    before = scores(tests, folder / "before", *profile)
    minutes = trained(cases, model, *profile)
    after = scores(tests, folder / "after", *profile, "--model", model)
    return [["Shipped, with the rat's profile", *before, ""], ["Fine-tuned", *after, minutes]]


def paper(folder: Path) -> list[list[object]]:
    def mice(seeds: range) -> dict[int, SimulatedScan]:
        return {seed: simulate_scan(seed, 0.15 * (seed % 3), voxel_mm=0.1) for seed in seeds}

    cases = write_cases(mice(range(5200, 5260)), folder / "lab")
    tests = write_cases(mice(range(5300, 5309)), folder / "tests")
    model = folder / "model"
    minutes = trained(
        cases, model, "--recipe", "paper", "--width", "8", "--most-epochs", "4", "--no-folds"
    )
    return [["The paper's recipe", *scores(tests, folder / "after", "--model", model), minutes]]


def people(folder: Path) -> list[list[object]]:
    library, rows = Library(Path(os.environ["LUNGNODE_TEST_DATA"]) / "human", folder / "made"), []
    for seed in range(3):
        scan, lobes = simulated_chest(library, seed)
        write_labels(scan, folder / f"{seed}.nii")
        write_labels(Volume(lobes, scan.grid), folder / f"{seed}-lobes.nii")
    for name, seeds in {"lab": (0, 1), "tests": (2,)}.items():
        lines = ["image,labels,subject", *(f"{n}.nii,{n}-lobes.nii,{n}" for n in seeds)]
        (folder / f"{name}.csv").write_text("\n".join(lines))
    for recipe in ("paper", "paper-3d"):
        model, human = folder / recipe, ("--profile", "human")
        options = "--recipe", recipe, "--no-folds", "--steps", "20"
        minutes = trained(folder / "lab.csv", model, *human, *options)
        found = scores(folder / "tests.csv", model / "tests", *human, "--model", model)
        rows.append([recipe, *found, minutes])
    return rows


if __name__ == "__main__":
    labs = {"rat": rat, "paper": paper, "people": people}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lab", choices=labs)
    with tempfile.TemporaryDirectory() as scratch:
        rows = labs[parser.parse_args().lab](Path(scratch))
    header = ["Model", "Dice right", "Dice left", "Dice both", "Worst not held", "Held", "Minutes"]
    print_table("On animals that no model was trained on", header, rows)
