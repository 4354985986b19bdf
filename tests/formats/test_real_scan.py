"""The real SkyScan mouse gives one result, whatever format it comes in."""

import json
from dataclasses import replace

import numpy as np
import pytest
from pydicom import uid

from dicomnode.cli.analyze import analyze as analyze_command
from dicomnode.formats.read_volume import read_volume
from inference.pipeline import segment
from tests.dicom.programs import labels_in, run
from tests.formats import writers
from tests.formats.writers import WRITERS


@pytest.fixture
def _each_volume_segmented_once(monkeypatch):
    """Several formats give the very same voxels and grid, and segmenting takes seconds."""
    known = {}

    def once(scan, profile, model, has_handedness):
        grid = scan.grid.shape, scan.grid.origin_mm.tobytes(), scan.grid.steps_mm.tobytes()
        key = scan.voxels.dtype, scan.voxels.tobytes(), grid, has_handedness
        if key not in known:
            known[key] = segment(scan, profile, model, has_handedness)
        return known[key]

    monkeypatch.setattr("inference.pipeline.segment", once)


@pytest.mark.usefixtures("_each_volume_segmented_once")
def test_every_format_gives_the_same_sides_and_volumes(test_data, development_scan, tmp_path):
    real, scans = test_data / "mouse" / "skyscan1278", tmp_path / "scans"
    # As the scanner stored it, which is mirrored, and placed true to the anatomy.
    stored, true = read_volume(real), read_volume(development_scan)
    signed = replace(stored, voxels=(stored.voxels - 2**15).view(np.int16))
    cases = {
        "VOX": (writers.vox, stored),
        "TIFF": (writers.slices, stored),
        "Analyze": (WRITERS["Analyze"], signed),
        "Inveon": (writers.inveon, signed),
        "NIfTI": (WRITERS["m.nii.gz"], true),
        "NRRD": (WRITERS["m.nrrd"], replace(true, voxels=true.voxels / np.float32(7.7))),
        "MetaImage": (WRITERS["m.mha"], true),
        "Enhanced": (lambda *both: writers.enhanced(*both, uid.JPEGLSLossless), true),
    }
    for name, (write, scan) in cases.items():
        (scans / name).mkdir(parents=True)
        write(scan, scans / name)

    def result(path):
        out = tmp_path / "out" / path.name
        assert run(analyze_command, path, "--out", out, "--voxel-mm", 0.10532).exit_code == 0
        [folder] = out.iterdir()
        report = json.loads((folder / "result.json").read_bytes())
        assert report["status"] == "ok", path.name
        volumes_mm3 = [report["regions"][side]["volume_mm3"] for side in ("right", "left")]
        return volumes_mm3, labels_in(folder / "lungs.nii.gz")

    expected_mm3, expected = result(development_scan)
    assert expected_mm3[0] > 1.5 * expected_mm3[1]
    for path in (real, *scans.iterdir()):
        volumes_mm3, labels = result(path)
        assert volumes_mm3 == pytest.approx(expected_mm3, rel=0.005), path.name
        assert (labels == expected)[expected > 0].mean() > 0.98, path.name
