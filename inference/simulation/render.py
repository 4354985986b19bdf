"""Turns a drawn mouse into ideal HU and true labels on any grid."""

from typing import NamedTuple

import numpy as np

from inference.compiled import compiled, per_voxel
from inference.labels import AIR_HU, AIRWAY, HEART, MUSCLE, OTHER_TISSUE, OUTSIDE
from inference.resample import mapped
from inference.results import LEFT, RIGHT
from inference.simulation import shapes as role
from inference.simulation.disease import Parenchyma, scar_risk, tissue_hu
from inference.simulation.fields import (
    FAR_MM,
    clamp,
    covered,
    intersection,
    mix,
    noise,
    placing_and_edge_mm,
    union,
)
from inference.simulation.shapes import ShapeIndex, cell_of, distance_and_radius
from inference.simulation.trunk import (
    CAGE,
    WALL,
    Build,
    diaphragm_distance,
    left_of_fissure_mm,
    right_lobe,
    section_distance,
    spine_distances,
    to_template,
)
from inference.simulation.viscera import Densities
from inference.threads import in_slabs
from inference.volume import Array, Grid

_SKIN_MM = 0.3
_DIAPHRAGM_MM = 0.35


class Mouse(NamedTuple):
    trunk: Array
    build: Build
    shapes: ShapeIndex
    tile: Array
    densities: Densities
    parenchyma: Parenchyma
    motion_mm: float


class _Nearby(NamedTuple):
    """What the shapes add up to at one place: distances, then shares of a voxel with their HU."""

    flesh_mm: float
    bone_mm: float
    mediastinum_mm: float
    heart_mm: float
    lumen_mm: float
    near_bronchus: float
    bone_density: float
    mediastinum_hu: float
    organ: float
    organ_hu: float
    bronchus: float
    vessel: float
    nodule: float


def render(mouse: Mouse, grid: Grid) -> tuple[Array, Array]:
    """Return HU and labels. The grid is in mm to the animal's left, back and head."""
    hu, labels = np.empty(grid.shape, np.float32), np.empty(grid.shape, np.uint8)
    placing, edge_mm = placing_and_edge_mm(grid)
    in_slabs(lambda a, b: _render(mouse, placing, edge_mm, hu, labels, a, b), len(hu))
    return hu, labels


@compiled
def survey(mouse: Mouse, places: Array) -> tuple[Array, Array]:
    """Return the label and the risk of scarring at places on the template."""
    labels, risks = np.empty(len(places), np.uint8), np.empty(len(places))
    for n in range(len(places)):
        _, labels[n], risks[n] = _look(mouse, places[n, 0], places[n, 1], places[n, 2], 0.1)
    return labels, risks


@compiled
def _render(
    mouse: Mouse,
    placing: Array,
    edge_mm: float,
    hu: Array,
    labels: Array,
    first: int,
    stop: int,
) -> None:
    for i in range(first, stop):
        for j in range(hu.shape[1]):
            for k in range(hu.shape[2]):
                x, y, z = mapped(placing, i, j, k)
                x, y, z = to_template(mouse.trunk, mouse.build, mouse.tile, x, y, z)
                hu[i, j, k], labels[i, j, k], _ = _look(mouse, x, y, z, edge_mm)


@per_voxel
def _nearby(
    shapes: ShapeIndex, x: float, y: float, z: float, dome_mm: float, edge_mm: float
) -> _Nearby:
    flesh = bone = mediastinum = heart = lumen = focus = nearest = FAR_MM
    bone_density = mediastinum_hu = organ = organ_hu = bronchus = vessel = nodule = 0.0
    cell = cell_of(x, y, z)
    for member in range(shapes.cell_starts[cell], shapes.cell_starts[cell + 1]):
        n = shapes.members[member]
        distance, radius = distance_and_radius(shapes.rows, n, x, y, z)
        kind, hu = shapes.rows[n, role.ROLE], shapes.rows[n, role.HU]
        if kind == role.GUT:
            kind, distance = role.ORGAN, max(distance, _DIAPHRAGM_MM - dome_mm)
        # A tube thinner than a voxel can't fill it.
        share = covered(distance, edge_mm) * min(1.7 * radius / edge_mm, 1.0)
        if kind == role.VESSEL:
            vessel = max(vessel, share)
        elif kind == role.BRONCHUS:
            bronchus = max(bronchus, share)
            vessel = max(vessel, covered(distance - 0.15 * radius, edge_mm) * clamp(2 * radius))
        elif kind == role.FOCUS:
            focus = min(focus, distance)
        elif kind == role.FLESH:
            flesh = min(flesh, distance)
        elif kind == role.BONE:
            if distance < bone:
                bone, bone_density = distance, hu * min(1.7 * radius / edge_mm, 1.0)
        elif kind == role.ORGAN:
            organ, organ_hu = mix(organ, 1.0, share), mix(organ_hu, hu, share)
        elif kind == role.NODULE:
            nodule = max(nodule, share)
        elif kind == role.LUMEN:
            lumen = min(lumen, distance)
        else:
            mediastinum = union(mediastinum, distance, 0.6)
            if distance < nearest:
                nearest, mediastinum_hu = distance, hu
            if kind == role.HEART_WALL:
                heart = distance
    mediastinum = union(mediastinum, lumen - 0.12, 0.3)
    near_bronchus = clamp(1 - focus / role.FOCUS_REACH_MM)
    return _Nearby(
        flesh, bone, mediastinum, heart, lumen, near_bronchus, bone_density, mediastinum_hu,
        organ, organ_hu, bronchus, vessel, nodule,
    )  # fmt: skip


@per_voxel
def _look(mouse: Mouse, x: float, y: float, z: float, edge_mm: float) -> tuple[float, int, float]:
    """Return the HU, label and risk of scarring at a place, painting from the skin inwards."""
    build, tissues = mouse.build, mouse.densities
    dome_mm = diaphragm_distance(build, x, y, z)
    near = _nearby(mouse.shapes, x, y, z, dome_mm, edge_mm)
    wall_mm = max(section_distance(mouse.trunk, build, WALL, x, y, z), z - 40, -74 - z)
    wall_mm = union(wall_mm, near.flesh_mm, 1.5)
    fat_mm = build.fat_mm * clamp((24 - z) / 14) * clamp((z + 58) / 10)
    if wall_mm > 1.5 * fat_mm + 0.7 + edge_mm:
        return AIR_HU, OUTSIDE, 0.0
    lumps, mottle, marbling = noise(mouse.tile, x, y, z, 4.5)
    skin_mm = wall_mm - fat_mm * (1 + 0.25 * min(lumps, 2.0)) - _SKIN_MM
    cage_mm = section_distance(mouse.trunk, build, CAGE, x, y, z)
    vertebra_mm, column_mm = spine_distances(mouse.trunk, build, x, y, z)

    # Sheets of fat lie under the skin, between the muscles, and just outside the ribs.
    sheet_mm = min(abs(marbling) * 1.2, abs(cage_mm - 1.0 - 0.25 * mottle))
    sheet_mm -= tissues.marbling * (0.6 + 0.6 * lumps)
    fat = covered(sheet_mm, edge_mm) * clamp(cage_mm - 0.3) * clamp(4 * tissues.marbling)
    fat = max(fat, covered(-wall_mm, edge_mm)) * covered(skin_mm + _SKIN_MM, edge_mm)
    hu = mix(tissues.muscle_hu, tissues.fat_hu, fat)
    label = MUSCLE if fat < 0.2 and wall_mm < -0.2 and cage_mm > 0.5 else OTHER_TISSUE

    lung_share, lung_hu, risk = 0.0, 0.0, 0.0
    if cage_mm < 1.0:
        dome_mm += build.dome_lumps_mm * lumps
        if build.irregularity > 0:
            swell, rim, _ = noise(mouse.tile, x, y, z, 7.5)
            dome_mm += build.irregularity * (0.12 * swell + 0.55 * rim * clamp(1 + cage_mm / 2.5))
        # Fat behind the liver reaches up to the diaphragm in the recesses beside the spine.
        pad_mm = max(-cage_mm - 4 * tissues.inner_fat + 0.8, 3 - y, _DIAPHRAGM_MM - dome_mm)
        inner_hu = _inner_hu(tissues, near, dome_mm, pad_mm, marbling, mottle, edge_mm)
        hu = mix(hu, inner_hu, covered(max(cage_mm, -column_mm), edge_mm))
        if near.heart_mm < 0 and cage_mm < 0:
            label = HEART
        if dome_mm < 1 + mouse.motion_mm / 2 and z < 11:
            place = (x, y, z)
            lung_mm = _lung_mm(mouse, near, place, cage_mm + 0.02 * mottle, dome_mm, column_mm)
            # Breathing smears the diaphragm most, then the heart, and the ribs least.
            smeared_mm = dome_mm + mouse.motion_mm / 2
            moving = max(clamp(1 + smeared_mm / 1.2) * clamp(-cage_mm / 0.4), 0.15)
            moving = max(moving, 0.35 * clamp(1 - near.heart_mm))
            lung_share = covered(lung_mm, edge_mm + mouse.motion_mm * moving)
            if lung_share > 0:
                fissure_mm = left_of_fissure_mm(build, x, y, z) + 0.08 * marbling
                lung_hu, risk = _lung_hu(mouse, near, place, lung_mm, fissure_mm, mottle, edge_mm)
                if lung_mm < 0:
                    label = LEFT if fissure_mm > 0 else RIGHT

    hu = hu * (1 - near.organ) + near.organ_hu + tissues.mottle_hu * mottle
    hu = mix(hu, lung_hu, lung_share)
    # Airways run on through the hilum, where no lung surrounds them yet.
    airway = near.bronchus * (1 - lung_share) * clamp(1.5 - near.lumen_mm)
    airway = max(airway, covered(near.lumen_mm, edge_mm + 0.7 * mouse.motion_mm))
    hu = mix(hu, AIR_HU, airway)
    if near.lumen_mm < 0:
        label = AIRWAY
    bone_mm = min(vertebra_mm, near.bone_mm)
    density = 1.0 if vertebra_mm < near.bone_mm else near.bone_density
    hu -= tissues.bone_shadow_hu * clamp(1 - bone_mm / 0.6) * (1 + 0.6 * marbling)
    density *= mix(1.0, tissues.marrow_share, covered(bone_mm + 0.2, edge_mm))
    hu = mix(hu, 50 + tissues.cortex_hu * density, covered(bone_mm, edge_mm))
    # In a flat chest, a bone may run through the heart.
    if (label in (MUSCLE, HEART) and bone_mm < 0.35) or (label == MUSCLE and near.organ > 0.1):
        label = OTHER_TISSUE
    return mix(AIR_HU, hu, covered(skin_mm, edge_mm)), label if skin_mm < 0 else OUTSIDE, risk


@per_voxel
def _lung_mm(
    mouse: Mouse,
    near: _Nearby,
    place: tuple[float, float, float],
    cage_mm: float,
    dome_mm: float,
    column_mm: float,
) -> float:
    """Return the distance to the pleura: the lungs fill what room their neighbours leave."""
    build, (x, y, z) = mouse.build, place
    bluntness, on_spine, on_mediastinum = noise(mouse.tile, x, y, z, 7.0)
    spine_lining_mm = 1.5 * build.lining_mm * clamp(0.4 + 0.4 * on_spine)
    inner_lining_mm = 2 * build.lining_mm * clamp(0.5 * on_mediastinum)
    recess_mm = build.recess_rounding_mm * mix(0.7, 1.3, clamp(0.5 + 0.3 * bluntness))
    rounding_mm = build.edge_rounding_mm
    if build.irregularity > 0:
        at_base, at_edge, at_hilum = noise(mouse.tile, x, y, z, 8.3)
        recess_mm += 3 * build.irregularity * clamp(0.7 * at_base - 0.1)
        rounding_mm += 2 * build.irregularity * clamp(0.7 * at_edge - 0.1)
        inner_lining_mm += 0.8 * build.irregularity * clamp(0.6 * at_hilum - 0.3)
    lung_mm = intersection(cage_mm, dome_mm, recess_mm)
    lung_mm = intersection(lung_mm, spine_lining_mm - column_mm, rounding_mm)
    lung_mm = intersection(lung_mm, z - build.apex_z_mm - build.apex_tilt * x, 1.5)
    lung_mm = intersection(lung_mm, inner_lining_mm - near.mediastinum_mm, rounding_mm)
    return intersection(lung_mm, 0.03 - near.bone_mm, 0.3)


@per_voxel
def _inner_hu(
    tissues: Densities,
    near: _Nearby,
    dome_mm: float,
    pad_mm: float,
    marbling: float,
    mottle: float,
    edge_mm: float,
) -> float:
    """Return the density inside the cage, were there no lung."""
    fatty = clamp(2 * (marbling + 3 * tissues.inner_fat - 1.8))
    chest_hu = mix(tissues.mediastinum_hu, tissues.fat_hu, fatty * 0.8)
    below_liver = clamp(dome_mm - 7 - 1.5 * mottle)
    belly_hu = mix(tissues.liver_hu, mix(tissues.muscle_hu, tissues.fat_hu, fatty), below_liver)
    belly_hu = mix(belly_hu, tissues.fat_hu, covered(pad_mm, edge_mm))
    hu = mix(belly_hu, chest_hu, covered(dome_mm + 0.1, edge_mm) * clamp(1.3 - near.mediastinum_mm))
    # Fat gathers at the surface of the mediastinum, never within the heart.
    solid = covered(near.mediastinum_mm + 0.8 * tissues.inner_fat - 0.1, edge_mm)
    return mix(hu, near.mediastinum_hu, max(solid, covered(near.heart_mm, edge_mm)))


@per_voxel
def _lung_hu(
    mouse: Mouse,
    near: _Nearby,
    place: tuple[float, float, float],
    lung_mm: float,
    fissure_mm: float,
    mottle: float,
    edge_mm: float,
) -> tuple[float, float]:
    lung, (x, y, z) = mouse.parenchyma, place
    lobe, lobe_mm = (0, FAR_MM) if fissure_mm > 0 else right_lobe(mouse.build, x, y, z)
    risk = scar_risk(lung, mouse.tile, place, -lung_mm, near.near_bronchus, lobe)
    hu, scarred = tissue_hu(lung, mouse.tile, place, lobe, risk, mottle)
    stillness = 1 / (1 + 0.6 * mouse.motion_mm)
    # A sheet thinner than a voxel shows as a faint line. Between the lungs it is thickest.
    width_mm = edge_mm + 0.2 * mouse.motion_mm
    sheet = max(clamp(1 - 0.7 * abs(fissure_mm) / width_mm), 0.3 * clamp(1 - lobe_mm / width_mm))
    hu = mix(hu, mouse.densities.muscle_hu, clamp(sheet * mouse.build.fissure_mm / width_mm))
    detail = mix(stillness, stillness * lung.open_bronchi, scarred)
    hu = mix(hu, mouse.densities.blood_hu, near.vessel * detail)
    hu = mix(hu, AIR_HU, near.bronchus * detail)
    return mix(hu, mouse.densities.muscle_hu, near.nodule), risk
