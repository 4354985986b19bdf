import keras
import numpy as np
import pytest

from inference.card import CARD_FILE, SHIPPED_MODELS, open_model, weights_path
from inference.networks.runner import Network, load_networks
from inference.networks.unet import build_unet, save_weights
from inference.results import AnalysisError
from inference.training import losses, samples
from inference.training.trainer import Plan, train_stage


@pytest.fixture
def tiny(tmp_path):
    """A model folder with narrow, untrained networks that see a whole chest in few voxels."""
    card = open_model(SHIPPED_MODELS / "mouse").card
    small = {"widths": (8, 8), "window_voxels": 16, "voxel_mm": 1.2}
    members = {name: member.model_copy(update=small) for name, member in card.members.items()}
    (tmp_path / CARD_FILE).write_text(
        card.model_copy(update={"members": members}).model_dump_json()
    )
    keras.utils.set_random_seed(0)
    for name, member in members.items():
        save_weights(build_unet(member), weights_path(tmp_path, name))
    return open_model(tmp_path)


def test_training_lowers_the_loss_on_a_new_mouse(tiny):
    members = tiny.card.members
    image, labels = samples.coarse_example(members, np.random.default_rng(99))

    def loss():
        network = Network(members["coarse"], weights_path(tiny.path, "coarse"), "float32")
        return float(losses.coarse_loss(labels[None], network(image[None])))

    before = loss()
    train_stage("coarse", members, tiny.path, Plan(1e-6, 2, 0.05, 1, 0, "float32"))
    assert loss() < 0.7 * before


@pytest.mark.parametrize(
    ("stage", "trained"), [("locator", {"locator"}), ("views", {"axial", "coronal", "sagittal"})]
)
def test_a_stage_changes_only_its_own_networks_and_the_models_hash(tiny, stage, trained):
    def weights():
        return {path.stem: np.load(path)["arr_0"] for path in tiny.path.glob("*.npz")}

    before = weights()
    train_stage(stage, tiny.card.members, tiny.path, Plan(1e-6, 1, 0.05, 1, 0, "float32"))
    assert {name for name, after in weights().items() if (after != before[name]).any()} == trained
    assert open_model(tiny.path).sha256 != tiny.sha256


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
