"""Whose a result is, and whether it may be pooled."""

import shutil
from datetime import timedelta

import pytest
from pydicom.uid import generate_uid

from dicomnode import origin
from dicomnode.cli import work
from dicomnode.scheduling import analyses
from storage import tables
from tests.node import phantom
from tests.node.conftest import on_postgresql
from tests.peers import wait_for

PHANTOM_LINE = """
[[scanners]]
match = { StationName = "CT1" }
calibration = { method = "phantom", slope = 1, intercept = -1100 }
"""


def scan(mouse="M01", experiment="BLM-07", **options):
    return phantom.scan(PatientID=mouse, ClinicalTrialProtocolID=experiment, **options)


def column(results, name):
    return [result[name] for result in results]


def methods(results):
    return [result["calibration"]["method"] for result in results]


def test_one_id_in_two_experiments_is_two_animals(lab):
    lab.start()
    lab.send(scan("1", "A") + scan("1", "B"))
    assert column(lab.results(), "poolable") == [True, True]


def test_scans_without_an_id_are_analysed_and_kept_apart(lab):
    lab.start()
    lab.send(scan("") + scan(""))
    results = lab.results()
    assert column(results, "status") == ["ok", "ok"]
    assert column(results, "mouse_id") == [None, None]
    assert column(results, "poolable") == [False, False]


def test_one_study_with_two_ids_is_kept_apart_and_held(lab):
    lab.start()
    uids = {"StudyInstanceUID": generate_uid(), "SeriesInstanceUID": generate_uid()}
    lab.send(scan("M01", **uids) + scan("M02", **uids))
    results = lab.results()
    assert column(results, "slice_count") == [20, 20]
    assert "also came under PatientID 'M01'" in results[1]["flags"][0]


def test_two_scans_of_one_animal_and_day_are_both_shown_until_one_is_excluded(lab):
    lab.start()
    lab.send(scan() + scan() + scan(SeriesDescription="P01", darker=100))
    assert column(lab.results(), "poolable") == [False, False, True]
    assert lab.cli("results").stdout.count("has 2 results") == 2
    lab.cli("exclude", 1, "--reason", "Repeated")
    assert column(lab.results(), "poolable") == [False, True, True]


def test_a_corrected_id_moves_the_result_without_segmenting_and_stays_on_record(
    lab, pipeline, pacs
):
    lab.start(forward=[pacs.address])
    lab.send(scan("M12"))
    [before] = lab.results()
    wait_for(lambda: pacs.reports)
    pipeline.segment = None
    lab.cli("assign", 1, "--mouse", "M21", "--by", "Ada", "--reason", "Typing error")
    [after] = lab.results()
    assert (after["mouse_id"], after["timepoint"], after["status"]) == ("M21", 14, "ok")
    assert after["regions"] == before["regions"]
    record = [(row.mouse_id, row.author, row.reason) for row in lab.rows(tables.assignments)]
    assert record == [("M12", None, None), ("M21", "Ada", "Typing error")]
    wait_for(lambda: len(pacs.reports) == 2)
    assert pacs.reports[1].PatientID == "M12"
    assert "M21" in [item.value for item in pacs.reports[1].iterall()]

    pipeline.segment = phantom.segment
    lab.cli("rerun")
    assert column(lab.results(), "mouse_id") == ["M21"]


def test_an_acceptance_outlasts_a_reassignment_but_not_new_numbers(lab):
    lab.start()
    images = scan()
    lab.send(images[:15], abort=True)
    lab.results()
    lab.cli("accept", 1)
    lab.cli("assign", 1, "--group", "saline")
    assert column(lab.results(), "decision") == ["accepted"]
    lab.send(images[15:], abort=True)
    assert column(lab.results(), "decision") == [None]
    assert "superseded by result 3" in lab.cli("accept", 2, exit_code=1).stderr


def test_a_name_is_not_passed_on_to_another_chest(lab, pipeline):
    lab.start()
    lab.send(scan(mice=2))
    assert column(lab.results(), "mouse_id") == [None, None]
    lab.cli("assign", 1, "--mouse", "M07")
    assert column(lab.results(), "mouse_id") == [None, "M07"]
    pipeline.segment = lambda *arguments: phantom.segment(*arguments)[::-1]
    lab.cli("rerun")
    results = lab.results()
    assert column(results, "mouse_id") == [None, None]
    assert all("assign it again" in result["flags"][0] for result in results)

    pipeline.segment = lambda *arguments: phantom.segment(*arguments)[:1]
    lab.cli("rerun")
    assert column(lab.results(), "place") == [1]


def test_the_first_scan_fixes_the_calibration_method(lab):
    lab.start()
    lab.send(scan("M01") + scan("M02", airway=False) + scan("M03", "other", airway=False))
    lab.send(scan("M04", "other"))
    results = lab.results()
    assert methods(results) == ["airway-heart", "air-heart", "air-heart", "air-heart"]
    assert column(results, "status") == ["ok", "review", "ok", "ok"]
    lab.cli("accept", 2)
    assert column(lab.results(), "poolable") == [True, False, True, True]


def test_scans_analysed_before_the_ruler_was_fixed_are_analysed_again(lab, monkeypatch):
    lab.start(quiet_seconds=3600)
    lab.send(scan("M01", airway=False) + scan("M02"))
    wait_for(lambda: len(list(lab.home.scratch.rglob("result.json"))) == 2)
    monkeypatch.setattr(analyses, "now", lambda: tables.now() + timedelta(hours=2))
    assert methods(lab.results()) == ["air-heart", "air-heart"]
    assert len(lab.rows(tables.results)) == 2


def test_a_doubtful_first_scan_fixes_nothing(lab):
    lab.start()
    lab.send(scan("M01", airway=False), abort=True)
    lab.results()
    lab.send(scan("M02"))
    assert methods(lab.results()) == ["air-heart", "airway-heart"]


def test_a_scan_moved_to_another_experiment_takes_its_ruler(lab):
    lab.start()
    lab.send(scan("M01", "A", airway=False) + scan("M02", "B"))
    lab.results()
    lab.cli("assign", 2, "--experiment", "A")
    assert methods(lab.results()) == ["air-heart", "air-heart"]


def test_an_experiment_keeps_its_model_until_it_is_given_a_new_ruler(lab):
    def model_versions():
        return [result["model"]["version"] for result in lab.results()]

    lab.start()
    lab.send(scan("M01"))
    lab.results()
    shutil.rmtree(lab.model)
    lab.model = lab.write_model("2")
    lab.configure()
    lab.start()
    lab.send(scan("M02") + scan("M03", "later"))
    assert model_versions() == ["1", "1", "2"]
    assert "These results differ in model" in lab.cli("results").stdout
    lab.cli("rerun", "--experiment", "BLM-07", "--new-ruler")
    assert model_versions() == ["2", "2", "2"]
    assert all(column(lab.results(), "poolable"))


def test_versions_are_not_pooled_until_a_rerun_has_made_them_alike(lab, monkeypatch):
    lab.start()
    lab.send(scan("M01"))
    lab.results()
    for module in (origin, work):
        monkeypatch.setattr(module, "version", lambda name: "99.0")
    lab.send(scan("M02"))
    assert column(lab.results(), "poolable") == [True, False]
    assert "rerun" in lab.results()[1]["cautions"][0]
    lab.cli("rerun", "--experiment", "BLM-07")
    assert column(lab.results(), "poolable") == [True, True]


@on_postgresql
def test_other_voxels_than_the_experiments_are_held_until_one_such_scan_is_accepted(lab):
    lab.start()
    lab.send(scan("M01") + scan("M02", voxel_mm=0.34) + scan("M03", "other", voxel_mm=0.34))
    lab.send(scan("M04", voxel_mm=0.38) + scan("M05", voxel_mm=0.3))
    results = lab.results()
    assert column(results, "poolable") == [True, False, True, True, False]
    assert "0.34 × 0.34 × 0.34 mm, unlike" in results[1]["flags"][0]

    lab.cli("accept", results[1]["result_id"])
    lab.send(scan("M06", voxel_mm=0.31))
    assert lab.results()[-1]["status"] == "ok"


def test_voxels_are_compared_also_when_an_experiments_first_scans_come_together(lab):
    lab.start(quiet_seconds=3)
    lab.send(scan("M01") + scan("M02", voxel_mm=0.3))
    assert sorted(column(lab.results(), "status")) == ["ok", "review"]


def test_a_scan_that_is_moved_to_an_experiment_with_other_voxels_is_held(lab):
    lab.start()
    lab.send(scan("M01", "A") + scan("M02", "B", voxel_mm=0.3))
    lab.cli("assign", lab.results()[1]["result_id"], "--experiment", "A")
    assert column(lab.results(), "status") == ["ok", "review"]


def test_a_scanner_has_its_own_calibration_and_one_without_a_line_is_held(lab):
    lab.configure(PHANTOM_LINE)
    lab.start()
    lab.send(scan("M01", StationName="CT1") + scan("M02", StationName="CT2"))
    own, other = lab.results()
    assert own["regions"]["right"]["mean_hu"] == pytest.approx(-600, abs=1)
    assert other["status"] == "review"
    assert "no phantom line" in other["flags"][0]
