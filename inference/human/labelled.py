"""A lab's own labelled CTs as training subjects, each time a little turned, moved and strained."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from inference.human.inputs import UNSEEN_HU, working_volume
from inference.labelling import Labelling
from inference.resample import resample
from inference.results import LEFT, RIGHT, AnalysisError
from inference.training.labelled import load_volume, save_volume
from inference.volume import Array, Grid, Volume

_A_LOBE_OF_EACH_SIDE = np.array([0, 1, 4], np.uint8)


def save_person(scan: Volume, labelling: Labelling, has_handedness: bool, folder: Path) -> None:
    """Keep the scan as the networks see it, with its lungs about the origin."""
    if not labelling.has_sides or RIGHT not in labelling.mask.labels:
        raise AnalysisError("For people the labels must hold both lungs, as lobes or as sides.")
    mirror = np.diag([np.sign(labelling.left_minus_right_mm(scan.grid)[0]), 1, 1])
    if has_handedness and mirror[0, 0] < 0:
        raise AnalysisError("The left lung's labels lie to the right of the right lung's.")
    mask = labelling.lobe_mask or labelling.mask
    lobes = mask.labels if labelling.lobe_mask else _A_LOBE_OF_EACH_SIDE[mask.labels.clip(0, LEFT)]
    box, hu = scan.grid.crop(mask.box), working_volume(scan)
    folder.mkdir(parents=True, exist_ok=True)
    labels = resample(Volume(lobes, box), hu.grid, 0, nearest=True)
    centred = Grid(hu.grid.shape, hu.grid.origin_mm - box.centre_mm, hu.grid.steps_mm)
    for name, volume in {"hu": hu, "lobes": labels}.items():
        save_volume(Volume(volume.voxels, centred.transformed(mirror)), folder / name)


@dataclass(frozen=True, eq=False)
class LabelledPerson:
    folder: Path
    strain: Array
    noise_hu: float

    @property
    def lungs_mm(self) -> Array:
        places_mm, lobes = _scattered(self.folder)
        return np.column_stack([places_mm @ np.linalg.inv(self.strain).T, lobes])

    def picture(self, grid: Grid, with_body: bool, rng: np.random.Generator) -> tuple[Array, Array]:
        strained = grid.transformed(self.strain)
        hu = resample(load_volume(self.folder / "hu"), strained, UNSEEN_HU).voxels
        lobes = resample(load_volume(self.folder / "lobes"), strained, 0, nearest=True).voxels
        hu += rng.standard_normal(hu.shape, np.float32) * self.noise_hu
        return hu, lobes.astype(np.uint8)


@cache
def _scattered(folder: Path) -> tuple[Array, Array]:
    sparse = load_volume(folder / "lobes").crop(np.s_[::6, ::6, ::6])
    return sparse.grid.places_mm(sparse.voxels), sparse.voxels[sparse.voxels > 0]


def draw_labelled_person(folders: tuple[Path, ...], rng: np.random.Generator) -> LabelledPerson:
    turn = Rotation.from_rotvec(rng.normal(0, 4, 3), degrees=True).as_matrix()
    strain = turn * np.exp(rng.normal(0, 0.05, 3))
    return LabelledPerson(folders[rng.integers(len(folders))], strain, rng.exponential(8))
