"""Fine-tunes a model on a lab's labelled scans."""

from functools import partial
from pathlib import Path

import numpy as np

from inference.card import ModelFolder
from inference.labelling import Labelling
from inference.locate import locate
from inference.morphology import bounding_box
from inference.networks.runner import load_networks
from inference.orientation import choose_sides
from inference.pipeline import at_model_size
from inference.profile import Profile
from inference.resample import block_means
from inference.results import AnalysisError
from inference.simulation.scans import Pose
from inference.survey import Level, survey_scan
from inference.training.labelled import LabelledChest, draw_mixed_scene
from inference.training.plan import Plan
from inference.training.schedule import Report
from inference.training.trainer import train_stage
from inference.views import FINE_BLOCK_SHARE
from inference.volume import Array, Volume

_SHARE_OF_TIME = {"locator": 0.1, "coarse": 0.55, "views": 0.35}
_WIDE_MARGIN_MM, _FINE_MARGIN_MM = 18.0, 6.0
_SAME_CHEST_MM = 4.0
_PLACES = 50_000
_NOT_FOUND = "The model can't tell how this chest lies, so the labels' shape gives head and back."


def prepare_chest(
    scan: Volume, labelling: Labelling, has_handedness: bool, profile: Profile, model: ModelFolder
) -> tuple[LabelledChest, str | None]:
    """Return the labelled chest as the networks would see it, and any doubt about how it lies."""
    scan = at_model_size(scan, profile)
    survey = survey_scan(scan)
    if not survey.guesses:
        raise AnalysisError("The scan has one grey value throughout.")
    box = bounding_box(labelling.lungs)
    lungs_grid = scan.grid.crop(box)
    places_mm = lungs_grid.places_mm(labelling.lungs[box])
    centre_mm = places_mm.mean(axis=0)
    networks = load_networks(model)
    found = locate(survey, networks["locator"])
    same = [one for one in found if np.linalg.norm(one.centre_mm - centre_mm) < _SAME_CHEST_MM]
    leftwards = labelling.left_minus_right_mm(scan.grid) if labelling.has_sides else None
    pose, doubt = None, None
    if same:
        sides = choose_sides(survey, same[0], networks["coarse"], has_handedness)
        pose, guess = Pose(centre_mm, sides.axes), same[0].guess
    else:
        guess = survey.mended(survey.guesses[0], places_mm[:: len(places_mm) // _PLACES + 1])
    # A model that is being taught a new kind of chest may well have it upside down.
    if pose is None or not (leftwards is None or _lies_along(leftwards, pose.axes[:, 0])):
        axes, doubt = _axes_from_shape(places_mm, leftwards), _NOT_FOUND
        mirrored = leftwards is not None and bool(leftwards @ axes[:, 0] < 0)
        if mirrored and has_handedness:
            raise AnalysisError(
                "The left lung's label (2) lies to the right of the right lung's (1)."
            )
        pose = Pose(centre_mm, axes * (-1 if mirrored else 1, 1, 1))

    def placed(volume: Volume) -> Volume:
        return Volume(volume.voxels, pose.from_scanner(volume.grid))

    def around_lungs(volume: Volume, margin_mm: float) -> Volume:
        return volume.crop(volume.grid.box_around(lungs_grid.corners_mm(), margin_mm))

    block_mm = FINE_BLOCK_SHARE * model.card.members["axial"].voxel_mm
    wide = around_lungs(survey.fine.grey, _WIDE_MARGIN_MM).grid
    fine = block_means(around_lungs(scan, _FINE_MARGIN_MM), block_mm)
    fine_hu = Level(fine, survey.fine.seen_on(fine.grid)).hu_on(fine.grid, guess)
    lung, leftness = (
        block_means(around_lungs(Volume(voxels, scan.grid), 0.5), block_mm)
        for voxels in (labelling.lungs.view(np.int8), labelling.leftness)
    )
    volumes = (
        Volume(survey.fine.hu_on(wide, guess), wide),
        Volume(fine_hu, fine.grid),
        lung,
        leftness,
    )
    return LabelledChest(*map(placed, volumes)), doubt


def _axes_from_shape(lungs_mm: Array, leftwards: Array | None) -> Array:
    """Along the scanner's axis a rodent's lungs narrow to the head, and lean back to the tail."""
    low, high = np.quantile(lungs_mm[:, 2], (0.2, 0.8))
    ends = lungs_mm[lungs_mm[:, 2] <= low], lungs_mm[lungs_mm[:, 2] >= high]
    apex, base = sorted(ends, key=lambda end: end[:, :2].var(axis=0).sum())
    lean = base.mean(axis=0) - apex.mean(axis=0)
    # The right lung's higher tip skews the lean, so the sides tell the roll better.
    back = lean * (1, 1, 0) if leftwards is None else np.cross(leftwards, (0, 0, 1))
    back *= np.sign(back @ lean) / np.linalg.norm(back)
    head = np.array([0, 0, -np.sign(lean[2])])
    return np.column_stack([np.cross(back, head), back, head])


def _lies_along(vector: Array, axis: Array) -> bool:
    return bool(vector @ axis > 0.75 * np.linalg.norm(vector))


def fine_tune(
    folder: Path, chests: tuple[Path, ...], simulated_share: float, plan: Plan, report: Report
) -> None:
    """Train the model in `folder` on saved chests, sharing the plan's time between the stages."""
    for stage, share in _SHARE_OF_TIME.items():
        draw = partial(draw_mixed_scene, chests, simulated_share)
        train_stage(stage, folder, plan.part(share), draw, report)
