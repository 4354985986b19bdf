"""The soft organs around the lungs: the mediastinum between them and the belly below."""

from typing import NamedTuple

import numpy as np

from inference.labels import AIR_HU
from inference.simulation.shapes import GUT, HEART_WALL, LUMEN, MEDIASTINUM, ORGAN, Shapes
from inference.simulation.trunk import CAGE, SPINE, Build, along, on_cage
from inference.volume import Array


class Densities(NamedTuple):
    """One animal's tissues at one tube voltage."""

    muscle_hu: float
    fat_hu: float
    liver_hu: float
    blood_hu: float
    heart_hu: float
    mediastinum_hu: float
    cortex_hu: float
    marrow_share: float
    marbling: float
    """How much fat lies between the muscles."""
    inner_fat: float
    """How much lies in the mediastinum and the belly."""
    mottle_hu: float
    bone_shadow_hu: float
    """Beam hardening darkens tissue between bones, and scatter brightens it."""


class Hila(NamedTuple):
    right: Array
    left: Array
    bronchus_mm: float
    atrium: Array


def add_mediastinum(
    shapes: Shapes, trunk: Array, build: Build, densities: Densities, rng: np.random.Generator
) -> Hila:
    uniform, normal, blood_hu = rng.uniform, rng.normal, densities.blood_hu
    shift_mm = build.midline_mm

    def before_spine(z_mm: list[float], x_mm: float | list[float], ahead_mm: list[float]) -> Array:
        z = np.array(z_mm)
        y = along(trunk, SPINE, z) - ahead_mm
        return np.stack([x_mm + normal(0, 0.12, len(z)), y + normal(0, 0.06, len(z)), z], axis=-1)

    size = uniform(0.92, 1.24)
    middle_y_mm = float(along(trunk, CAGE + 1, 1.5)) + 2.75 * size + normal(0.1, 0.25)
    middle = np.array([shift_mm + normal(0.25, 0.5), middle_y_mm, normal(1.8, 0.35)])
    middle[2] += 0.55 * (build.dome_z_mm + 1)
    to_apex = np.array([uniform(0.3, 1.4), uniform(-1.0, -0.3), uniform(-1.9, -1.0)])
    base, apex = middle - 0.45 * to_apex, middle + 1.25 * to_apex
    heart = (3.3 * size, uniform(2.0, 2.9) * size, densities.heart_hu, (0, uniform(0.05, 0.3), 0))
    shapes.add(HEART_WALL, base, apex, *heart)
    if rng.random() < 0.75:  # the pericardium rests on the diaphragm, unless lung parts them
        foot = np.array([middle[0] + normal(0.3, 0.4), middle[1] - 1.2, build.dome_z_mm - 0.7])
        shapes.add(MEDIASTINUM, middle, foot, 2.5, uniform(1, 3), densities.mediastinum_hu)
    for side in (-1, 1):
        atrium = base + normal((side * 1.6 + 0.1, 0.6, 0.7), 0.35)
        shapes.ball(MEDIASTINUM, atrium, uniform(1.0, 1.9), blood_hu)
        vena_cava = [atrium, *normal([(side * 1.9 + 0.3, -1.5, 7), (side * 2.2, -2, 12)], 0.25)]
        shapes.chain(MEDIASTINUM, vena_cava, uniform(0.45, 0.75), blood_hu)
        # With contrast agent the ventricles stand out from the muscle.
        chamber = np.array([side * 1.2, 0, 0])
        shapes.add(ORGAN, base + chamber, apex + 0.3 * chamber, 1.4, 0.6, blood_hu)
    thymus_mm, filler_hu = uniform(2.1, 3.3), densities.mediastinum_hu
    thymus = normal([(shift_mm + 0.2, -2.7, 4.6), (0.4, -2.5, 9)], 0.25)
    shapes.chain(MEDIASTINUM, thymus, (thymus_mm, 2.5), filler_hu)
    # The pericardium hangs from the breastbone, so the lungs do not meet in front of the heart.
    z = np.array([-3, 0, 3, 7])
    behind_sternum = np.stack([normal(0.5, 0.3, 4), along(trunk, CAGE + 1, z) + 0.6, z], axis=-1)
    shapes.chain(MEDIASTINUM, behind_sternum, uniform(0.8, 2.9) * uniform(0.8, 1.1, 4), filler_hu)
    for side in (-1, 1):
        neck_muscle = before_spine([3, 9], [side * 0.7, side * 1.5], [-0.4, 0])
        shapes.chain(MEDIASTINUM, neck_muscle, (0.3, uniform(0.7, 1.7)), densities.muscle_hu)
    # From the hila upwards, no lung lies between the heart and the spine.
    z_mm = [normal(1.9, 0.5), 3.6, 6, 9]
    widths_mm = uniform((0.6, 1.1, 1.2, 1.2), (1.2, 1.6, 1.5, 1.5))
    shapes.chain(MEDIASTINUM, before_spine(z_mm, 0.7, [0.9, 1.1, 1.2, 1]), widths_mm, filler_hu)

    # The aorta's arch and the azygos vein keep the left lung's apex away from the spine.
    z_mm = [-1, 2, 4.2, 6.5, 9]
    arch = before_spine(z_mm, [0.6, 1.3, 1.7, 1.8, 1.9], [0.1, 0, 0, 0.2, 0.3])
    widths_mm = uniform(0.65, 1.5) * np.array([0.3, uniform(0.5, 1), 1, 1.15, 1.15])
    shapes.chain(MEDIASTINUM, arch, widths_mm, blood_hu)
    crus_mm = uniform(0.5, 1.4)
    for side in (-1, 1):
        z_mm = [build.dome_z_mm - 4, build.dome_z_mm - 8, -16]
        crus = before_spine(z_mm, [side * 0.2, side * 0.7, side * 1.4], [0.4, 0, -0.3])
        shapes.chain(MEDIASTINUM, crus, (0.3, crus_mm, crus_mm + 0.4), densities.muscle_hu)

    z_mm = [5.5, 4, 2, 0, -2, -4, -6, -9, -14, -25]
    aorta = before_spine(z_mm, [1, 1.2, 1, 0.7, 0.5, 0.3, 0.2, 0.2, 0.2, 0], [1.3, 0.7] + [0.5] * 8)
    shapes.chain(MEDIASTINUM, aorta, uniform(0.3, 0.58), blood_hu)
    gullet = before_spine(z_mm[:7], shift_mm, [0.5, 0.6, 0.9, 1.2, 1.5, 1.9, 2.3])
    shapes.chain(MEDIASTINUM, gullet, uniform(0.05, 0.45), filler_hu)
    if rng.random() < 0.25:
        first = rng.integers(4)
        shapes.chain(ORGAN, gullet[first : first + 3], uniform(0.1, 0.3), AIR_HU)
    cava = normal((shift_mm - 1.9, -0.1, 0), 0.3)
    vena_cava = [cava + np.array(step) for step in ((0, -0.9, 2.2), (0, 0, -1), (0.2, 1.2, -7))]
    shapes.chain(MEDIASTINUM, vena_cava, uniform(0.3, 0.75), blood_hu)
    return _add_trachea(shapes, trunk, densities, shift_mm, rng)


def _add_trachea(
    shapes: Shapes, trunk: Array, densities: Densities, shift_mm: float, rng: np.random.Generator
) -> Hila:
    radius_mm, carina_z_mm = rng.uniform(0.26, 0.72), rng.normal(4.7, 0.5)
    z_mm = np.array([carina_z_mm, 6.5, 8, 10, 13, 17, 21])
    y_mm = along(trunk, SPINE, z_mm) - radius_mm - rng.uniform(0.2, 0.9) - np.arange(7) ** 2 / 22
    trachea = np.stack([np.linspace(0.5 * shift_mm + rng.normal(-0.4, 0.3), 0, 7), y_mm, z_mm], -1)
    shapes.chain(LUMEN, trachea, radius_mm)
    hila = []
    for x_mm, z_drop_mm, share in ((-1.9, 1.9, 1.0), (2.2, 2.7, 0.8)):
        z = carina_z_mm - z_drop_mm
        hilum = rng.normal((x_mm + 0.6 * shift_mm, float(along(trunk, SPINE, z)) - 0.7, z), 0.2)
        shapes.chain(LUMEN, [trachea[0], hilum], (0.85 * radius_mm * share, radius_mm * share))
        artery = [(shift_mm, -1.3, carina_z_mm - 0.6), hilum + np.array([0, -0.8, 0.4])]
        shapes.chain(MEDIASTINUM, artery, rng.uniform(0.4, 0.6), densities.blood_hu)
        hila.append(hilum)
    atrium = rng.normal((shift_mm, 0, carina_z_mm - 2.7), 0.2)
    shapes.ball(MEDIASTINUM, atrium, rng.uniform(0.4, 1.0), densities.blood_hu)
    return Hila(hila[0], hila[1], radius_mm, atrium)


def add_belly(
    shapes: Shapes, trunk: Array, build: Build, densities: Densities, rng: np.random.Generator
) -> None:
    """Gas and food just under the diaphragm are what most resembles lung outside the chest."""
    uniform, normal = rng.uniform, rng.normal
    stomach = normal((3.8, 1.4, build.dome_z_mm - 8.6), (0.7, 1.2, 1.3))
    radius_mm = uniform(2, 3.6)
    food_hu = rng.choice([normal(20, 50), uniform(-450, 0)], p=[0.7, 0.3])
    outlet = stomach + normal((-3, -2, -3), 1)
    shapes.add(GUT, stomach, outlet, radius_mm, radius_mm * 0.7, food_hu)
    specks = stomach + normal(0, radius_mm / 2.6, (rng.integers(1, 30), 3))
    sizes_mm = uniform(0.1, 0.4, len(specks))
    shapes.ball(GUT, specks, sizes_mm, rng.choice([AIR_HU, 700], len(specks)))
    if rng.random() < 0.65:
        bubble = stomach + normal(0, 0.6, 3)
        bubble_mm = radius_mm * uniform(0.2, 0.95)
        shapes.add(GUT, bubble, bubble + normal(0, 0.8, 3), bubble_mm, bubble_mm * 0.7, AIR_HU)
    for side in (-1, 1):
        kidney = normal((side * 4.6, 2.6, -20 - 1.5 * side), 0.7)
        kidney_hu = (densities.blood_hu + densities.muscle_hu) / 2
        shapes.add(GUT, kidney, kidney - np.array([0, 0, 4]), 2.7, 2.7, kidney_hu)

    loops = rng.integers(20, 45)
    angles, z_mm = uniform(0.8, 2 * np.pi - 0.8, loops), uniform(-44, -14, loops)
    starts = on_cage(trunk, build, angles, z_mm, -2.2)
    starts[:, :2] *= uniform(0.2, 1, (loops, 1))
    ends = starts + normal(0, (1.2, 1.2, 2), (loops, 3))
    radii_mm = uniform(0.7, 1.7, loops)
    shapes.add(GUT, starts, ends, radii_mm, radii_mm, normal(50, 60, loops))
    gassy = rng.random(loops) < uniform(0.05, 0.7)
    gas_mm = (radii_mm * uniform(0.3, 1.1, loops))[gassy]
    gas_hu = uniform(-1700, -300, gassy.sum()).clip(AIR_HU)
    shapes.add(GUT, starts[gassy], ends[gassy], gas_mm, gas_mm * 0.6, gas_hu)
