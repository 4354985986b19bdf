import csv
import io
import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from dicomnode.errors import NodeError
from dicomnode.scheduling import analyses
from dicomnode.settings import Settings, load_settings
from storage import tables
from tests.node.phantom import LUNG_MM3, scan
from tests.peers import LUNGNODE, wait_for


def write(images, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for image in images:
        image.save_as(folder / f"{image.SOPInstanceUID}.dcm")
    return folder


def test_view_api_and_each_format_give_the_same_numbers(lab):
    lab.start()
    lab.send(scan() + scan(StudyDescription="Day 7") + scan(PatientID="M02"))
    wanted = lab.results()[0]
    choice = ("results", "--mouse", "M01", "--timepoint")
    for day in ("14", "D14", "day 14"):
        assert json.loads(lab.cli(*choice, day, "--format", "json").stdout) == [wanted]
        served = lab.http("GET", "/api/results", params={"mouse": "M01", "timepoint": day})
        assert served.json() == [wanted]
    assert len(lab.http("GET", "/api/results?mouse=&timepoint=").json()) == 3
    assert lab.http("GET", "/api/results?experiment=other").json() == []
    assert f"{LUNG_MM3:.1f}" in lab.cli(*choice, 14).stdout

    [line] = csv.DictReader(io.StringIO(lab.cli(*choice, 14, "--format", "csv").stdout))
    row = lab.rows(tables.current_results)[0]
    of_mice = tables.by_region(tables.MEASURES)
    assert all(float(line[name]) == getattr(row, name) for name in of_mice)
    left = wanted["regions"]["left"]
    assert (row.left_mean_hu, row.left_volume_mm3) == (left["mean_hu"], left["volume_mm3"])
    assert row.left_normo_percent == left["compartments"]["normo"]["percent"]


def test_typed_text_stays_text(lab):
    names = ["007", "=1+1", "[bold]x[/bold]", ":mouse:", "<b>", "Mäuschen"]
    lab.start()
    for name in names:
        lab.send(scan(PatientID=name)[:1])
    lab.results()
    lab.cli("exclude", 1, "--reason", "\x1b[2J[/]")
    table = lab.cli("results").stdout
    assert all(name in table for name in names)
    assert r"\x1b[2J[/]" in table
    as_csv = lab.cli("results", "--format", "csv").stdout_bytes.decode()
    assert '"007"' in as_csv
    listed = {line["mouse_id"] for line in csv.DictReader(io.StringIO(as_csv))}
    assert listed == {*names, "'=1+1"} - {"=1+1"}
    assert len(json.loads(lab.cli("results", "--mouse", "007", "--format", "json").stdout)) == 1
    assert lab.cli("results", "--mouse", "7").stdout == "No results.\n"


def test_import_assign_and_rerun_do_the_work_without_a_node(lab, tmp_path):
    folder = write(scan(), tmp_path / "scans" / "M01")
    (folder / "notes.txt").write_text("stray")
    assert f"{LUNG_MM3:.1f}" in lab.cli("import", folder.parent).stdout
    assert "20 were known" in lab.cli("import", folder).stdout
    assert "M21" in lab.cli("assign", 1, "--mouse", "M21", "--timepoint", "D0").stdout
    lab.cli("rerun", "--mouse", "M21", "--timepoint", "0")
    assert not lab.pending()
    assert len(lab.rows(tables.results)) == 3


def test_import_leaves_the_work_to_a_running_node(lab, tmp_path):
    lab.start()
    assert "queued" in lab.cli("import", write(scan(), tmp_path / "scans")).stdout
    assert lab.results()[0]["status"] == "ok"


def test_import_fails_on_what_is_no_scan(lab, tmp_path):
    folder = write([], tmp_path / "scans")
    assert "holds no DICOM" in lab.cli("import", folder, exit_code=1).stderr
    write(scan()[:1], folder)
    (folder / "cut.dcm").write_bytes(bytes(128) + b"DICM")
    outcome = lab.cli("import", folder, exit_code=1)
    assert "cut.dcm" in outcome.stderr
    assert "failed" in outcome.stdout
    assert "no numbers to accept" in lab.cli("accept", 1, exit_code=1).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["accept", 5], "There is no result 5"),
        (["accept", 10**30], "There is no result"),
        (["rerun", "--mouse", "nobody"], "No scan matches"),
        (["serve", "--forward", "PACS:104"], "should be AET@HOST:PORT"),
        (["serve", "--quiet-seconds", "nan"], "quiet_seconds"),
        (["results", "--home", "nowhere"], "There is no home at nowhere"),
    ],
)
def test_failures_are_plain(lab, arguments, message):
    assert message in lab.cli(*arguments, exit_code=1).stderr


def test_a_damaged_or_newer_database_is_refused_plainly(lab):
    with lab.home.database.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    assert "newer lungnode" in lab.cli("results", exit_code=1).stderr
    lab.home.database.close()
    (lab.path / "lungnode.db").write_text("not a database" * 100)
    assert "database can't be used" in lab.cli("results", exit_code=1).stderr


def test_two_nodes_share_neither_a_home_nor_a_port(lab):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        for dicom, http in ((port, 0), (0, port)):
            outcome = lab.cli("serve", "--dicom-port", dicom, "--http-port", http, exit_code=1)
            assert f"{port} can't be opened" in outcome.stderr
    lab.start()
    assert "Another lungnode" in lab.cli("serve", exit_code=1).stderr


def test_the_http_port_serves_only_its_own_name(lab):
    lab.start()
    assert lab.http("GET", "/health").json()["status"] == "ok"
    assert lab.http("GET", "/api/results", headers={"Host": "example.org"}).status_code == 400
    assert lab.http("GET", "/api/results?timepoint=soon").status_code == 422
    assert lab.http("GET", "/docs").status_code == 404


def test_health_reports_a_full_disk_and_a_failing_step(lab, monkeypatch):
    def failing(*_):
        raise OSError("The disk is gone")

    monkeypatch.setattr(analyses.Analyses, "advance", failing)
    lab.start(reserve_gb=1e9)
    wait_for(lambda: "The disk is gone" in lab.http("GET", "/health").text)
    assert "reserve_gb" in lab.http("GET", "/health").text
    assert lab.http("GET", "/health").status_code == 503


def test_results_loads_nothing_slow(lab):
    command = [sys.executable, "-X", "importtime", *LUNGNODE[1:], "results", "--home", lab.path]
    trace = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in trace.splitlines()}
    assert "sqlalchemy" in loaded
    assert not loaded & {"alembic", "numpy", "pydicom", "fastapi", "tensorflow"}


def test_options_go_before_the_environment_and_that_before_the_file(tmp_path, monkeypatch):
    (tmp_path / "lungnode.toml").write_text("dicom_port = 1\nhttp_port = 1\nquiet_seconds = 1")
    monkeypatch.setenv("LUNGNODE_DICOM_PORT", "2")
    monkeypatch.setenv("LUNGNODE_HTTP_PORT", "2")
    monkeypatch.setenv("LUNGNODE_FORWARD", "A@one:104, B@[::1]:105")
    monkeypatch.setenv("LUNGNODE_TEST_DATA", "no setting")
    settings = load_settings(tmp_path, dicom_port=3, http_port=None)
    assert (settings.dicom_port, settings.http_port, settings.quiet_seconds) == (3, 2, 1)
    assert [(one.host, one.port) for one in settings.forward] == [("one", 104), ("::1", 105)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('dicom_host = "0.0.0.0"', "allowed_senders"),
        ('allowed_senders = ["SCANNER"]', "AET@ADDRESS"),
        ("quite_seconds = 5", "quite_seconds: there is no such setting"),
        ("quiet_seconds = ", "can't be read"),
        ('[[scanners]]\nmatch = {A = "B"}\ncalibration = {method = "phantom"}', "slope"),
    ],
)
def test_wrong_settings_are_named(tmp_path, text, message):
    (tmp_path / "lungnode.toml").write_text(text)
    with pytest.raises(NodeError, match=message):
        load_settings(tmp_path)


def test_a_scanner_is_matched_only_by_dicom_keywords(lab):
    lab.configure('[[scanners]]\nmatch = {Station = "CT1"}\ncalibration = {}')
    with pytest.raises(NodeError, match="'Station' is no DICOM keyword"):
        lab.start()


def test_the_example_settings_name_every_setting_and_change_no_default(tmp_path):
    example = Path(__file__).parents[2] / "deploy" / "lungnode.toml"
    assert load_settings(example.parent) == Settings()
    lines = example.read_text(encoding="utf-8").splitlines()
    switched_on = "\n".join(line.removeprefix("#") for line in lines if not line.startswith("# "))
    (tmp_path / "lungnode.toml").write_text(switched_on, encoding="utf-8")
    assert load_settings(tmp_path).model_fields_set == set(Settings.model_fields)
