"""Ribs, shoulders, limbs and skull: the cage that bounds the lungs, and bones that mimic it."""

import numpy as np

from inference.simulation.shapes import BONE, FLESH, ORGAN, Shapes
from inference.simulation.trunk import CAGE, SPINE, WALL, Build, along, on_cage
from inference.volume import Array

_RIB_HEADS_Z_MM = np.array([8.8, 7.6, 6.3, 5, 3.6, 2.1, 0.6, -1, -2.7, -4.6, -6.7, -8.9, -11.2])
_RIB_DROPS_MM = np.array([0, 0.7, 1.4, 2.3, 3.2, 3.9, 4.5, 5, 5.3, 5.4, 5, 4, 3])
_RIB_ENDS_DEGREES = np.array([130, 130, 130, 128, 126, 124, 122, 120, 116, 112, 105, 92, 70])
_STERNAL_JOINTS_Z_MM = np.array([9, 6.3, 3.8, 1.6, -0.2, -1.5, -2.3, -3.8, -5.6, -7.8])
_CARTILAGE_ENDS_DEGREES = np.array([175] * 7 + [165, 152, 140])


def add_skeleton(shapes: Shapes, trunk: Array, build: Build, rng: np.random.Generator) -> None:
    """A bone's `hu` is its density as a share of the cortex's."""
    _add_cage(shapes, trunk, build, rng)
    _add_head(shapes, rng)
    raised, spread = rng.uniform(-0.6, 1), rng.uniform(0, 1)
    for side in (-1, 1):
        _add_foreleg(shapes, trunk, side, raised + rng.normal(0, 0.15), spread, rng)
        _add_hind_leg(shapes, side, rng)
    if rng.random() < 0.06:
        _add_transponder(shapes, trunk, rng)


def _add_cage(shapes: Shapes, trunk: Array, build: Build, rng: np.random.Generator) -> None:
    radius_mm, droop = rng.uniform(0.14, 0.32), rng.uniform(0.35, 1.35)
    outwards_mm, calcified = radius_mm * rng.uniform(0.4, 2.0), rng.uniform(0.03, 0.75)
    heads_z_mm = _RIB_HEADS_Z_MM + rng.normal(0, 0.4)
    for rib, head_z_mm in enumerate(heads_z_mm):
        for side in (-1, 1):
            degrees = np.linspace(14, _RIB_ENDS_DEGREES[rib], 10)
            drop_mm = _RIB_DROPS_MM[rib] * droop + rng.normal(0, 0.12)
            z_mm = head_z_mm - drop_mm * np.interp(degrees, (14, 45, 90, 130), (0, 0.3, 1, 1.25))
            points = on_cage(trunk, build, side * np.radians(degrees), z_mm, outwards_mm)
            head = (side * 0.7, float(along(trunk, SPINE, head_z_mm)) + 1.1, head_z_mm)
            shapes.chain(BONE, np.vstack([head, points]), radius_mm * np.linspace(1.2, 0.9, 11), 1)
            if rib < len(_STERNAL_JOINTS_Z_MM):
                degrees = np.linspace(degrees[-1], _CARTILAGE_ENDS_DEGREES[rib], 6)
                rise = np.linspace(0, 1, 6) ** 1.5
                z_mm = z_mm[-1] + (_STERNAL_JOINTS_Z_MM[rib] - z_mm[-1]) * rise
                points = on_cage(trunk, build, side * np.radians(degrees), z_mm, outwards_mm + 0.2)
                shapes.chain(BONE, points, radius_mm * 0.9, calcified * rng.uniform(0.7, 1.2))

    joints_z_mm = np.array([11, 6.3, 3.8, 1.6, -0.2, -2.0, -5.5])
    tops, bottoms = [
        np.stack([0 * z_mm, along(trunk, CAGE + 1, z_mm) - 0.5, z_mm], axis=-1)
        for z_mm in (joints_z_mm[:-1] - 0.5, joints_z_mm[1:] + 0.5)
    ]
    radius_mm = rng.uniform(0.4, 0.62)
    shapes.add(
        BONE, tops, bottoms, radius_mm, radius_mm, rng.uniform(0.5, 1), (0, rng.uniform(0, 0.5), 0)
    )

    z_mm = np.concatenate([np.arange(-50, -12, 3), heads_z_mm, np.arange(10, 17, 1.2)])
    arches = np.stack([0 * z_mm, along(trunk, SPINE, z_mm) + 3.1, z_mm], axis=-1)
    lengths_mm = np.where(z_mm == heads_z_mm[1], 2.3, rng.uniform(0.3, 1))
    shapes.add(BONE, arches, arches + np.outer(lengths_mm, (0, 1, -0.2)), 0.25, 0.17, 1)
    for side in (-1, 1):
        roots = arches + np.array([side * 1.0, -1.1, 0])
        shapes.add(BONE, roots, roots + np.array([side * 0.8, 0.1, 0]), 0.3, 0.2, 1)


def _add_foreleg(
    shapes: Shapes, trunk: Array, side: int, raised: float, spread: float, rng: np.random.Generator
) -> None:
    mirror = np.array([side, 1, 1])

    def near(x: float, y: float, z: float, scatter_mm: float = 0.4) -> Array:
        return np.asarray(rng.normal((x, y, z), scatter_mm) * mirror)

    z_mm = 2.5 + 2.5 * raised
    blade = near(4.6, float(along(trunk, CAGE, z_mm)) + 2.6 + raised, z_mm + 1, 0.3)
    shoulder = near(5.2 + spread, 0.8 * raised, 10.5 + 2 * raised)
    axis = (shoulder - blade) / np.linalg.norm(shoulder - blade)
    normal = np.array([rng.uniform(0.1, 1.3) * side, 1, 0.3])
    normal -= axis * (normal @ axis)
    normal /= np.linalg.norm(normal)
    shapes.add(BONE, blade, shoulder, 2.3, 0.6, 1, normal * 11)
    ridge = np.cross(axis, normal) * 4
    shapes.add(BONE, blade + 0.3 * normal, shoulder + normal, 0.45, 0.85, 1, ridge)
    shapes.add(FLESH, blade - 0.5 * normal, shoulder, 2.2, 2.0)
    shapes.chain(BONE, [shoulder, near(0.8, -4, 10.8)], 0.25, 1)

    upper = np.array([side * (0.1 + spread), spread - 1.1, 1.1 * raised - 0.3])
    elbow = shoulder + 10.5 * upper / np.linalg.norm(upper)
    elbow[0] = side * max(abs(elbow[0]), float(along(trunk, WALL + 2, elbow[2])) + 0.6)
    paw = elbow + near(3 * spread - 1, -5, 8, 2.5)
    shapes.chain(BONE, [shoulder, elbow, paw], (0.7, 0.5, 0.4), 1)
    shapes.chain(FLESH, [shoulder, elbow, paw], (rng.uniform(2, 3.2), 1.8, 0.7))
    if rng.random() < 0.5:  # the fold of skin that a stretched leg pulls from the flank
        flank = near(rng.uniform(6, 10), rng.uniform(-4, 1), rng.uniform(-12, -3))
        root = near(8, flank[1], 6)
        shapes.add(FLESH, flank, root, 2.5, rng.uniform(2, 5), 0, (0, rng.uniform(3, 9), 0))


def _add_hind_leg(shapes: Shapes, side: int, rng: np.random.Generator) -> None:
    joints = [(3, 5.5, -37), (3.8, 3, -47), (11, -5, -42), (9, -3, -58), (10, -8, -68)]
    points = rng.normal(joints, np.array([[0.3], [0.3], [2], [2], [2]])) * (side, 1, 1)
    shapes.chain(BONE, points, (0.8, 0.8, 0.7, 0.5, 0.5), 1)
    shapes.chain(FLESH, points[1:], (4.2, 3, 1.2, 0.8))


def _add_transponder(shapes: Shapes, trunk: Array, rng: np.random.Generator) -> None:
    """Many labs tell their mice apart by a chip of glass and copper under the skin of the back."""
    z_mm = rng.uniform(-12, 6) + np.array([0, rng.uniform(6, 10)])
    ends = np.column_stack([rng.normal(0, 1.5, 2), along(trunk, WALL, z_mm) + 0.4, z_mm])
    radius_mm = rng.uniform(0.6, 1)
    shapes.chain(FLESH, ends, radius_mm + 0.1)
    shapes.chain(BONE, ends, radius_mm, rng.uniform(2, 5))


def _add_head(shapes: Shapes, rng: np.random.Generator) -> None:
    """The skull is a shell of organs, since it holds brain and air."""
    bone_hu, soft_hu = rng.uniform(700, 2200), rng.normal(40, 20)
    for radius_mm, hu in ((4.9, bone_hu), (4.55, soft_hu)):
        shapes.add(ORGAN, (0, 2, 22), (0, 1.2, 27), radius_mm, radius_mm - 1.2, hu, (0, 0.45, 0))
    for radius_mm, hu in ((1.9, bone_hu), (1.55, rng.uniform(-800, -300))):
        shapes.add(ORGAN, (0, -0.5, 30.5), (0, -1.3, 37), radius_mm, radius_mm - 0.8, hu)
    for side in (-1, 1):
        shapes.ball(ORGAN, [(side * 3.2, -1.2, 20.5)] * 2, (1.5, 1.2), (bone_hu, -1000))
        shapes.chain(BONE, [(side * 4.3, -2, 23), (side * 2.3, -3.6, 29), (0, -3, 36)], 0.6, 1)
        ear = rng.normal((side * 8, 6, 19), 1)
        shapes.add(FLESH, (side * 5, 4, 21), ear, 2, 3.5, 0, rng.normal((side * 5, 0, 7), 2))
