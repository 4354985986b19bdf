"""The trunk, as cross-sections along the body, with its spine and diaphragm.

Anatomy is drawn on a template: x runs to the left, y to the back and z to the head, in mm from the
middle of the lungs of a 25 g mouse. `to_template` gives each animal its own size and posture.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from inference.compiled import per_voxel
from inference.simulation.fields import clamp, noise
from inference.volume import Array

# Columns of a trunk's table. CAGE and WALL each start a (back, front, half-width) triple.
SPINE, CAGE, WALL, SPINE_COSINE, VERTEBRA = 0, 1, 4, 7, 8
BEND_X, BEND_Y, TILT_X, TILT_Y, TWIST = range(9, 14)
Z_MM = np.arange(-75, 45, 0.25)

# fmt: off
_SECTIONS_MM = np.array([
    # z, spine's front;  inside of the cage;  outside of the muscles
    (-75.0,  4.0,   4.1,   3.9, 0.1,   5.5,   3.0,  1.0),
    (-60.0,  4.0,   4.1,   3.9, 0.1,   6.0,   2.5,  1.6),
    (-54.0,  4.0,   3.5,   0.0, 1.5,   7.5,  -3.0,  5.0),
    (-45.0,  4.8,   4.5,  -6.0, 6.0,   9.0,  -7.5,  8.5),
    (-32.0,  5.8,   5.5,  -9.0, 9.6,  10.0,  -9.8, 10.4),
    (-20.0,  6.2,   6.3,  -9.0, 9.8,  10.2,  -9.7, 10.5),
    (-12.0,  6.0,   6.5,  -8.0, 9.0,   9.6,  -8.7,  9.8),
    ( -8.1,  5.5,   6.4,  -7.4, 8.3,   9.0,  -8.1,  9.2),
    ( -4.8,  4.4,   5.8,  -7.0, 7.3,   8.3,  -7.8,  8.4),
    ( -1.6,  3.2,   5.2,  -6.2, 6.7,   7.6,  -7.3,  7.8),
    (  0.0,  2.5,   4.7,  -5.8, 6.4,   7.3,  -7.1,  7.5),
    (  1.7,  1.9,   4.1,  -5.5, 6.0,   7.0,  -6.9,  7.3),
    (  3.3,  1.3,   3.2,  -5.3, 5.4,   6.8,  -6.7,  7.4),
    (  4.9,  0.6,   2.1,  -5.1, 4.7,   6.7,  -6.5,  7.5),
    (  6.5,  0.0,   0.8,  -4.8, 3.7,   6.7,  -6.3,  7.5),
    (  8.2, -0.4,  -0.3,  -4.3, 2.6,   6.7,  -5.9,  7.5),
    ( 10.0, -0.5,  -0.6,  -3.3, 1.7,   6.6,  -5.3,  7.2),
    ( 13.0, -0.1,  -0.5,  -2.2, 0.8,   6.2,  -5.0,  6.2),
    ( 17.0,  1.0,   0.0,  -1.5, 0.3,   6.2,  -5.2,  5.8),
    ( 23.0,  1.5,   0.0,  -0.5, 0.1,   6.2,  -5.2,  6.3),
    ( 30.0,  1.0,   0.0,  -0.5, 0.1,   4.0,  -4.5,  4.2),
    ( 38.0,  0.0,   0.0,  -0.5, 0.1,   0.2,  -3.0,  1.5),
    ( 45.0,  0.0,   0.0,  -0.5, 0.1,  -1.0,  -1.5,  0.1),
])
# fmt: on
_VERTEBRAE_MM = (-75, -13.5, -4.6, 2.1, 8.8, 17, 45)
_VERTEBRA_NUMBERS = (-20, 0, 4, 8, 13, 20, 40)


class Build(NamedTuple):
    """One animal's proportions and posture."""

    scale_x: float
    scale_y: float
    scale_z: float
    hunch: float
    lean: float
    skew: float
    wobble_mm: float
    back_squareness: float
    front_squareness: float
    pear: float
    dome_z_mm: float
    dome_x_mm: float
    dome_y_mm: float
    dome_slope: float
    dome_roundness_mm: float
    dome_sideways: float
    dome_forwards: float
    dome_tilt: float
    dome_flare: float
    """How the diaphragm steepens towards the spine; negative where it levels out."""
    dome_twist: float
    """One lung reaches deeper into the recess beside the spine than the other."""
    dome_fold: float
    """The recess is deepest beside the spine, and shallower towards the flanks."""
    dome_lumps_mm: float
    lining_mm: float
    """Fat, vessels and muscle lie unevenly between the lungs and the spine and mediastinum."""
    apex_z_mm: float
    apex_tilt: float
    edge_rounding_mm: float
    recess_rounding_mm: float
    """The lung stops short of the narrow recess between the diaphragm and the ribs."""
    vertebra_mm: float
    midline_mm: float
    accessory_y_mm: float
    accessory_slope: float
    fissure_mm: float
    """The thickness of the pleural folds between the lobes, which only sharp scans show."""
    fat_mm: float
    irregularity: float = 0.0
    """Up to about 1. Real lungs have bays and blunt edges, where the formulas would put lung."""


def draw_build(rng: np.random.Generator, inspiration: float, left_loss: float) -> Build:
    """`left_loss` is the volume that scarring takes from the left lung; negative, the right."""
    uniform, normal = rng.uniform, rng.normal
    size = rng.triangular(0.8, 1, 1.2)
    flattening = normal(0, 0.08)
    return Build(
        scale_x=size * math.exp(flattening + normal(0, 0.03)) * (1 + 0.03 * inspiration),
        scale_y=size * math.exp(-flattening + normal(0, 0.03)) * (1 + 0.04 * inspiration),
        scale_z=size * math.exp(normal(-0.03, 0.09)),
        hunch=normal(0, 0.13),
        lean=normal(0, 0.06),
        skew=normal(0, 0.06),
        wobble_mm=uniform(0.08, 0.3),
        back_squareness=uniform(0.15, 0.8),
        front_squareness=uniform(-0.2, 0.4),
        pear=normal(0.03, 0.06),
        dome_z_mm=normal(-1.4, 0.6) - 1.5 * inspiration,
        dome_x_mm=normal(0.3, 0.5),
        dome_y_mm=normal(-1.4, 0.8),
        dome_slope=uniform(0.7, 1.4),
        dome_roundness_mm=uniform(1.5, 3.6),
        dome_sideways=uniform(0.33, 0.7),
        dome_forwards=uniform(0.15, 0.75),
        dome_tilt=normal(0.02, 0.045) + 0.25 * left_loss,
        dome_flare=normal(0.004, 0.012),
        dome_twist=normal(0.003, 0.01),
        dome_fold=normal(0.002, 0.0025),
        dome_lumps_mm=uniform(0, 0.1),
        lining_mm=uniform(0, 0.3),
        apex_z_mm=normal(7.1, 0.6),
        apex_tilt=normal(-0.2, 0.12),
        edge_rounding_mm=uniform(0.3, 1.1),
        recess_rounding_mm=uniform(0.9, 3.4),
        vertebra_mm=uniform(0.62, 0.88),
        midline_mm=normal(0.55, 0.2) + 1.2 * left_loss,
        accessory_y_mm=normal(2.0, 0.3),
        accessory_slope=uniform(0.95, 1.45),
        fissure_mm=max(uniform(-0.01, 0.07), 0.0),
        fat_mm=0.05 + 3.2 * rng.beta(0.9, 3.0),
    )


def draw_trunk(rng: np.random.Generator) -> Array:
    def wander(amplitude: float, wavelength_mm: float) -> Array:
        knots = np.arange(Z_MM[0], Z_MM[-1] + wavelength_mm, wavelength_mm)
        return np.asarray(np.interp(Z_MM, knots, rng.normal(0, amplitude, len(knots))))

    table = np.zeros((len(Z_MM), TWIST + 1))
    for column, values in enumerate(_SECTIONS_MM.T[1:]):
        table[:, column] = np.interp(Z_MM, _SECTIONS_MM[:, 0], values)
    wall_mm = table[:, WALL : WALL + 3] - table[:, CAGE : CAGE + 3]
    # The back's slope, and the belly's girth, differ most between animals and poses.
    steepening = np.interp(Z_MM, (-14, -8, 0, 9, 16), (0.6, 1, 0, -1, -0.8)) * rng.normal(0, 0.6)
    girth = 1 + np.interp(Z_MM, (-30, 0), (1, 0)) * rng.normal(0.05, 0.14)
    back_mm = steepening + wander(0.2, 6)
    table[:, SPINE] += back_mm + rng.normal(0, 0.22)
    table[:, CAGE] += back_mm
    table[:, CAGE + 1] *= girth * (1 + wander(0.06, 7))
    table[:, CAGE + 2] *= girth * (1 + wander(0.045, 6))
    table[:, CAGE + 1] = np.minimum(table[:, CAGE + 1], table[:, CAGE] - 0.2)
    for column in range(3):
        thickness = rng.uniform(0.7, 1.35) * np.exp(wander(0.15, 8))
        table[:, WALL + column] = table[:, CAGE + column] + wall_mm[:, column] * thickness
    away_mm = np.hypot(Z_MM, 8) - 8
    for column, tilt, raised_head, bend in (
        (BEND_X, TILT_X, 0, 0.17),
        (BEND_Y, TILT_Y, 0.08, 0.22),
    ):
        slopes = np.where(Z_MM > 0, rng.normal(raised_head, bend), rng.normal(0, bend))
        table[:, column] = slopes * away_mm * 25 / (25 + away_mm)
        table[:, tilt] = np.gradient(table[:, column], Z_MM) * rng.uniform(0.2, 1)
    table[:, TWIST] = rng.normal(0, 0.2) * np.tanh(Z_MM / 18)
    table[:, VERTEBRA] = np.interp(Z_MM, _VERTEBRAE_MM, _VERTEBRA_NUMBERS)
    table = ndimage.gaussian_filter1d(table, 3.5, axis=0, mode="nearest")
    table[:, SPINE_COSINE] = 1 / np.hypot(1, np.gradient(table[:, SPINE], Z_MM))
    return np.asarray(table)


def along(trunk: Array, column: int, z_mm: Array | float) -> Array:
    return np.asarray(np.interp(z_mm, Z_MM, trunk[:, column]))


def on_cage(trunk: Array, build: Build, angle: Array, z_mm: Array, outwards_mm: float) -> Array:
    """Return points on the cage. The angle runs from the back (0) over the left to the front."""
    back, front, half_width = (along(trunk, CAGE + column, z_mm) for column in range(3))
    sine, cosine = np.sin(angle), np.cos(angle)
    squareness = np.where(cosine > 0, build.back_squareness, build.front_squareness)
    radius = 1 / np.sqrt(1 - squareness * (sine * cosine) ** 2)
    x = half_width * (1 + build.pear * radius * cosine) * radius * sine + outwards_mm * sine
    y = (back + front) / 2 + (back - front) / 2 * radius * cosine + outwards_mm * cosine
    return np.stack([x, y, z_mm], axis=-1)


@per_voxel
def lookup(trunk: Array, column: int, z: float) -> float:
    row = min(max((z + 75) * 4, 0.0), len(trunk) - 1.001)
    low = int(row)
    return float(trunk[low, column] + (trunk[low + 1, column] - trunk[low, column]) * (row - low))


@per_voxel
def to_template(
    trunk: Array, build: Build, tile: Array, x: float, y: float, z: float
) -> tuple[float, float, float]:
    x, y, z = x / build.scale_x, y / build.scale_y, z / build.scale_z
    z += (build.hunch + lookup(trunk, TILT_Y, z)) * y + (build.lean + lookup(trunk, TILT_X, z)) * x
    dx, dy, dz = noise(tile, x, y, z, 11.0)
    x += build.skew * y + build.wobble_mm * dx - lookup(trunk, BEND_X, z)
    y += build.wobble_mm * dy - lookup(trunk, BEND_Y, z)
    twist = lookup(trunk, TWIST, z)
    return x - twist * y, y + twist * x, z + build.wobble_mm * dz


@per_voxel
def section_distance(trunk: Array, build: Build, part: int, x: float, y: float, z: float) -> float:
    """Return the distance, within the slice, to the CAGE or the WALL."""
    back, front = lookup(trunk, part, z), lookup(trunk, part + 1, z)
    y -= (back + front) / 2
    v = 2 * y / (back - front)
    u = x / (lookup(trunk, part + 2, z) * (1 + build.pear * min(max(v, -1.5), 1.5)))
    squareness = build.back_squareness if v > 0 else build.front_squareness
    round_radius2 = u * u + v * v + 1e-9
    radius = math.sqrt(round_radius2 - squareness * u * u * v * v / round_radius2)
    return (1 - 1 / radius) * math.sqrt(x * x + y * y + 1e-7)


@per_voxel
def diaphragm_distance(build: Build, x: float, y: float, z: float) -> float:
    """Return a distance that is negative on the lungs' side."""
    sideways = (x - build.dome_x_mm) * build.dome_sideways
    backwards = y - build.dome_y_mm
    steepness = 1.0 if backwards > 0 else build.dome_forwards
    backwards *= steepness
    spread = math.sqrt(sideways**2 + backwards**2 + build.dome_roundness_mm**2)
    height = build.dome_z_mm + build.dome_tilt * x
    height -= build.dome_slope * (spread - build.dome_roundness_mm)
    behind = min(max(y - build.dome_y_mm, 0.0), 9.0)
    height += ((build.dome_twist + build.dome_fold * x) * x - build.dome_flare * behind) * behind
    slope2 = (sideways * build.dome_sideways) ** 2 + (backwards * steepness) ** 2
    return (height - z) / math.sqrt(1 + slope2 * (build.dome_slope / spread) ** 2)


@per_voxel
def spine_distances(
    trunk: Array, build: Build, x: float, y: float, z: float
) -> tuple[float, float]:
    """Return the distances to the vertebrae's bone and to the column that the lungs lie around."""
    cosine, radius = lookup(trunk, SPINE_COSINE, z), build.vertebra_mm
    behind = (y - lookup(trunk, SPINE, z)) * cosine
    column = math.sqrt(x * x + (behind - 1.3) ** 2) - radius - 0.65
    if column > 2 or z > 18:
        return column, column
    # Discs and joints lie square to the spine, not to the slice.
    number = lookup(trunk, VERTEBRA, z - behind * math.sqrt(1 - cosine * cosine))
    joint = abs(number - math.floor(number) - 0.5) * 2
    neck = clamp((z - 2) / 6)
    body = math.sqrt((x * (0.9 - 0.2 * neck)) ** 2 + (behind - radius * 0.8) ** 2)
    body = max(body - radius * (0.8 + 0.2 * joint - 0.15 * neck), (joint - 0.85) * 0.7)
    canal = math.sqrt((x * (0.9 - 0.25 * neck)) ** 2 + (behind - radius * 1.5 - 0.8) ** 2)
    arch = abs(canal - 0.98) - 0.26 + 0.24 * joint * joint
    return min(body, arch), column


@per_voxel
def left_of_fissure_mm(build: Build, x: float, y: float, z: float) -> float:
    """Behind the heart the right lung's accessory lobe reaches far across the midline."""
    below_hilum = clamp((2.6 - z) / 1.8)
    ahead_mm = min(max(build.accessory_y_mm - y, 0.0), 3.6)
    return x - build.midline_mm - build.accessory_slope * ahead_mm * below_hilum


@per_voxel
def right_lobe(build: Build, x: float, y: float, z: float) -> tuple[int, float]:
    """Return 1 to 4 for cranial, middle, caudal or accessory, and the distance to its fissures."""
    caudal_mm = 0.74 * y - 0.67 * (z - 0.5 * build.dome_z_mm) - 0.9
    cranial_mm = 0.94 * (z - 0.4 * build.dome_z_mm) + 0.34 * y - 2.1
    accessory_mm = min(x - build.midline_mm + 2, build.accessory_y_mm - y, 2.2 - z)
    if accessory_mm > 0:
        return 4, accessory_mm
    if caudal_mm > 0:
        return 3, min(caudal_mm, -accessory_mm)
    return 1 if cranial_mm > 0 else 2, min(-caudal_mm, abs(cranial_mm), -accessory_mm)
