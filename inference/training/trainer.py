"""Trains one stage of a model folder, from its weights if it has any."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import keras
import numpy as np

from inference.card import VIEWS, Member, read_card, weights_path
from inference.human.samples import DrawSubject, guide_examples, lobe_examples, lung_examples
from inference.labels import CHEST_PARTS
from inference.networks.building import build_network
from inference.networks.inputs import coarse_opinion, opinion_on, view_channels
from inference.networks.refining import corrections
from inference.networks.runner import Network, fastest_precision, has_gpu
from inference.networks.unet import load_weights, save_weights
from inference.training import losses, samples
from inference.training.plan import HUMAN_STAGES, Plan, Progress
from inference.training.scenes import DrawScene
from inference.training.schedule import Report, Schedule
from inference.training.supply import Example, batches, batches_for_gpu, drawing_pool, drawn
from inference.volume import Grid, Volume

# What draws an example, its loss, and how many examples weigh as much as a coarse one.
_RECIPES: dict[str, tuple[Callable[..., Any], Callable[..., Any], int]] = {
    "locator": (samples.locator_example, losses.locator_loss, 2),
    "coarse": (samples.coarse_example, losses.coarse_loss, 1),
    "views": (samples.view_example, losses.view_loss, 4),
    "lungs": (lung_examples, losses.side_loss, 3),
    "lobes": (lobe_examples, losses.lobe_loss, 1),
    "guide": (guide_examples, losses.side_loss, 1),
}


def train_stage(
    stage: str, folder: Path, plan: Plan, draw_scene: DrawScene | DrawSubject, report: Report
) -> None:
    """Go on from where the stage last stopped. A finished stage is left as it is."""
    done = Progress.load(folder, stage)
    if done.share >= 1:
        return
    keras.utils.set_random_seed(plan.seed)
    members, names = dict(read_card(folder).members), VIEWS if stage == "views" else (stage,)
    for name in names if plan.window_voxels else ():
        members[name] = members[name].model_copy(update={"window_voxels": plan.window_voxels})
    draw, loss, examples_per_volume = _RECIPES[stage]
    batch_size = examples_per_volume * plan.batch_size
    if members[names[0]].architecture == "densenet":
        batch_size = 1  # One cube takes 5 GB.
    seed = (plan.seed, list(_RECIPES).index(stage), done.steps)
    rng, precision = np.random.default_rng(seed), plan.precision or fastest_precision()

    with drawing_pool(plan.workers) as pool:
        examples = drawn(pool, partial(draw, members, draw_scene), seed, 4 * plan.workers)
        unets = {
            weights_path(folder, name): build_network(members[name], precision) for name in names
        }
        for path in filter(Path.exists, unets):
            load_weights(unets[path], path)
        model = next(iter(unets.values()))
        if stage in HUMAN_STAGES:
            examples = chain.from_iterable(examples)
        if stage == "views":
            coarse = Network(members["coarse"], weights_path(folder, "coarse"), precision)
            triples = partial(_view_triples, coarse, rng.spawn(1)[0])
            examples = chain.from_iterable(map(triples, examples))
            model = _side_by_side(list(unets.values()), members[names[0]])

        def save() -> None:
            for path, unet in unets.items():
                save_weights(unet, path)

        if members[names[0]].is_compact:
            model.compile(keras.optimizers.Muon(weight_decay=0.1, global_clipnorm=1.0), loss)
        else:
            model.compile(keras.optimizers.Adam(), partial(losses.dice_loss, stage == "lobes"))
        # Left to the first step, this would make TensorFlow trace the whole graph twice.
        model.optimizer.build(model.trainable_variables)
        schedule = Schedule(stage, folder, plan, save, report)
        supply = batches(examples, batch_size, plan.uses, rng)
        if has_gpu() and not plan.steps:
            shifted = stage in ("locator", "coarse")
            supply = batches_for_gpu(examples, batch_size, plan.uses, shifted, rng)
        model.fit(
            supply,
            steps_per_epoch=schedule.steps_per_round,
            epochs=10**9,
            shuffle=False,
            verbose=0,
            callbacks=[schedule],
        )


def _side_by_side(unets: list[keras.Model], member: Member) -> keras.Model:
    """Return one model that trains all views at each step."""
    images = keras.Input((len(unets), len(member.inputs), None, None))
    more = [
        keras.ops.stack(corrections(unet, member, keras.ops.unstack(images[:, n], axis=1)), 1)
        for n, unet in enumerate(unets)
    ]
    return keras.Model(images, images[:, :, -2:] + keras.ops.stack(more, 1))


def _view_triples(
    coarse: Network, rng: np.random.Generator, example: tuple[Volume, list[samples.Slab]]
) -> Iterator[Example]:
    """Yield examples of one slice per view, each with the coarse network's real mistakes."""
    image, slabs = example
    logits = coarse(image.voxels[None])[0]
    lung, leftness = coarse_opinion(logits, np.isin(logits.argmax(axis=-1), CHEST_PARTS))
    # Real scans fool the coarse network more than simulated ones, so it is sometimes misplaced.
    slip_mm = rng.normal(0, 0.12, 3) * (rng.random() < 0.2)
    grid = Grid(image.grid.shape, image.grid.origin_mm + slip_mm, image.grid.steps_mm)
    slices = slice(1, samples.SLAB_SLICES - 1)
    for first in range(0, len(slabs), len(VIEWS)):
        images, targets = [], []
        for slab in slabs[first : first + len(VIEWS)]:
            opinion = opinion_on(slab.image.grid, lung, leftness, grid)
            channels = view_channels(slab.image.voxels, opinion, slices)
            images.append(np.stack(channels, 1, dtype=np.float16))
            targets.append(slab.labels[slices])
        yield from zip(np.stack(images, 1), np.stack(targets, 1), strict=True)
