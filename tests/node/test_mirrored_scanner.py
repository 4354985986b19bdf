"""With the real networks, since only they can see which side is left."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from dicomnode.cli.app import create_app
from dicomnode.formats.write_series import write_series
from inference.results import LEFT
from inference.simulation.scans import simulate_scan
from inference.volume import Volume


@pytest.mark.usefixtures("worker_thread")
def test_a_scanner_that_is_known_to_mirror_is_not_held_and_others_are(tmp_path):
    mouse, home = simulate_scan(32, voxel_mm=0.25), tmp_path / "home"
    mirrored = Volume(mouse.scan.voxels[..., ::-1].copy(), mouse.scan.grid)
    for name in ("KNOWN", "OTHER"):
        write_series(mirrored, tmp_path / "scans" / name, PatientID=name, StationName=name)
    home.mkdir()
    (home / "lungnode.toml").write_text(
        '[[scanners]]\nmatch = { StationName = "KNOWN" }\nsides = "anatomy"'
    )

    def lungnode(*arguments):
        return CliRunner().invoke(create_app(), [*arguments, "--home", str(home)]).stdout

    lungnode("import", str(tmp_path / "scans"))
    known, other = sorted(
        json.loads(lungnode("results", "--format", "json")), key=lambda one: one["mouse_id"]
    )
    assert (known["status"], other["status"]) == ("ok", "review")
    assert "mirror image" in other["flags"][0]
    left_mm3 = np.count_nonzero(mouse.lungs.voxels == LEFT) * mouse.scan.grid.voxel_mm3
    assert known["regions"]["left"]["organ_mm3"] == pytest.approx(left_mm3, rel=0.1)
