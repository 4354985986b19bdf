"""Training examples, each rendered straight onto a network's grid from a fresh scene."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from inference.card import VIEWS, Member
from inference.labels import AIR_HU
from inference.networks.inputs import POSITION_UNIT_MM, SLICE_STEP, coarse_channels, scaled, window
from inference.simulation.scans import Pose
from inference.training.scenes import DrawScene, Scene, draw_simulated_scene
from inference.training.targets import IS_CHEST, IS_LUNG
from inference.volume import Array, Grid, Volume

SLAB_SLICES = 5
SLABS_PER_VIEW = 3


@dataclass(frozen=True, eq=False)
class Slab:
    view: int
    image: Volume
    labels: Array


def locator_example(
    members: dict[str, Member], draw_scene: DrawScene, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Any part of the animal, any way up, mirrored or not. The target is a label and a position."""
    kind = rng.choice(["upright", "tumbled", "anywhere", "no animal"], p=[0.3, 0.45, 0.22, 0.03])
    offset_mm = rng.normal(0, 1.2 if kind == "upright" else 3.5, 3)
    scene: Scene
    if kind == "anywhere":
        offset_mm = rng.uniform((-14, -14, -55), (14, 14, 32))
        scene = draw_simulated_scene(rng).around(offset_mm[2], rng)
    else:
        scene = draw_simulated_scene(rng).emptied(rng) if kind == "no animal" else draw_scene(rng)
    pose = next(iter(scene.poses), Pose())
    axes = _about(pose, rng, 12) if kind == "upright" else Rotation.random(rng=rng).as_matrix()
    if kind != "upright" and rng.random() < 0.6:  # the body along a grid axis, at any roll
        axes = rng.choice(Rotation.create_group("O").as_matrix())
    mirror = np.diag([rng.choice([-1, 1]), 1, 1])
    grid = window(members["locator"], pose.centre_mm + offset_mm, axes @ mirror)
    hu, labels = scene.picture(grid, rng.uniform(0.1, 0.3), rng)

    target = np.zeros((*grid.shape, 4), np.float16)
    target[..., 0] = labels
    chest = np.argwhere(IS_CHEST[labels])
    if len(chest):
        places_mm = grid.position_mm(chest)
        centres_mm = np.array([other.centre_mm for other in scene.poses])
        owners = np.linalg.norm(places_mm[:, None] - centres_mm, axis=2).argmin(axis=1)
        for owner, other in enumerate(scene.poses):
            mine = owners == owner
            positions = (places_mm[mine] - other.centre_mm) @ other.axes / POSITION_UNIT_MM
            target[(*chest[mine].T, slice(1, None))] = positions
    return _miscalibrated(hu, 0.16, rng)[..., None].astype(np.float16), target


def coarse_example(
    members: dict[str, Member], draw_scene: DrawScene, rng: np.random.Generator
) -> tuple[Array, Array]:
    image, labels = _coarse_picture(members["coarse"], draw_scene(rng), rng)
    return image.voxels, labels


def view_example(
    members: dict[str, Member], draw_scene: DrawScene, rng: np.random.Generator
) -> tuple[Volume, list[Slab]]:
    """Return the coarse network's input, and thin slabs through the same lungs in each view."""
    scene = draw_scene(rng)
    coarse, coarse_labels = _coarse_picture(members["coarse"], scene, rng)
    lung = np.argwhere(IS_LUNG[coarse_labels])
    if not len(lung):
        return coarse, []
    steps_mm = coarse.grid.steps_mm / members["coarse"].voxel_mm
    slabs = []
    for view, name in list(enumerate(VIEWS)) * SLABS_PER_VIEW:
        member = members[name]
        order = [view, *(axis for axis in range(3) if axis != view)]
        # Anywhere along the lungs is as likely as anywhere else, so that thin ends get their turn.
        centre = 0.6 * rng.choice(lung) + 0.4 * lung.mean(axis=0)
        centre[view] = rng.uniform(lung[:, view].min() - 2, lung[:, view].max() + 2)
        shape = (SLICE_STEP * SLAB_SLICES + 1, member.window_voxels, member.window_voxels)
        centre_mm = coarse.grid.position_mm(centre)
        grid = Grid.centred(shape, centre_mm, steps_mm[:, order] * member.voxel_mm)
        hu, labels = scene.picture(grid, 0.0, rng)
        # The outermost slices are drawn only for their share of the blur.
        seen = np.s_[1::SLICE_STEP]
        image = _miscalibrated(hu[seen], 0.03, rng).astype(np.float16)
        grid = Grid.centred(image.shape, centre_mm, grid.steps_mm * (SLICE_STEP, 1, 1))
        slabs.append(Slab(view, Volume(image, grid), labels[seen]))
    return coarse, slabs


def _coarse_picture(member: Member, scene: Scene, rng: np.random.Generator) -> tuple[Volume, Array]:
    pose = scene.poses[0]
    grid = window(member, pose.centre_mm + rng.normal((0, 0, -0.7), 1.3), _about(pose, rng, 6))
    hu, labels = scene.picture(grid, rng.uniform(0.03, 0.1), rng)
    channels = coarse_channels(member, _miscalibrated(hu, 0.06, rng))
    return Volume(channels.astype(np.float16), grid), labels


def _about(pose: Pose, rng: np.random.Generator, degrees: float) -> Array:
    error = Rotation.from_rotvec(rng.normal(0, degrees, 3), degrees=True)
    return np.asarray(pose.axes @ error.as_matrix())


def _miscalibrated(hu: Array, error: float, rng: np.random.Generator) -> Array:
    """Return a scaled image whose air and soft tissue are each off by a share of 1,000 HU."""
    air_hu = AIR_HU + 500 * rng.normal(0, error)
    tissue_hu = air_hu + 1000 * math.exp(rng.normal(0, error))
    return scaled(air_hu + (hu - AIR_HU) * (tissue_hu - air_hu) / 1000)
