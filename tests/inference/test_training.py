import shutil
import subprocess
import sys
import threading
from functools import partial
from itertools import islice

import keras
import numpy as np
import pytest
from scipy.special import softmax

from inference.card import SHIPPED_MODELS, VIEWS, open_model, read_card, weights_path, write_card
from inference.labels import HEART
from inference.networks.runner import Network, load_networks
from inference.networks.unet import build_unet, save_weights
from inference.results import LEFT, RIGHT, AnalysisError
from inference.training import losses, samples
from inference.training.__main__ import train as rebuild
from inference.training.blots import draw_blots
from inference.training.plan import Plan, Progress
from inference.training.scenes import draw_simulated_scene
from inference.training.supply import batches, batches_for_gpu
from inference.training.targets import EITHER_LUNG, NOT_LUNG
from inference.training.trainer import train_stage

BRIEF = Plan(steps=25, learning_rate=0.05, uses=6, precision="float32")
train = partial(train_stage, draw_scene=draw_simulated_scene, report=print)


@pytest.fixture
def tiny(tmp_path):
    """A model folder with narrow, untrained networks that see a whole chest in few voxels."""
    card, folder = open_model(SHIPPED_MODELS / "mouse").card, tmp_path / "tiny"
    small = {"widths": (8, 8), "window_voxels": 16, "voxel_mm": 1.2}
    members = {name: member.model_copy(update=small) for name, member in card.members.items()}
    folder.mkdir()
    write_card(card.model_copy(update={"members": members}), folder)
    keras.utils.set_random_seed(0)
    for name, member in members.items():
        save_weights(build_unet(member), weights_path(folder, name))
    return open_model(folder)


def test_training_lowers_the_loss_on_a_new_mouse_and_a_seed_repeats_it(tiny, tmp_path):
    members = tiny.card.members
    image, labels = samples.coarse_example(members, draw_simulated_scene, np.random.default_rng(99))

    def loss(folder):
        network = Network(members["coarse"], weights_path(folder, "coarse"), "float32")
        return float(losses.coarse_loss(labels[None], network(image[None])))

    before, twin = loss(tiny.path), shutil.copytree(tiny.path, tmp_path / "twin")
    for folder in (tiny.path, twin):
        train("coarse", folder, BRIEF)
    assert loss(tiny.path) < 0.7 * before
    assert loss(twin) == pytest.approx(loss(tiny.path), rel=1e-3)


@pytest.mark.parametrize(
    ("stage", "trained"), [("locator", {"locator"}), ("views", {"axial", "coronal", "sagittal"})]
)
def test_a_stage_goes_on_from_where_it_stopped_and_changes_only_its_own(tiny, stage, trained):
    def weights():
        return {path.stem: np.load(path)["arr_0"] for path in tiny.path.glob("*.npz")}

    before = weights()
    Progress(share=0.5, steps=1000).save(tiny.path, stage)
    for _ in range(2):
        train(stage, tiny.path, BRIEF.model_copy(update={"steps": 1025, "batch_size": 1}))
    assert Progress.load(tiny.path, stage).steps == 1025
    assert {name for name, after in weights().items() if (after != before[name]).any()} == trained
    assert open_model(tiny.path).sha256 != tiny.sha256


def test_a_rebuilt_model_does_not_claim_the_shipped_ones_validation(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("inference.training.trainer.train_stage", lambda *_: None)
    for folder, members in ((tmp_path / "new", SHIPPED_MODELS / "mouse"), (tiny.path, tiny.path)):
        expected = read_card(members).members
        rebuild(folder)
        assert (read_card(folder).validated_on, read_card(folder).members) == ("nothing", expected)


def test_a_card_keeps_its_validation_only_while_its_weights_stay(tiny, monkeypatch):
    monkeypatch.setattr("inference.training.trainer.train_stage", lambda *_: None)
    Progress(share=1).save(tiny.path, "coarse")
    rebuild(tiny.path, ["coarse"])
    assert read_card(tiny.path) == tiny.card
    rebuild(tiny.path, ["coarse", "views"])
    assert read_card(tiny.path).validated_on == "nothing"


def test_a_model_of_format_1_still_opens_and_trains(tiny):
    members = dict(tiny.card.members)
    members["coarse"] = members["coarse"].model_copy(update={"inputs": ("image",)})
    for name in VIEWS:
        members[name] = members[name].model_copy(update={"outputs": ("other", "right", "left")})
    write_card(tiny.card.model_copy(update={"format": 1, "members": members}), tiny.path)
    for name, member in members.items():
        save_weights(build_unet(member), weights_path(tiny.path, name))
    old = open_model(tiny.path)
    train("views", tiny.path, BRIEF.model_copy(update={"steps": 2, "batch_size": 1}))
    new = open_model(tiny.path)
    assert new.sha256 != old.sha256
    assert load_networks(new)["axial"](np.zeros((1, 16, 16, 5))).shape == (1, 16, 16, 3)


@pytest.mark.parametrize(
    ("label", "allowed"),
    [(0, [0]), (HEART, [0]), (NOT_LUNG, [0]), (RIGHT, [1]), (LEFT, [2]), (EITHER_LUNG, [1, 2])],
)
def test_a_vague_label_is_met_by_any_class_that_it_allows(label, allowed):
    logits = np.array([[0.3, -1.2, 2.0]], np.float32)
    expected = -30 * np.log(softmax(logits[0])[allowed].sum())
    assert float(losses.side_loss(np.array([label]), logits)) == pytest.approx(expected, rel=1e-5)
    odds = np.reshape(np.float32([np.logaddexp(-1.2, 2.0) - 0.3, 2.0 + 1.2]), (2, 1, 1))
    assert float(losses.view_loss(np.array([[label]]), odds)) == pytest.approx(expected, rel=1e-5)


def test_examples_are_used_as_often_as_asked_and_picked_from_the_newer_half():
    examples = ((np.array(n), np.array(-n)) for n in range(3000))
    images, targets = map(
        np.concatenate, zip(*batches(examples, 4, 3, np.random.default_rng(0)), strict=True)
    )
    assert len(images) == pytest.approx(9000, rel=0.01)
    assert len(set(images) & set(range(1500))) > 1400
    assert 1400 < images[-200:].min() < 1700
    assert (targets == -images).all()


def test_a_gpus_batches_shift_images_with_their_labels_and_pass_on_a_failure():
    def examples():
        for n in range(40):
            labels = np.zeros((12, 12, 12), np.uint8)
            labels[6, 6, 6] = n + 1
            yield np.stack([labels, -1.0 * labels], axis=-1), labels
        enough.wait(60)
        raise MemoryError

    enough = threading.Event()
    supply = batches_for_gpu(examples(), 2, 5, True, np.random.default_rng(0))
    images, targets = map(np.concatenate, zip(*islice(supply, 60), strict=True))
    assert (images[..., 0] == targets).all()
    assert len(np.unique(np.argwhere(targets)[:, 1:], axis=0)) > 50
    enough.set()
    with pytest.raises(MemoryError):
        list(supply)


def test_a_stage_trains_when_it_is_fed_as_a_gpu_is(tiny, monkeypatch):
    monkeypatch.setattr("inference.training.trainer.has_gpu", lambda: True)
    path = weights_path(tiny.path, "locator")
    before = path.read_bytes()
    train("locator", tiny.path, Plan(minutes=0.001, batch_size=1, uses=50, precision="float32"))
    assert path.read_bytes() != before
    assert Progress.load(tiny.path, "locator").share == 1


def test_a_run_that_diverges_stops_and_keeps_its_last_weights(tiny):
    before = weights_path(tiny.path, "coarse").read_bytes()
    with pytest.raises(RuntimeError, match="diverged"):
        train("coarse", tiny.path, BRIEF.model_copy(update={"learning_rate": 1e30, "uses": 50}))
    assert weights_path(tiny.path, "coarse").read_bytes() == before


def test_a_killed_trainer_leaves_no_worker_behind():
    script = """
import os
from inference.training.supply import drawing_pool
with drawing_pool(1) as pool:
    print(pool.submit(abs, -7).result(), flush=True)
    os._exit(0)
"""
    # The output ends only when every process that inherited it has.
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert ended.stdout.split() == [b"7"]


def test_a_model_folder_that_is_incomplete_or_unfit_is_refused(tiny):
    weights_path(tiny.path, "axial").write_bytes(weights_path(tiny.path, "coarse").read_bytes())
    with pytest.raises(AnalysisError, match=r"axial\.npz does not fit"):
        load_networks(open_model(tiny.path))
    weights_path(tiny.path, "axial").unlink()
    with pytest.raises(AnalysisError, match="not a usable model folder"):
        open_model(tiny.path)


def test_weights_that_hold_code_are_not_run(tiny):
    np.savez(weights_path(tiny.path, "axial"), np.array([print], object))
    with pytest.raises(AnalysisError, match="allow_pickle"):
        load_networks(open_model(tiny.path))


def test_some_blots_fill_the_base_and_spare_the_apex():
    fields = [draw_blots(np.random.default_rng(seed), 50).field for seed in range(100)]
    base, apex = (np.array([[x_mm, 0, z_mm] for x_mm in range(-6, 7)]) for z_mm in (-10, 10))
    filled = [(one.nearest(base) > 0).all() and (one.nearest(apex) < 0).all() for one in fields]
    assert 20 <= sum(filled) <= 40
