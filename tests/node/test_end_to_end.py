"""The installed command, with its spawned worker and the shipped model."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.node.reports import groups_of
from tests.peers import LUNGNODE, node_process, orthanc, storescu, wait_for

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="Reads /proc")


def lungnode(*arguments) -> str:
    return subprocess.run(
        [*LUNGNODE, *arguments], check=True, capture_output=True, text=True
    ).stdout


def children(node) -> list[int]:
    lists = Path(f"/proc/{node.process.pid}/task").glob("*/children")
    return [int(pid) for path in lists for pid in path.read_text().split()]


def is_running(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def has_tensorflow(pid: int) -> bool:
    return "tensorflow" in Path(f"/proc/{pid}/maps").read_text()


def test_the_development_scan_reaches_orthanc_with_the_listed_numbers(
    development_scan, program, tmp_path
):
    home = tmp_path / "home"
    with (
        orthanc(program("Orthanc"), tmp_path / "orthanc") as pacs,
        node_process(home, "--forward", pacs.address, "--quiet-seconds", "1") as node,
    ):
        storescu(program("storescu"), node.dicom_port, development_scan)
        [served] = wait_for(node.results)
        assert served["status"] == "ok", served["flags"]
        wait_for(lambda: len(pacs.instance_ids()) == 4)
        objects = pacs.datasets()
        choice = ("--home", home, "results", "--mouse", "M01", "--timepoint", "14")
        [listed], table = json.loads(lungnode(*choice, "--format", "json")), lungnode(*choice)

    assert listed == served
    assert sorted(one.Modality for one in objects) == ["OT", "SEG", "SEG", "SR"]
    assert {(one.PatientID, one.StudyInstanceUID) for one in objects} == {
        ("M01", listed["study_uid"])
    }
    groups = groups_of(next(one for one in objects if one.Modality == "SR"))
    for name, title in (("right", "Right lung"), ("left", "Left lung"), ("both", "Both lungs")):
        region, in_report = listed["regions"][name], groups[title]
        numbers = [region[key] for key in ("volume_mm3", "mean_hu", "organ_mm3", "dropped_percent")]
        numbers += [value for part in region["compartments"].values() for value in part.values()]
        numbers += [region[key] for key in ("air_mm3", "tissue_mm3", "gas_ml_per_g")]
        numbers += region["percentiles_hu"].values()
        assert list(in_report.values()) == pytest.approx(numbers, rel=1e-9)
        assert f"{in_report['Volume']:.1f}" in table
    assert f"{groups['Both lungs']['Attenuation Coefficient']:.1f}" in table


@on_linux
def test_work_outlasts_every_kind_of_stop_and_no_worker_does(development_scan, program, tmp_path):
    home = tmp_path / "home"
    for number, stop in enumerate([signal.SIGKILL, signal.SIGINT, signal.SIGTERM]):
        with node_process(home, "--quiet-seconds", "3600") as node:
            if number == 0:
                storescu(program("storescu"), node.dicom_port, development_scan)
                node.wait_for_line("The worker is ready")
                assert sum(map(has_tensorflow, children(node))) == 1
                assert not has_tensorflow(node.process.pid)
            node.wait_for_line("Series 1: analysing")
            started = children(node)
            node.process.send_signal(stop)
            assert node.process.wait(60) == (-stop if stop == signal.SIGKILL else 0)
            wait_for(lambda started=started: not any(map(is_running, started)))
            assert "Traceback" not in node.log.read_text()
    with node_process(home, "--quiet-seconds", "0") as node:
        [result] = wait_for(node.results)
    assert (result["result_id"], result["slice_count"]) == (
        1,
        len(list(development_scan.iterdir())),
    )
    assert result["regions"]


# The whole demo takes minutes on slow cores, so only its first mouse of each group is scanned,
# and coarsely.
BRIEF_DEMO = """
from dicomnode import cli, demo
demo._SCANS = [scan for scan in demo._SCANS if scan[0] in ("M01", "M02")]
demo.SCAN_COUNT, demo._VOXEL_MM = len(demo._SCANS), 0.25
cli.main()
"""


def test_the_demo_shows_a_study_in_a_home_of_its_own(tmp_path, monkeypatch, pacs):
    monkeypatch.setenv("LUNGNODE_FORWARD", pacs.address)
    options, brief = ("--demo", "--quiet-seconds", "1"), [sys.executable, "-c", BRIEF_DEMO]
    with node_process(tmp_path / "home", *options, lungnode=brief) as node:
        demo_home = Path(node.wait_for_line(r'Try: lungnode --home "(.+)"')[1])
        results = node.results()
    assert len(results) == 6
    assert not [result["flags"] for result in results if result["status"] == "failed"]
    poorly = {
        (one["mouse_id"], one["timepoint"]): one["regions"]["both"]["compartments"]["poorly"]
        for one in results
        if one["phase"] == "expiration"
    }
    rises = {"saline": [], "bleomycin": []}
    for mouse, group in {(one["mouse_id"], one["group"]) for one in results}:
        rises[group].append(poorly[mouse, 21]["percent"] - poorly[mouse, 7]["percent"])
    assert min(rises["bleomycin"]) > max(map(abs, rises["saline"])) + 5
    assert all(
        one["function"]["both"]["tidal_mm3"] > 0 for one in results if one["timepoint"] == 21
    )
    assert re.search(r"M01 +saline +21 +expiration", node.log.read_text(encoding="utf-8"))
    assert not (tmp_path / "home").exists()
    assert not pacs.stored
    assert sys.platform == "win32" or not demo_home.exists()
