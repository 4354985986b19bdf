"""The one real scan: against its mask, with lesions painted in, turned, rescaled and resampled."""

import os
from dataclasses import replace
from itertools import permutations, product
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from benchmarks.report import Result, analysed, measured, options, print_table
from benchmarks.report import volume_change_percent as change
from dicomnode.formats.read_volume import read_volume
from inference.card import ModelFolder
from inference.results import RIGHT
from inference.scoring import dice
from inference.volume import Array, Grid, Volume

PAINTED_SHARE = 0.35
RIM_MM = 1.0


def read_scan_and_mask(data: Path) -> tuple[Volume, Array]:
    mask = read_volume(data / "mouse/skyscan1278-aerated-lung.nii.gz")
    slices = sorted(map(str, (data / "mouse/skyscan1278").glob("*.tif")))
    return Volume(sitk.GetArrayFromImage(sitk.ReadImage(slices)), mask.grid), mask.voxels > 0


def against_mask(scan: Volume, mask: Array, plain: Result) -> None:
    lung, both, spacing_mm = plain.labels > 0, plain.regions["both"], scan.grid.spacing_mm
    core = ndimage.distance_transform_edt(mask, spacing_mm) > 0.3
    far = ndimage.distance_transform_edt(~mask, spacing_mm) > 1
    rows = [
        ["Dice", f"{dice(lung, mask):.3f}"],
        ["Mask's core covered, %", f"{100 * lung[core].mean():.2f}"],
        ["Farther than 1 mm from the mask, %", f"{100 * far[lung].mean():.2f}"],
        ["Volume, mm³", f"{both.organ_mm3:.0f}"],
        ["Left lung's share, %", f"{100 * plain.regions['left'].organ_mm3 / both.organ_mm3:.1f}"],
        ["Mean HU", f"{both.mean_hu:.0f}"],
        ["Held", len(plain.flags)],
    ]
    print_table("Against the model-labelled mask", ["Measure", "Value"], rows)


def lesions(lung: Array, grid: Grid, rng: np.random.Generator) -> Array:
    """Grow balls of unequal speed from random places until they fill a share of the lung."""
    places_mm = grid.places_mm(lung)
    seeds_mm = rng.choice(places_mm, rng.integers(2, 14))
    arrivals = [np.linalg.norm(places_mm - seed, axis=1) / rng.uniform(1, 2) for seed in seeds_mm]
    arrival = np.min(arrivals, axis=0)
    painted = np.zeros_like(lung)
    painted[lung] = arrival <= np.quantile(arrival, PAINTED_SHARE)
    return painted


def painted_scan(scan: Volume, lesion: Array, plain: Result, rng: np.random.Generator) -> Volume:
    """Paint with the scan's own muscle grey and about its noise, feathered over a voxel."""
    calibration = plain.chest.findings.calibration
    grain = ndimage.gaussian_filter(rng.standard_normal(lesion.shape), 1.2)
    paint = calibration.anchors["muscle"] + grain / grain.std() * 15 / calibration.slope
    share = np.maximum(ndimage.gaussian_filter(lesion.astype(float), 0.7), lesion)
    voxels = scan.voxels + share * np.maximum(paint - scan.voxels, 0)
    return replace(scan, voxels=np.rint(voxels).astype(scan.voxels.dtype))


def edgeless_scan(scan: Volume, lesion: Array, plain: Result, rng: np.random.Generator) -> Volume:
    """Paint as blood, and also fill the blurred rim outside the lung, which betrays its edge."""
    calibration, spacing_mm = plain.chest.findings.calibration, scan.grid.spacing_mm
    outside_mm, nearest = ndimage.distance_transform_edt(plain.labels == 0, spacing_mm, True, True)
    share = ndimage.gaussian_filter(lesion[tuple(nearest)].astype(float), 0.2 / spacing_mm)
    share *= ((RIM_MM - outside_mm) / 0.3).clip(0, 1) * (scan.voxels < calibration.anchors["heart"])
    grain = ndimage.gaussian_filter(rng.standard_normal(lesion.shape), 1.2)
    paint = calibration.anchors["heart"] + grain / grain.std() * 15 / calibration.slope
    voxels = scan.voxels + share * (paint - scan.voxels)
    return replace(scan, voxels=np.rint(voxels).astype(scan.voxels.dtype))


PAINTERS = {"as muscle": painted_scan, "with no edge left": edgeless_scan}


def with_lesions(scan: Volume, plain: Result, model: ModelFolder, patterns: int, how: str) -> None:
    scores, lung = [], plain.labels > 0
    for seed in range(patterns):
        rng = np.random.default_rng(seed)
        lesion = lesions(lung, scan.grid, rng)
        painted = PAINTERS[how](scan, lesion, plain, rng)
        result, truth = analysed(painted, model), measured(painted, plain.chest)
        found = result.labels > 0
        non_aerated = result.percents[-1] - truth.percents[-1]
        inside = 100 * found[lesion].mean()
        scores.append(
            [dice(found, lung), inside, change(result, truth), non_aerated, bool(result.flags)]
        )
    names = ["Dice", "Lesion inside, %", "Volume, %", "Non-aerated, points", "Held"]
    print_table(
        f"With {PAINTED_SHARE:.0%} painted {how}, against the unpainted scan's outline",
        ["Measure", "Mean", "Least", "Most"],
        [
            [name, *(f"{of(column):.3f}" for of in (np.mean, np.min, np.max))]
            for name, column in zip(names, np.array(scores).T, strict=True)
        ],
    )


def with_airless_base(scan: Volume, plain: Result, share: float, domed: bool) -> Volume:
    """Paint the lowest share of both lungs, up to a level edge or one curved like a diaphragm."""
    lung = plain.labels > 0
    places_mm = scan.grid.places_mm(lung)
    left, back, head = plain.chest.findings.axes @ (places_mm - places_mm.mean(axis=0)).T
    heights_mm = head + domed * (0.45 * back + 0.03 * left**2)
    lesion = np.zeros_like(lung)
    lesion[lung] = heights_mm < np.quantile(heights_mm, share)
    return edgeless_scan(scan, lesion, plain, np.random.default_rng(0))


def airless_bases(scan: Volume, plain: Result, model: ModelFolder) -> None:
    rows = []
    for share in (0.1, 0.2, 0.3, 0.5):
        scans = [with_airless_base(scan, plain, share, domed) for domed in (False, True)]
        pairs = [(analysed(one, model), measured(one, plain.chest)) for one in scans]
        volume_percent = np.mean([change(*pair) for pair in pairs])
        held = sum(bool(result.flags) for result, _ in pairs)
        rows.append([f"{share:.0%}", f"{volume_percent:+.0f}", f"{held} of {len(pairs)}"])
    print_table("With the whole base painted", ["Painted", "Volume, %", "Held"], rows)


def plain_and_painted(scan: Volume, mask: Array, model: ModelFolder, patterns: int) -> Result:
    plain = analysed(scan, model)
    against_mask(scan, mask, plain)
    for how in PAINTERS:
        with_lesions(scan, plain, model, patterns, how)
    airless_bases(scan, plain, model)
    return plain


def rotations(scan: Volume) -> list[Volume]:
    """Return the voxels turned all 24 ways under the same header."""
    turned = []
    for order, signs in product(permutations(range(3)), product((1, -1), repeat=3)):
        if np.linalg.det(np.eye(3)[list(order)] * signs) > 0:
            voxels = scan.voxels.transpose(order)[tuple(slice(None, None, sign) for sign in signs)]
            turned.append(Volume(voxels.copy(), replace(scan.grid, shape=voxels.shape)))
    return turned


def grey_scales(scan: Volume) -> list[Volume]:
    grey, inside = scan.voxels.astype(np.float32), scan.voxels > 0
    hu = (grey - 8250) * 0.135 - 1000
    scales = [
        np.where(inside, hu, -3000).astype(np.int16),
        np.where(inside, hu, 0).astype(np.int16),
        hu.clip(-1024).astype(np.int16),
        np.where(inside, (hu + 1581) / 0.725, 0).clip(0, 4095).astype(np.uint16),
        np.rint((hu + 1100) / 24).clip(0, 255).astype(np.uint16),
        grey * np.float32(3e-6),
    ]
    return [replace(scan, voxels=voxels) for voxels in scales]


def resampled(scan: Volume, voxel_mm: float) -> Volume:
    """Coarser voxels get as much blur as their width would give them."""
    ratio = voxel_mm / scan.grid.spacing_mm
    shape = tuple((np.array(scan.grid.shape) / ratio).astype(int))
    seen, sigmas = scan.voxels > 0, np.sqrt(np.maximum(ratio**2 - 1, 0) / 12)
    sums, shares = (
        ndimage.affine_transform(ndimage.gaussian_filter(of, sigmas), ratio, 0, shape, order=1)
        for of in (scan.voxels.astype(np.float32), seen.astype(np.float32))
    )
    voxels = np.rint((shares > 0.5) * sums / shares.clip(0.5)).astype(scan.voxels.dtype)
    return Volume(voxels, Grid(shape, scan.grid.origin_mm, scan.grid.steps_mm * ratio))


def in_round_view(scan: Volume, plain: Result, width_mm: float) -> Volume:
    """Return the scan with padding outside a cylinder around the lungs."""
    _, *middle = np.argwhere(plain.labels).mean(axis=0)
    offsets = np.indices(scan.grid.shape[1:]) - np.reshape(middle, (2, 1, 1))
    inside = np.hypot(*offsets) * scan.grid.spacing_mm[1] < width_mm / 2
    return replace(scan, voxels=scan.voxels * inside)


def with_pneumothorax(scan: Volume, plain: Result, percent: float) -> Volume:
    """Put air in the place of that share of the lungs, at the front of the right one."""
    right = plain.labels == RIGHT
    depths_mm = scan.grid.places_mm(right) @ plain.chest.findings.axes[1]
    pocket = np.zeros(right.shape)
    pocket[right] = depths_mm < np.percentile(
        depths_mm, percent * np.sum(plain.labels > 0) / right.sum()
    )
    share = ndimage.gaussian_filter(pocket, 0.15 / scan.grid.spacing_mm)
    voxels = scan.voxels + share * (plain.chest.findings.calibration.anchors["air"] - scan.voxels)
    return replace(scan, voxels=np.rint(voxels).astype(scan.voxels.dtype))


def invariance(scan: Volume, plain: Result, model: ModelFolder) -> None:
    families = {
        "24 rotations": rotations(scan),
        "6 grey scales": grey_scales(scan),
    }
    families |= {f"{mm} mm voxels": [resampled(scan, mm)] for mm in (0.05, 0.2, 0.35)}
    line = plain.chest.findings.calibration
    saturated = scan.voxels.clip(max=round((300 - line.intercept) / line.slope))
    families["Saturated above 300 HU"] = [replace(scan, voxels=saturated)]
    lungs_mm = scan.grid.crop(plain.chest.lungs.box).corners_mm()
    for margin_mm in (3, 1.5, 0.5):
        box = scan.grid.box_around(lungs_mm, margin_mm)
        families[f"Cropped to {margin_mm} mm around the lungs"] = [scan.crop(box)]
    for width_mm in (22, 20, 18):
        families[f"A round view of {width_mm} mm"] = [in_round_view(scan, plain, width_mm)]
    print_changes("The largest change from the scan as it came", families, plain, model)


def faults(scan: Volume, plain: Result, model: ModelFolder) -> None:
    """Each seam runs through the middle of the lungs."""
    lungs, voxels, grid = plain.chest.lungs, scan.voxels, scan.grid
    middle, families = lungs.start[0] + len(lungs.labels) // 2, {}
    for jump in (3, 5, -5, -10):
        kept = voxels[np.r_[:middle, middle + jump : len(voxels)]]
        name = f"{abs(jump)} slices {'lost' if jump > 0 else 'repeated'}"
        families[name] = [Volume(kept, replace(grid, shape=kept.shape))]
    for step_hu in (30, 50):
        stepped, step = voxels.copy(), round(step_hu / plain.chest.findings.calibration.slope)
        stepped[middle:][voxels[middle:] > 0] += step
        families[f"A step of {step_hu} HU"] = [Volume(stepped, grid)]
    columns_mm = np.arange(grid.shape[2]) * grid.spacing_mm[2]
    for hu_per_mm in (2, 4, 6):
        ramp = hu_per_mm * columns_mm / plain.chest.findings.calibration.slope
        families[f"Shading of {hu_per_mm} HU a mm, to either side"] = [
            Volume(voxels + one.astype(voxels.dtype) * (voxels > 0), grid)
            for one in (ramp, ramp[::-1])
        ]
    for percent in (3, 6):
        families[f"A pneumothorax of {percent} %"] = [with_pneumothorax(scan, plain, percent)]
    for factor in (1.5, 2):
        stretched = replace(grid, steps_mm=grid.steps_mm * (factor, 1, 1))
        families[f"Slices {factor} times too far apart"] = [Volume(voxels, stretched)]
    print_changes("The change that a fault makes", families, plain, model)


def print_changes(
    title: str, families: dict[str, list[Volume]], plain: Result, model: ModelFolder
) -> None:
    rows = []
    for name, scans in families.items():
        results = [analysed(other, model) for other in scans]
        changes = [
            max(abs(change(result, plain, region)) for result in results)
            for region in ("both", "right", "left")
        ]
        points = max(np.abs(result.percents - plain.percents).max() for result in results)
        held = sum(bool(result.flags) for result in results)
        rows.append([name, *(f"{value:.2f}" for value in (*changes, points)), held])
    header = ["Stored as", "Volume, %", "Right, %", "Left, %", "Compartment, points", "Held"]
    print_table(title, header, rows)


if __name__ == "__main__":
    given = options(__doc__, patterns=10)
    scan, mask = read_scan_and_mask(Path(os.environ["LUNGNODE_TEST_DATA"]))
    plain = plain_and_painted(scan, mask, given.model, given.patterns)
    invariance(scan, plain, given.model)
    faults(scan, plain, given.model)
