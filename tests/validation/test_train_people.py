import json

import keras
import numpy as np
import pytest

from dicomnode.formats.nifti import write_labels
from inference.card import SHIPPED_MODELS, open_model, weights_path
from inference.human.paper import paper_members
from inference.networks.building import build_network
from inference.networks.paper_unet import ENCODER
from inference.training.losses import dice_loss
from inference.volume import AXIAL_STEPS, Grid, Volume


def write_people(folder, count, relabel=(0, 1, 2, 3, 4, 5)):
    """Write chests of two ellipsoids, cut into lobes by planes, and return their table."""
    folder.mkdir()
    grid, lines = Grid.centred((60, 60, 84), (0, 0, 0), AXIAL_STEPS * 4), ["image,labels,subject"]
    x, y, z = np.moveaxis(grid.position_mm(np.moveaxis(np.indices(grid.shape), 0, -1)), -1, 0)
    for n in range(count):
        lungs = ((abs(x) - 70) / 55) ** 2 + (y / 75) ** 2 + (z / (95 + n)) ** 2 < 1
        lobes = lungs * np.where(y > z + 10, 3 + 2 * (x > 0), np.where(x > 0, 4, 1 + (z < 10)))
        hu = np.where(lungs, -880 + 20 * n, np.where(np.hypot(x / 160, y / 110) < 1, 30, -1000))
        write_labels(Volume(hu.astype(np.int16), grid), folder / f"{n}.nii")
        write_labels(Volume(np.uint8(relabel)[lobes], grid), folder / f"{n}-lobes.nii")
        lines.append(f"{n}.nii,{n}-lobes.nii,person {n}")
    (folder / "cases.csv").write_text("\n".join(lines))
    return folder / "cases.csv"


def test_labels_of_sides_alone_tune_the_lungs_and_leave_the_lobes(lungnode, tmp_path):
    cases, out = write_people(tmp_path / "lab", 2, (0, 1, 1, 1, 2, 2)), tmp_path / "ours"
    lungnode("train", cases, "--out", out, "--profile", "human", "--steps", 2)
    shipped = SHIPPED_MODELS / "human"
    changed = {
        name: weights_path(out, name).read_bytes() != weights_path(shipped, name).read_bytes()
        for name in ("guide", "lungs", "lobes")
    }
    assert changed == {"guide": True, "lungs": True, "lobes": False}
    assert "1 labelled scans of 1 people" in open_model(out).line


def test_swapped_sides_and_too_few_people_are_named(lungnode, tmp_path):
    options = "--out", tmp_path / "out", "--profile", "human", "--recipe", "paper"
    swapped = write_people(tmp_path / "swapped", 2, (0, 2, 2, 2, 1, 1))
    assert "lie to the right" in lungnode("train", swapped, *options, exit_code=1)
    few = write_people(tmp_path / "few", 3)
    assert "needs 5 or more" in lungnode("train", few, *options, exit_code=1)


def test_the_papers_recipe_gives_a_model_that_is_served(lungnode, tmp_path, monkeypatch):
    monkeypatch.setattr("inference.human.paper.CUBE_VOXELS", 32)
    monkeypatch.setattr("inference.networks.paper_human._DENSE_LAYERS", 2)
    cases, out = write_people(tmp_path / "lab", 2), tmp_path / "theirs"
    recipe = "--recipe", "paper-3d", "--width", 32, "--no-folds", "--steps", 450
    lungnode("train", cases, "--out", out, "--profile", "human", *recipe)
    scan, results = cases.with_name("1.nii"), tmp_path / "results"
    lungnode("analyze", scan, "--out", results, "--profile", "human", "--model", out)
    (result,) = (json.loads(path.read_bytes()) for path in results.rglob("result.json"))
    assert result["model"]["name"] == "theirs"
    lung_mm3 = 4 / 3 * np.pi * 55 * 75 * 96
    assert result["regions"]["left"]["organ_mm3"] == pytest.approx(lung_mm3, rel=0.2)


def test_the_papers_lung_network_starts_with_resnet_101():
    unet = build_network(paper_members(64, lungs_in_3d=False)["lungs"], "float32")
    theirs = keras.applications.ResNet101(False, None, input_shape=(256, 256, 1))
    assert unet.get_layer(ENCODER).count_params() == theirs.count_params()
    assert unet(np.zeros((2, 32, 64, 1))).shape == (2, 32, 64, 3)


def test_the_dice_loss_of_lobes_ignores_what_lies_outside_the_lung():
    labels, sure = np.array([0, 0, 1, 2, 3, 3]), 50 * np.eye(3, dtype=np.float32)
    assert float(dice_loss(True, labels, sure[[2, 1, 0, 1, 2, 2]])) == pytest.approx(0, abs=1e-6)
    expected = 1 - np.mean([3 / 4, 3 / 3, 3 / 4])
    assert float(dice_loss(True, labels, sure[[0, 0, 0, 1, 2, 0]])) == pytest.approx(expected)
