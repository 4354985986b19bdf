"""TensorFlow's oneDNN has reference kernels, which are right but hundreds of times too slow."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inference.card import SHIPPED_MODELS, open_model, weights_path
from inference.networks import unet
from inference.networks.inputs import even_batches

WITH_AVX2 = """
from inference.card import SHIPPED_MODELS, open_model
from inference.networks import unet
from inference.networks.building import build_network
from inference.networks import runner
from inference.pipeline import warm_up
import numpy as np

unet._HAS_AVX_512 = False
runner.fastest_precision = lambda: "float32"
model = open_model(SHIPPED_MODELS / "mouse")
warm_up(model)
for architecture in ("residual", "densenet"):
    small = {"architecture": architecture, "widths": (8,)}
    network = build_network(model.card.members["coarse"].model_copy(update=small), "float32")
    network.compile("sgd", "mse")
    network.train_on_batch(np.ones((2, 16, 16, 16, 2)), np.ones((2, 16, 16, 16, 7)))
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="AVX2 is of x86 processors")
def test_a_processor_with_only_avx2_warms_up_and_learns_with_fast_kernels():
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "ONEDNN_VERBOSE": "1"}
    environment["CUDA_VISIBLE_DEVICES"] = "-1"
    environment.pop("TF_ENABLE_ONEDNN_OPTS", None)
    command = [sys.executable, "-c", WITH_AVX2]
    log = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    kernels = [line for line in log.stdout.splitlines() if ",convolution," in line]
    assert any("backward_weights" in line for line in kernels)
    assert not [line for line in kernels if ",convolution,ref" in line]


def test_padding_apart_changes_no_logit(monkeypatch):
    monkeypatch.setattr(unet, "_HAS_AVX_512", False)
    model = open_model(SHIPPED_MODELS / "mouse")
    network = unet.build_unet(model.card.members["locator"])
    unet.load_weights(network, weights_path(model.path, "locator"))
    image = np.random.default_rng(0).normal(size=(1, 32, 48, 32, 1))
    assert np.allclose(network(image, training=True), network(image), atol=1e-3)


@given(st.integers(2, 2000), st.integers(3, 32))
def test_batches_hold_every_slice_in_order_and_none_alone(count, most):
    batches = even_batches(count, most)
    assert np.concatenate(batches).tolist() == list(range(count))
    assert all(1 < len(batch) <= most for batch in batches)
