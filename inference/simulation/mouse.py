"""Draws a whole animal."""

import numpy as np

from inference.labels import HEART_HU, LUNGS, MUSCLE_HU
from inference.results import LEFT, RIGHT
from inference.simulation.disease import Condition, draw_parenchyma
from inference.simulation.fields import draw_noise
from inference.simulation.render import Mouse, survey
from inference.simulation.shapes import NODULE, Shapes
from inference.simulation.skeleton import add_skeleton
from inference.simulation.trees import add_trees
from inference.simulation.trunk import draw_build, draw_trunk
from inference.simulation.viscera import Densities, add_belly, add_mediastinum

_CHEST_MM = ((-9, -8, -13), (9, 8, 9))


def draw_mouse(seed: int, condition: Condition, irregularity: float = 0.0) -> Mouse:
    """A seed is one animal: it keeps its anatomy, and its pattern of disease, in any condition."""
    body_rng, organ_rng, lung_rng, tree_rng = np.random.default_rng(seed).spawn(4)
    densities = _draw_densities(body_rng, condition.contrast_hu)
    parenchyma = draw_parenchyma(lung_rng, condition, densities.liver_hu, densities.muscle_hu)
    # Scarred lung shrinks by a varying amount, and the other side takes up the room.
    left_risk = parenchyma.lobe_risk[0] - parenchyma.lobe_risk[1:].mean()
    left_loss = condition.fibrosis * np.tanh(left_risk / 2) * lung_rng.uniform(0, 0.9)
    swelling = condition.fibrosis * lung_rng.normal(0, 0.35) + 0.5 * condition.emphysema
    build = draw_build(body_rng, condition.inspiration + swelling, float(left_loss))
    wobble_mm = build.wobble_mm * (1 + 0.7 * irregularity)
    build = build._replace(irregularity=irregularity, wobble_mm=wobble_mm)
    trunk = draw_trunk(body_rng)

    shapes = Shapes()
    add_skeleton(shapes, trunk, build, body_rng)
    hila = add_mediastinum(shapes, trunk, build, densities, organ_rng)
    add_belly(shapes, trunk, build, densities, organ_rng)
    tile, motion_mm = draw_noise(body_rng), float(condition.motion_mm)
    mouse = Mouse(trunk, build, shapes.indexed(), tile, densities, parenchyma, motion_mm)

    places = tree_rng.uniform(*_CHEST_MM, (12_000, 3))
    labels, _ = survey(mouse, places)
    add_trees(shapes, hila, places[labels == RIGHT], places[labels == LEFT], tree_rng)
    places = places[np.isin(labels, LUNGS)]
    radii_mm = 0.3 + lung_rng.exponential(0.6, condition.tumours).clip(max=3)
    shapes.ball(NODULE, lung_rng.choice(places, condition.tumours), radii_mm, 0)
    mouse = mouse._replace(shapes=shapes.indexed())
    if condition.fibrosis == 0:
        return mouse
    threshold = float(np.quantile(survey(mouse, places)[1], 1 - 0.75 * condition.fibrosis**1.3))
    return mouse._replace(parenchyma=parenchyma._replace(threshold=threshold))


def _draw_densities(rng: np.random.Generator, contrast_hu: float) -> Densities:
    uniform, normal = rng.uniform, rng.normal
    muscle_hu, inner_fat = normal(MUSCLE_HU, 7), rng.beta(1.2, 2.5)
    return Densities(
        muscle_hu=muscle_hu,
        fat_hu=uniform(-400, -90),
        liver_hu=normal(60, 18) + contrast_hu * uniform(0, 0.9),
        blood_hu=HEART_HU + contrast_hu,
        heart_hu=HEART_HU + 0.4 * contrast_hu,
        mediastinum_hu=normal(35, 15),
        cortex_hu=uniform(900, 4400),
        marrow_share=uniform(0.25, 0.9),
        marbling=uniform(0, 0.2) + 0.45 * inner_fat * rng.random(),
        inner_fat=inner_fat,
        mottle_hu=uniform(0, 12),
        bone_shadow_hu=normal(20, 50) * (rng.random() < 0.5),
    )
