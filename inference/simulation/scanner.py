"""What a micro-CT scanner does to the ideal picture. Its axis is z."""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from inference.compiled import compiled
from inference.labels import AIR_HU, OUTSIDE
from inference.resample import mapped
from inference.simulation.fields import clamp, covered, draw_noise, mix, noise, placing_and_edge_mm
from inference.threads import in_slabs
from inference.volume import Array, Grid

_BINS = 256
_STREAK_ANGLES = 5


class Scanner(NamedTuple):
    blur_mm: float
    """The standard deviation of the point spread, beyond the voxel's own size."""
    noise_hu: float
    cupping: float = 0.0
    shading_hu: float = 0.0
    rings_hu: float = 0.0
    streaks_hu: float = 0.0
    rim_hu: float = 0.0
    """The bright rim where the field of view cuts through the body."""
    bone_streaks_hu: float = 0.0
    """Streaks cast by bones, from beam hardening and from ribs that move."""
    glare: float = 0.0
    """The share of the point spread that lies in a wide halo; negative for a sharpening kernel."""
    clutter: float = 0.0
    """How much of the space around the animal is filled by holders, tubes and bedding."""
    field_x_mm: float = 1e3
    field_y_mm: float = 1e3
    """Half-axes of the reconstructed ellipse."""
    field_start_mm: float = -1e3
    field_stop_mm: float = 1e3
    bed_y_mm: float = 10.0
    bed_radius_mm: float = 16.0
    bed_thickness_mm: float = 0.8
    bed_height_mm: float = 7.0
    """How far the bed curves up. Twice its radius makes a tube."""
    bed_hu: float = -100.0


def draw_scanner(rng: np.random.Generator, blur_mm: float, noise_hu: float) -> Scanner:
    """Return a scanner with random artefacts and bed, and a field of view that cuts nothing."""

    def rarely_much(typical: float) -> float:
        return float(rng.exponential(typical) * (rng.random() < 0.7))

    return Scanner(
        blur_mm=float(blur_mm),
        noise_hu=float(noise_hu),
        cupping=rarely_much(0.015),
        shading_hu=rarely_much(6),
        rings_hu=rarely_much(12),
        streaks_hu=rarely_much(14),
        rim_hu=rarely_much(120),
        bed_y_mm=rng.uniform(8, 13),
        bed_radius_mm=float(rng.choice([rng.uniform(12, 22), 500], p=[0.7, 0.3])),
        bed_thickness_mm=float(rng.choice([rng.uniform(0.3, 1.5), rng.uniform(1.5, 5)])),
        bed_height_mm=float(rng.choice([rng.uniform(2, 12), 50])),
        bed_hu=float(rng.choice([rng.uniform(-250, 350), rng.uniform(-950, -250)], p=[0.75, 0.25])),
    )


def acquire(
    scanner: Scanner, grid: Grid, hu: Array, labels: Array, rng: np.random.Generator
) -> Array:
    """Degrade `hu` in place, and return which voxels lie in the field of view."""
    placing, edge_mm = placing_and_edge_mm(grid)
    seen, tile = np.empty(grid.shape, np.bool_), draw_noise(rng)
    directions = rng.uniform(0, np.pi, 2)
    rays = np.array([np.cos(directions), np.sin(directions)])

    sigmas = scanner.blur_mm / grid.spacing_mm
    impulse = np.eye(41)[20]
    gain = np.prod([np.linalg.norm(ndimage.gaussian_filter(impulse, sigma)) for sigma in sigmas])
    streams = rng.spawn(len(hu))

    if scanner.bone_streaks_hu:
        for angle in (np.arange(_STREAK_ANGLES) + rng.random()) * np.pi / _STREAK_ANGLES:
            hardening, moving = scanner.bone_streaks_hu * rng.normal((-0.5, 0), (0.4, 0.7))
            _add_bone_streaks(hu, placing, edge_mm, angle, hardening, moving)

    def degrade(first: int, stop: int) -> None:
        _add_artefacts(scanner, tile, rays, placing, edge_mm, hu, labels, seen, first, stop)
        # Noise goes in before the blur, which gives it the grain that a reconstruction does.
        for plane, stream in zip(hu[first:stop], streams[first:stop], strict=True):
            plane += stream.standard_normal(plane.shape, np.float32) * float(
                scanner.noise_hu / gain
            )

    in_slabs(degrade, len(hu))
    if scanner.glare:
        widths = 2 * np.rint(rng.uniform(0.25, 0.9) / grid.spacing_mm) + 1
        hu += scanner.glare * (ndimage.uniform_filter(hu, widths.astype(int)) - hu)
    ndimage.gaussian_filter(hu, sigmas, output=hu, mode="reflect", truncate=3)
    return seen


@compiled
def _add_bone_streaks(
    hu: Array, placing: Array, edge_mm: float, angle: float, hardening: float, moving: float
) -> None:
    """Project the bones along one direction, and smear the projection's sharp detail back."""
    bin_mm, middle = max(1.5 * edge_mm, 0.3), _BINS // 2
    cosine, sine = math.cos(angle) / bin_mm, math.sin(angle) / bin_mm
    bone_mm = np.zeros((_BINS, _BINS), np.float32)
    streaks, depth_mm = np.zeros_like(bone_mm), (edge_mm / 1.2) ** 3 / bin_mm**2
    for smearing in (False, True):
        for i in range(hu.shape[0]):
            for j in range(hu.shape[1]):
                for k in range(hu.shape[2]):
                    if not smearing and hu[i, j, k] < 300:
                        continue
                    x, y, z = mapped(placing, i, j, k)
                    level, across = z / bin_mm + middle, x * cosine + y * sine + middle
                    if not (0 < level < _BINS - 1 and 0 < across < _BINS - 1):
                        continue
                    a, b = int(level), int(across)
                    for da in range(2):
                        for db in range(2):
                            weight = (1 - abs(level - a - da)) * (1 - abs(across - b - db))
                            if smearing:
                                hu[i, j, k] += weight * streaks[a + da, b + db]
                            else:
                                bone_mm[a + da, b + db] += weight * depth_mm * hu[i, j, k] / 2000
        # Hardening grows with the square of the path, so rays that run along a rib streak most.
        bone_mm = np.minimum(bone_mm, np.float32(4)) ** 2 / np.float32(3)
        before, here, after = bone_mm[:, :-4], bone_mm[:, 2:-2], bone_mm[:, 4:]
        streaks[:, 2:-2] = hardening * (2 * here - before - after) + moving * (after - before)


@compiled
def _add_artefacts(
    scanner: Scanner,
    tile: Array,
    rays: Array,
    placing: Array,
    edge_mm: float,
    hu: Array,
    labels: Array,
    seen: Array,
    first: int,
    stop: int,
) -> None:
    for i in range(first, stop):
        for j in range(hu.shape[1]):
            for k in range(hu.shape[2]):
                x, y, z = mapped(placing, i, j, k)
                outwards = math.sqrt((x / scanner.field_x_mm) ** 2 + (y / scanner.field_y_mm) ** 2)
                seen[i, j, k] = outwards < 1 and scanner.field_start_mm < z < scanner.field_stop_mm
                if outwards > 1.05:
                    continue
                value = hu[i, j, k]
                if labels[i, j, k] == OUTSIDE and scanner.bed_y_mm - y < scanner.bed_height_mm:
                    centre_y = scanner.bed_y_mm - scanner.bed_radius_mm
                    beyond_mm = math.sqrt(x * x + (y - centre_y) ** 2) - scanner.bed_radius_mm
                    bed_mm = max(-beyond_mm, beyond_mm - scanner.bed_thickness_mm)
                    value = mix(value, scanner.bed_hu, covered(bed_mm, edge_mm))
                if labels[i, j, k] == OUTSIDE and scanner.clutter > 0:
                    sheet, place, density = noise(tile, x, y, 0.4 * z, 13.0)
                    filled = covered(3 * abs(sheet) - 2 * scanner.clutter * (1 + place), edge_mm)
                    value = max(value, mix(AIR_HU, scanner.bed_hu + 100 * density, filled))
                radius_mm, matter = math.sqrt(x * x + y * y), (value - AIR_HU) / 1000
                value += 1000 * matter * scanner.cupping * (min(radius_mm / 10, 1.5) ** 2 - 0.2)
                value += scanner.rim_hu * clamp(matter) * clamp((outwards - 0.9) * 10) ** 2
                if scanner.shading_hu > 0:
                    value += scanner.shading_hu * clamp(matter) * noise(tile, x, y, z, 14.0)[0]
                if scanner.rings_hu > 0:
                    value += scanner.rings_hu * noise(tile, radius_mm, 0.0, z / 2, 0.4)[1]
                if scanner.streaks_hu > 0:
                    for ray in range(2):
                        across = x * rays[0, ray] + y * rays[1, ray]
                        lengthways = (y * rays[0, ray] - x * rays[1, ray]) / 18
                        streak = noise(tile, across, lengthways, z / 2, 0.7 + 0.5 * ray)[2]
                        value += scanner.streaks_hu * 0.5 * streak * abs(streak)
                hu[i, j, k] = value
