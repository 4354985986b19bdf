"""How the coarse network's opinion and the views' corrections become one outline."""

from types import SimpleNamespace

import numpy as np
import pytest
from keras import ops
from scipy.special import expit, softmax

from inference.card import SHIPPED_MODELS, read_card
from inference.networks.ensembles import poll_views
from inference.networks.inputs import SURE_LOGIT, coarse_channels, coarse_opinion, scaled

MEMBERS = read_card(SHIPPED_MODELS / "mouse").members
SHAPE = (16, 48, 80)
INNER = np.s_[2:-3, 2:-3, 2:-3]


def view(answer, member=MEMBERS["axial"]):
    return SimpleNamespace(member=member, on_device=lambda batch: ops.stack(answer(batch), -1))


def everywhere(value):
    return np.full(SHAPE, value, np.float32)


@pytest.mark.parametrize("axis", range(3))
def test_half_of_a_correction_lands_on_its_own_voxels_in_the_skipped_slices_too(axis):
    ramp = np.einsum("a...,a", np.indices(SHAPE), [0.3, -0.2, 0.1]).astype(np.float32)
    echo = view(lambda batch: [batch[..., 1], -(batch[..., 0] + batch[..., 2])])
    lung, leftness, _ = poll_views({axis: echo}, [ramp, everywhere(1), everywhere(-2)])
    np.testing.assert_allclose(lung[INNER], 1 + ramp[INNER] / 2, atol=1e-5)
    np.testing.assert_allclose(leftness[INNER], -2 - ramp[INNER], atol=1e-5)


@pytest.mark.parametrize(("wild", "is_disputed"), [(-50.0, True), (-0.5, False)])
def test_one_wild_view_is_outvoted_and_reported(wild, is_disputed):
    def adding(more):
        return view(lambda batch: [0 * batch[..., 0] + more, 0 * batch[..., 0]])

    views = dict(enumerate(map(adding, (4.0, wild, 2.0))))
    lung, _, disputed = poll_views(views, [everywhere(0), everywhere(1), everywhere(0)])
    np.testing.assert_allclose(lung[INNER], 2)
    assert (disputed[INNER] == is_disputed).all()


def test_a_view_of_format_1_that_repeats_its_probabilities_changes_nothing():
    def repeat(batch):
        right, left = batch[..., 3], batch[..., 4]
        return [ops.log(share) for share in (1 - right - left, right, left)]

    member = MEMBERS["axial"].model_copy(update={"outputs": ("other", "right", "left")})
    inputs = [everywhere(0), everywhere(1.5), everywhere(-7)]
    lung, leftness, _ = poll_views({0: view(repeat, member)}, inputs)
    np.testing.assert_allclose(lung, 1.5, atol=1e-3)
    np.testing.assert_allclose(leftness, -7, atol=1e-3)


def test_the_coarse_opinion_is_its_probabilities_near_the_chest_and_no_lung_elsewhere():
    logits = np.random.default_rng(0).normal(0, 1.5, (9, 4, 4, 7)).astype(np.float32)
    chest = np.zeros((9, 4, 4), bool)
    chest[:3] = True
    lung, leftness = coarse_opinion(logits, chest)
    right, left = np.moveaxis(softmax(logits[:5], axis=-1)[..., 1:3], -1, 0)
    np.testing.assert_allclose(expit(lung[:5]), right + left, atol=1e-5)
    np.testing.assert_allclose(expit(leftness[:5]), left / (right + left), atol=1e-5)
    assert (lung[5:] == -SURE_LOGIT).all()


def test_the_soft_tissue_window_ignores_an_error_in_the_grey_scale():
    hu = np.random.default_rng(0).choice([-1000.0, -500, 20, 50, 50, 80, 1500], (20, 20, 20))
    right, wrong = (coarse_channels(MEMBERS["coarse"], scaled(hu + off)) for off in (0, 70))
    np.testing.assert_allclose(wrong[..., 1], right[..., 1], atol=1e-4)
    image_step, soft_step = right[hu == 80][0] - right[hu == 20][0]
    assert soft_step > 7 * image_step
