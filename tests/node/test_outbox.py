import socket
import threading

import pytest
from pydicom.uid import SegmentationStorage

from storage import tables
from tests.node.phantom import scan
from tests.peers import Pacs, wait_for


def states(lab):
    return [row.state for row in lab.rows(tables.deliveries)]


def tried(lab, times=1):
    """Wait until all four objects have been tried, and return their rows by kind."""

    def attempted():
        rows = lab.rows(tables.deliveries)
        return len(rows) == 4 and all(row.attempts >= times for row in rows) and rows

    rows = wait_for(attempted)
    kinds = {row.id: row.kind for row in lab.rows(tables.result_files)}
    return {kinds[row.file_id]: row for row in rows}


def test_objects_outlast_a_dead_pacs_and_a_restart_and_follow_its_new_address(lab, pacs):
    lab.start(forward=[Pacs().address])
    lab.send(scan())
    report = tried(lab, times=3)["report"]
    assert (report.state, report.last_outcome) == ("waiting", "It does not answer")
    assert (report.due_at - report.last_attempt_at).total_seconds() > 3.5
    made = {row.sop_instance_uid for row in lab.rows(tables.result_files)} - {None}
    lab.start(forward=[pacs.address])
    wait_for(lambda: states(lab) == ["sent"] * 4)
    assert sorted(dataset.SOPInstanceUID for dataset in pacs.stored) == sorted(made)


def test_a_silent_pacs_times_out(lab):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        lab.start(forward=[f"MUTE@127.0.0.1:{silent.getsockname()[1]}"], network_timeout_seconds=2)
        lab.send(scan())
        assert tried(lab)["report"].state == "waiting"


def test_a_hanging_pacs_holds_up_neither_another_nor_the_stop(lab, pacs):
    reached, go_on = threading.Event(), threading.Event()

    def hang(event):
        reached.set()
        go_on.wait()
        return 0xA700

    with Pacs(answer=hang) as hanging:
        try:
            lab.start(forward=[hanging.address, pacs.address], network_timeout_seconds=3600)
            lab.send(scan())
            wait_for(lambda: reached.is_set() and states(lab).count("sent") == 4)
            stopping = threading.Thread(target=lab.stop)
            stopping.start()
            stopping.join(60)
            assert not stopping.is_alive()
        finally:
            go_on.set()
    assert states(lab).count("waiting") == 4


def test_a_refused_class_keeps_back_only_its_own_objects(lab):
    with Pacs(refused_classes=(SegmentationStorage,)) as pacs:
        lab.start(forward=[pacs.address])
        lab.send(scan())
        rows = tried(lab)
    assert {kind for kind, row in rows.items() if row.state == "sent"} == {"report", "summary"}
    assert rows["lungs"].last_outcome == "It does not take Segmentation Storage"


def no_status(event):
    event.assoc.abort()
    return 0xA700


@pytest.mark.parametrize(
    ("answer", "state", "outcome"),
    [
        (lambda event: 0xA900, "waiting", "0xA900 Failure"),
        (no_status, "waiting", "no status"),
        (lambda event: 0xB000, "sent", "0xB000 Warning"),
    ],
)
def test_only_a_stored_object_counts_as_sent(lab, answer, state, outcome):
    with Pacs(answer=answer) as pacs:
        lab.start(forward=[pacs.address])
        lab.send(scan())
        rows = tried(lab)
    assert {row.state for row in rows.values()} == {state}
    assert outcome in rows["report"].last_outcome


def test_a_superseded_result_is_never_sent(lab):
    pacs = Pacs()
    lab.start(forward=[pacs.address])
    images = scan()
    lab.send(images[:10])
    lab.results()
    lab.send(images[10:])
    lab.results()
    with pacs:
        wait_for(lambda: states(lab) == ["cancelled"] * 4 + ["sent"] * 4)
    assert len(pacs.stored) == 4


def test_a_held_result_is_sent_only_once_accepted_even_with_the_node_down(lab, pacs):
    lab.start(forward=[pacs.address])
    lab.send(scan(), abort=True)
    lab.send(scan(PatientID="M02"))
    wait_for(lambda: states(lab) == ["held"] * 4 + ["sent"] * 4)
    lab.stop()
    lab.cli("accept", 1, "--by", "Ada", "--reason", "All slices are there")
    lab.start(forward=[pacs.address])
    wait_for(lambda: len(pacs.reports) == 2)
    held = lab.results()[0]
    assert (held["status"], held["decision"], held["decided_by"]) == ("review", "accepted", "Ada")


def test_an_excluded_scan_is_not_sent_even_after_a_rerun(lab):
    lab.start(forward=[Pacs().address])
    lab.send(scan())
    lab.results()
    lab.cli("exclude", 1, "--reason", "It moved")
    assert states(lab) == ["held"] * 4
    lab.cli("rerun")
    assert lab.results()[0]["decision"] == "excluded"
    assert states(lab) == ["cancelled"] * 4 + ["held"] * 4
