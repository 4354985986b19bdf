"""The programs on the other side of the node's ports, and the node itself as a process."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path

import httpx
import pytest
from pydicom import Dataset, dcmread
from pynetdicom import AE, AllStoragePresentationContexts, evt

from dicomnode.network.connections import Connections

LUNGNODE = [sys.executable, "-m", "dicomnode"]
ORTHANC_DICOMWEB = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")


def find_program(name: str) -> str | None:
    # pynetdicom installs its own storescu and echoscu, but a peer has to be independent, so any
    # folder with pynetdicom's qrscp comes last. Debian keeps Orthanc in /usr/sbin.
    folders = [*os.get_exec_path(), "/usr/sbin", sysconfig.get_path("scripts")]
    folders.sort(key=lambda folder: bool(shutil.which("qrscp", path=folder)))
    return shutil.which(name, path=os.pathsep.join(folders))


def missing(name: str) -> None:
    """Skip the test that needs a peer, or fail it in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")


def wait_for(condition: Callable, seconds: float = 300):
    """Return the condition's first true value. The limit only ends a test that would hang."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "The condition never came true"
        time.sleep(0.02)
    return value


def ask(port: int, method: str, path: str, **options) -> httpx.Response:
    """Plain HTTP needs no certificates, and loading them would take longer than the answer."""
    url = f"http://127.0.0.1:{port}{path}"
    return httpx.request(method, url, verify=False, trust_env=False, timeout=120, **options)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def associate(port: int, images: Iterable[Dataset], ae_title: str = "SCANNER"):
    scanner = AE(ae_title)
    for pair in {(image.SOPClassUID, image.file_meta.TransferSyntaxUID) for image in images}:
        scanner.add_requested_context(*pair)
    return scanner.associate(
        "127.0.0.1", port, evt_handlers=[(evt.EVT_CONN_OPEN, Connections().on_open)]
    )


def send(port: int, images: list[Dataset], *, abort: bool = False) -> list[int]:
    """Send on one association, and return each status."""
    association = associate(port, images)
    statuses = [association.send_c_store(image).Status for image in images]
    (association.abort if abort else association.release)()
    return statuses


@dataclass
class Pacs:
    """A storage SCP that answers as told. It listens inside `with`."""

    port: int = field(default_factory=free_port)
    refused_classes: tuple[str, ...] = ()
    answer: Callable = lambda event: 0x0000
    stored: list[Dataset] = field(default_factory=list)

    @property
    def address(self) -> str:
        return f"PACS@127.0.0.1:{self.port}"

    @property
    def reports(self) -> list[Dataset]:
        return [dataset for dataset in self.stored if dataset.Modality == "SR"]

    def __enter__(self):
        self._entity = AE("PACS")
        for context in AllStoragePresentationContexts:
            if context.abstract_syntax not in self.refused_classes:
                self._entity.add_supported_context(context.abstract_syntax)
        handlers = [(evt.EVT_C_STORE, self._store), (evt.EVT_CONN_OPEN, Connections().on_open)]
        self._entity.start_server(("127.0.0.1", self.port), block=False, evt_handlers=handlers)
        return self

    def __exit__(self, *_):
        self._entity.shutdown()

    def _store(self, event) -> int:
        status = self.answer(event)
        if status in (0x0000, 0xB000):
            self.stored.append(dcmread(BytesIO(event.encoded_dataset())))
        return status


@dataclass
class Orthanc:
    dicom_port: int
    http: httpx.Client

    @property
    def address(self) -> str:
        return f"PACS@127.0.0.1:{self.dicom_port}"

    @property
    def web_address(self) -> str:
        return str(self.http.base_url.join("/dicom-web"))

    def instance_ids(self) -> list[str]:
        return self.http.get("/instances").json()

    def datasets(self) -> list[Dataset]:
        files = (self.http.get(f"/instances/{one}/file") for one in self.instance_ids())
        return [dcmread(BytesIO(file.content)) for file in files]


@contextmanager
def orthanc(
    program: str, folder: Path, more: dict | None = None, node_port: int = 1, **environment: str
) -> Iterator[Orthanc]:
    """Run Orthanc, with `more` settings. It can't be bound to loopback, so it serves no others."""
    folder.mkdir()
    dicom_port, http_port = free_port(), free_port()
    settings = {
        "StorageDirectory": "db",
        "IndexDirectory": "db",
        "DicomAet": "PACS",
        "DicomPort": dicom_port,
        "HttpPort": http_port,
        "RemoteAccessAllowed": False,
        "AuthenticationEnabled": False,
        "DicomAlwaysAllowEcho": False,
        "DicomAlwaysAllowStore": False,
        "DicomCheckModalityHost": True,
        "DicomModalities": {
            title: [title, "127.0.0.1", node_port] for title in ("LUNGNODE", "STORESCU")
        },
    } | (more or {})
    (folder / "orthanc.json").write_text(json.dumps(settings))
    log = folder / "orthanc.log"
    with (
        running([program, "orthanc.json"], log, cwd=folder, env=os.environ | environment) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{http_port}", trust_env=False) as http,
    ):
        _wait_for_line(server, log, "Orthanc has started")
        yield Orthanc(dicom_port, http)


@dataclass
class NodeProcess:
    process: subprocess.Popen
    log: Path
    dicom_port: int
    http_port: int

    def wait_for_line(self, pattern: str) -> re.Match:
        return _wait_for_line(self.process, self.log, pattern)

    def results(self) -> list[dict]:
        return ask(self.http_port, "GET", "/api/results").json()


@contextmanager
def node_process(home: Path, *options: str, lungnode=LUNGNODE) -> Iterator[NodeProcess]:
    log = home.with_name(f"{home.name}.log")
    command = [*lungnode, "serve", "--home", home, "--dicom-port", "0", "--http-port", "0"]
    with running([*command, *options], log) as process:
        ports = _wait_for_line(process, log, r"(?s)DICOM: \S+:(\d+).*Results: \S+:(\d+)/")
        yield NodeProcess(process, log, int(ports[1]), int(ports[2]))


def storescu(program: str, port: int, folder: Path, **environment: str) -> None:
    command = [program, "--scan-directories", "127.0.0.1", str(port), folder]
    subprocess.run(command, check=True, env=os.environ | environment)


@contextmanager
def running(command: list, log: Path, **options) -> Iterator[subprocess.Popen]:
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT, **options)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(30)
        finally:
            process.kill()


def _wait_for_line(process: subprocess.Popen, log: Path, pattern: str) -> re.Match:
    def found() -> re.Match | None:
        has_ended = process.poll() is not None
        text = log.read_text(encoding="utf-8", errors="replace")
        match = re.search(pattern, text)
        assert match or not has_ended, text
        return match

    return wait_for(found, seconds=600)
