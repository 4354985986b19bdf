"""A node process with a scanner, a share and a PACS around it, and the checks on all of them."""

import hashlib
import multiprocessing
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import pytest
import sqlalchemy as sa
from pydicom import Dataset, dcmread

from benchmarks.faults.fuse import Fuse
from dicomnode.home import Home
from dicomnode.settings import load_settings
from storage import current, tables
from storage.database import Row
from tests import peers
from tests.node import phantom

OBJECTS_OF_A_RESULT = 4
_FORKS = multiprocessing.get_context("forkserver")


@dataclass
class CountingPacs(peers.Pacs):
    """Keeps no objects, but what came under each UID, and under which UIDs each object came."""

    contents: dict[str, set[bytes]] = field(default_factory=lambda: defaultdict(set))
    uids: dict[str, dict[tuple, set[str]]] = field(default_factory=dict)
    arrivals: Counter = field(default_factory=Counter)

    def _store(self, event) -> int:
        one, uid = event.dataset, event.dataset.SOPInstanceUID
        self.contents[uid].add(hashlib.sha256(event.encoded_dataset(include_meta=False)).digest())
        self.arrivals[uid] += 1
        if one.Modality != "CT":
            of_animal = self.uids.setdefault(one.PatientID, defaultdict(set))
            of_animal[one.Modality, one.SeriesDescription].add(uid)
        return 0


@dataclass
class Scan:
    mouse: str
    darker: int
    """It differs from its neighbours', so that no animal can pass with another's numbers."""
    images: list[Dataset]
    acknowledged: set[str] = field(default_factory=set)


class Rig:
    def __init__(self, folder: Path, pacs: CountingPacs, settings: str, database_url: str) -> None:
        self.folder, self.pacs, self.scans = folder, pacs, list[Scan]()
        self.share, path = folder / "share", folder / "home"
        for one in (self.share, path):
            one.mkdir(parents=True)
        (path / "lungnode.toml").write_text(
            f"dicom_port = 0\nhttp_port = 0\nreserve_gb = 0\nquiet_seconds = 0.3\n"
            f"database_url = '{database_url}'\n{settings}\n"
            f"[[watch]]\npath = '{self.share}'\nquiet_seconds = 0.3\n"
            f"[[destinations]]\nname = 'PACS'\naddress = '{pacs.address}'\nsend = 'results+ct'\n"
        )
        self.home, self.fuse = Home(path, load_settings(path)), Fuse(folder)

    def start_node(self) -> None:
        _FORKS.set_forkserver_preload(["benchmarks.faults.quick_node", __name__])
        ours, theirs = _FORKS.Pipe()
        self._process = _FORKS.Process(target=_serve, args=(self.home.path, theirs))
        self._process.start()
        theirs.close()
        self.ports, self.node = ours.recv(), psutil.Process(self._process.pid)
        ours.close()

    def kill_node(self) -> None:
        workers = self.workers()
        self._process.kill()
        self._process.join()
        self._process.close()
        peers.wait_for(lambda: not any(one.is_running() for one in workers))

    def workers(self) -> list[psutil.Process]:
        return [one for one in self.node.parent().children() if one != self.node]

    def is_healthy(self) -> bool:
        answer = peers.ask(self.ports.http, "GET", "/health")
        assert answer.status_code in (200, 503), answer.text
        return answer.status_code == 200

    def new_scan(self) -> Scan:
        mouse, darker = f"M{len(self.scans):03}", len(self.scans) % 300
        self.scans.append(Scan(mouse, darker, phantom.scan(darker=darker, PatientID=mouse)))
        return self.scans[-1]

    def send(self, scan: Scan, *, resuming: bool = False) -> bool:
        """Send as a scanner does, which gives up at the first failure. Return whether all went."""
        done = scan.acknowledged if resuming else ()
        images = [one for one in scan.images if one.SOPInstanceUID not in done]
        association = peers.associate(self.ports.dicom, scan.images)
        with suppress(RuntimeError):  # The association has ended.
            while images and association.send_c_store(images[0]).get("Status") == 0:
                scan.acknowledged.add(images.pop(0).SOPInstanceUID)
        association.release()
        return not images

    def export(self, scan: Scan) -> bool:
        (folder := self.folder / scan.mouse).mkdir()
        for number, image in enumerate(scan.images):
            image.save_as(folder / f"{number}.dcm")
        folder.rename(self.share / scan.mouse)
        return True

    def results_of(self, scan: Scan) -> list[Row]:
        with self.home.database.read() as connection:
            return list(current.find_current(connection, mouse_id=scan.mouse))

    def instances_of(self, scan: Scan) -> list[Row]:
        query = sa.select(tables.instances).join(tables.series).filter_by(patient_id=scan.mouse)
        with self.home.database.read() as connection:
            return list(connection.execute(query))

    def is_delivered(self, scan: Scan) -> bool:
        return len(self.pacs.uids.get(scan.mouse, ())) == OBJECTS_OF_A_RESULT

    def check_kept(self, scan: Scan) -> None:
        """Each acknowledged slice is in the archive, or was removed after the PACS took it."""
        # As a writer, so that retention waits.
        with self.home.database.write():
            rows = {row.sop_instance_uid: row for row in self.instances_of(scan)}
            assert scan.acknowledged <= rows.keys(), f"{scan.mouse} lost an acknowledged slice"
            for image in scan.images:
                if (row := rows.get(image.SOPInstanceUID)) and row.removed_image:
                    assert row.sop_instance_uid in self.pacs.contents
                elif row:
                    assert dcmread(self.home.archive.path(row.sha256)).PixelData == image.PixelData

    def check_finished(self, scan: Scan) -> None:
        self.check_kept(scan)
        [result] = self.results_of(scan)
        both = result.report["regions"]["both"]
        assert (result.pending, result.report["slice_count"]) == (0, len(scan.images))
        assert both["organ_mm3"] == pytest.approx(phantom.LUNG_MM3)
        assert both["mean_hu"] == pytest.approx(phantom.MEAN_HU - scan.darker, abs=0.1)
        assert len(self.instances_of(scan)) == len(scan.images)
        assert all(one.SOPInstanceUID in self.pacs.contents for one in scan.images)
        query = sa.select(tables.result_files.c.sop_instance_uid)
        with self.home.database.read() as connection:
            own = set(connection.scalars(query.filter_by(result_id=result.result_id))) - {None}
        came = self.pacs.uids[scan.mouse].values()
        assert sorted(map(tuple, came)) == sorted((uid,) for uid in own), scan.mouse

    def check_everything(self) -> None:
        for scan in self.scans:
            self.check_finished(scan)
        assert {len(contents) for contents in self.pacs.contents.values()} == {1}
        peers.wait_for(self.is_healthy)


@contextmanager
def running_rig(folder: Path, settings: str = "", database_url: str = "") -> Iterator[Rig]:
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[2])  # For the fork server.
    with CountingPacs() as pacs:
        rig = Rig(folder, pacs, settings, database_url)
        with rig.home:
            rig.start_node()
            try:
                yield rig
            finally:
                rig.kill_node()


def _serve(home: Path, pipe) -> None:
    from benchmarks.faults.quick_node import serve

    serve(home, pipe)
