import json

import numpy as np
import pytest

from benchmarks.labs import write_cases
from dicomnode.formats.nifti import write_labels
from dicomnode.formats.write_series import write_series
from inference.card import SHIPPED_MODELS, open_model, weights_path
from inference.labelling import Labelling
from inference.labels import AIRWAY, HEART
from inference.networks.paper_unet import ENCODER, build_paper_unet
from inference.networks.unet import load_weights
from inference.paper import recipe
from inference.paper.slices import PreparedScan
from inference.paper.steps import paper_members
from inference.pipeline import segment
from inference.profile import load_profile
from inference.results import LEFT, RIGHT
from inference.simulation.scans import GreyScale, SimulatedScan
from inference.survey import GreyGuess
from inference.training import fine_tuning
from inference.volume import AXIAL_STEPS, Grid, Volume

HEADING = "image,labels,subject"


def row(seed, subject=None, labels=None):
    return f"{seed}.nii,{labels or f'{seed}-labels.nii.gz'},{subject or seed}"


def test_fine_tuning_splits_by_animal_and_never_scores_what_it_learnt(
    table, mice, lungnode, rows, tmp_path
):
    write_labels(
        Volume(mice[32].lungs.voxels.clip(0, 1), mice[32].scan.grid), table.folder / "whole.nii"
    )
    cases = table(
        HEADING,
        row(31, "m1"),
        row(32, "M1", "whole.nii"),
        row(33, "m2"),
        row(34, "m2", "34-labels.nii.gz"),
    )
    out = tmp_path / "ours"
    assert "New model" in lungnode("train", cases, "--out", out, "--steps", 1, "--simulated", 0)

    uses = {(one["subject"], one["use"]) for one in rows(out / "split.csv")}
    assert sorted(use for _, use in uses) == ["held out", "training"]
    model, shipped = open_model(out), open_model(SHIPPED_MODELS / "mouse")
    assert "2 labelled scans of 1 animals" in model.line
    for member in model.card.members:
        assert (
            weights_path(out, member).read_bytes()
            != weights_path(shipped.path, member).read_bytes()
        )
    assert min(float(one["dice_both"]) for one in rows(out / "held-out/new/metrics.csv")) > 0.9
    lungnode("evaluate", cases, "--out", tmp_path / "all", "--model", out, "--no-views")
    assert (
        sorted(one["status"] for one in rows(tmp_path / "all/metrics.csv"))[2:]
        == ["trained on"] * 2
    )

    other = table(HEADING, row(35), row(36))
    assert "other cases" in lungnode("train", other, "--out", out, exit_code=1)
    assert open_model(out) == model


@pytest.mark.usefixtures("worker_thread")
def test_the_nodes_corrections_are_data_to_train_on(mice, lungnode, rows, tmp_path, monkeypatch):
    monkeypatch.setattr(fine_tuning, "_SHARE_OF_TIME", {"locator": 1})
    home, out = ("--home", tmp_path / "home"), tmp_path / "ours"
    for seed in (32, 34, 36):
        write_series(mice[seed].scan, tmp_path / "scans" / str(seed), PatientID=f"M{seed}")
    lungnode("import", tmp_path / "scans", *home)
    for seed in (32, 34):
        (result,) = json.loads(
            lungnode("results", "--mouse", f"M{seed}", "--format", "json", *home)
        )
        write_labels(mice[seed].lungs, tmp_path / f"{seed}.nii")
        lungnode("correct", result["result_id"], tmp_path / f"{seed}.nii", *home)
    lungnode("train", "--corrections", "--out", out, "--steps", 1, "--simulated", 0, *home)
    assert sorted(one["subject"] for one in rows(out / "split.csv")) == ["M32", "M34"]
    (held_out,) = rows(out / "held-out/new/metrics.csv")
    assert 0.9 < float(held_out["dice_both"]) < 1


def test_each_problem_in_the_data_is_named_before_training(table, mice, lungnode, tmp_path):
    lungs = mice[32].lungs
    write_labels(
        Volume(np.array([0, 2, 1], np.uint8)[lungs.voxels], lungs.grid),
        table.folder / "swapped.nii",
    )
    speck = np.zeros_like(lungs.voxels)
    speck[40:44, 40:44, 40:44] = 1
    write_labels(Volume(speck, lungs.grid), table.folder / "speck.nii")
    cases = table(
        HEADING,
        row(31),
        row(31, "twin"),
        row(32, labels="swapped.nii"),
        row(33, labels="speck.nii"),
    )
    output = lungnode("train", cases, "--out", tmp_path / "out", exit_code=1)
    for problem in ("the same as that of Row", "lies to the right", "measure 1 mm³"):
        assert problem in output
    assert not list((tmp_path / "out").rglob("*.npz"))


def test_a_folder_with_other_files_is_not_trained_into(table, lungnode):
    cases = table(HEADING, row(31), row(32))
    assert "already holds files" in lungnode("train", cases, "--out", table.folder, exit_code=1)


@pytest.mark.parametrize("turn", [(1, 1, 1), (-1, -1, 1), (-1, 1, -1)])
def test_labels_alone_tell_how_an_animal_lies(mice, monkeypatch, turn):
    monkeypatch.setattr(fine_tuning, "locate", lambda *_: [])
    scan, model = mice[31].scan, open_model(SHIPPED_MODELS / "mouse")
    turned = Grid.centred(scan.grid.shape, (3, 4, 5), np.diag(turn) @ scan.grid.steps_mm)
    labelling = Labelling.of(mice[31].lungs.voxels)
    chest, doubt = fine_tuning.prepare_chest(
        Volume(scan.voxels, turned), labelling, True, load_profile("mouse"), model
    )
    assert "labels' shape" in doubt
    assert chest.lung.grid.steps_mm == pytest.approx(scan.grid.steps_mm, abs=0.1)
    right_mm, left_mm = (
        chest.lung.grid.places_mm(chest.leftness.voxels == side) for side in (-1, 1)
    )
    assert right_mm[:, 0].mean() < 0 < left_mm[:, 0].mean()


def test_the_papers_view_network_has_its_parameter_count():
    members = paper_members(64, 0.05, GreyGuess(802, 2250))
    assert build_paper_unet(members["axial"]).count_params() == 34_535_875


def test_the_papers_recipe_needs_heart_and_airways(table, mice, lungnode, tmp_path):
    for seed in (31, 32):
        write_labels(mice[seed].lungs, table.folder / f"{seed}-labels.nii.gz")
    cases = table(HEADING, row(31), row(32))
    assert "heart (3)" in lungnode(
        "train", cases, "--out", tmp_path / "out", "--recipe", "paper", exit_code=1
    )


def blocks(seed):
    """Return a chest of four blocks, which tiny networks learn in a few steps."""
    rng, tissues = np.random.default_rng(seed), np.zeros((80, 80, 80), np.uint8)
    tissues[20:60, 24:56, 12:32], tissues[20:60, 24:56, 50:64] = RIGHT, LEFT
    tissues[20:60, 20:36, 34:48], tissues[10:70, 44:58, 35:47] = HEART, AIRWAY
    hu = np.array([-150, -650, -400, 50, -1000])[tissues] + rng.normal(0, 10, tissues.shape)
    grid = Grid.centred(tissues.shape, (0, 0, 0), AXIAL_STEPS / 4)
    return SimulatedScan(Volume(hu.astype(np.int16), grid), Volume(tissues, grid), GreyScale())


@pytest.mark.usefixtures("worker_thread")
def test_the_papers_recipe_runs_from_data_to_a_served_result(lungnode, tmp_path, monkeypatch):
    monkeypatch.setattr("inference.paper.recipe._LEARNING_RATE", 0.0005)
    monkeypatch.setattr("inference.paper.recipe._COARSE_BATCH", 4)
    monkeypatch.setattr("inference.paper.steps.COARSE_PIXELS", 32)
    monkeypatch.setattr("inference.paper.steps._LEVELS", 3)
    cases, out = (
        write_cases({n: blocks(n) for n in range(4)}, tmp_path / "lab"),
        tmp_path / "theirs",
    )
    lungnode(
        "train",
        cases,
        "--out",
        out,
        "--recipe",
        "paper",
        "--width",
        4,
        "--most-epochs",
        5,
        "--no-folds",
    )

    member = open_model(out).card.members["axial"]
    sided = build_paper_unet(member)
    whole = build_paper_unet(member.model_copy(update={"outputs": ("lungs",)}))
    load_weights(sided, out / "axial.npz")
    load_weights(whole, out / "training/model/training/axial-whole-lung.npz")
    for after, before in zip(
        *(u.get_layer(ENCODER).get_weights() for u in (sided, whole)), strict=True
    ):
        assert (after == before).all()
    assert (sided.layers[2].get_weights()[0] != whole.layers[2].get_weights()[0]).any()

    write_series(blocks(9).scan, tmp_path / "scan", PatientID="M9")
    monkeypatch.setenv("LUNGNODE_MODEL", str(out))
    lungnode("import", tmp_path / "scan", "--home", tmp_path / "home")
    (result,) = json.loads(lungnode("results", "--home", tmp_path / "home", "--format", "json"))
    assert (result["model"]["name"], result["calibration"]["method"]) == (
        "theirs",
        "airway-mean-heart",
    )
    assert result["regions"]["both"]["organ_mm3"] == pytest.approx(680, rel=0.2)

    assert not [flag for flag in result["flags"] if "highest grey" in flag]
    scan = blocks(9).scan
    saturated = Volume(scan.voxels.clip(max=40), scan.grid)
    (chest,) = segment(saturated, load_profile("mouse"), open_model(out))
    assert [flag for flag in chest.findings.flags if "highest grey" in flag]


def test_five_folds_test_each_mouse_once_and_set_the_final_networks_epochs(tmp_path, monkeypatch):
    fits = []

    def fit(self, training, validation, epochs, title):
        fits.append(({one.subject for one in (*training, *validation)}, epochs))
        return len(fits)

    monkeypatch.setattr(recipe._Training, "_fit", fit)
    monkeypatch.setattr(recipe._Training, "_dice_by_threshold", lambda *_: np.eye(19)[[3, 9, 14]])
    (tmp_path / "training").mkdir()
    coarse = paper_members(1, 0.05, GreyGuess(802, 2250))["coarse"]
    scans = [PreparedScan(tmp_path, f"m{n % 10}", True) for n in range(20)]
    member = recipe._Training(
        "coarse", coarse, None, recipe.Recipe(tmp_path, 50, 0, print, True)
    ).run(scans)
    *folds, (everyone, epochs) = fits
    assert sorted(mouse for seen, _ in folds for mouse in everyone - seen) == sorted(everyone)
    assert (len(folds), len(everyone), epochs) == (5, 10, 3)
    assert member.thresholds == pytest.approx((0.2, 0.5, 0.75))
