"""Fixtures for every suite: the development scan, and the programs that tests talk to."""

import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import settings

from tests.peers import find_program, missing
from tests.postgresql import running_server

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--postgresql", action="store_true", help="Give each node's home PostgreSQL.")


def pytest_collection_modifyitems(items):
    """Training takes minutes, and at the end it would leave the other processes idle."""
    items.sort(key=lambda item: item.path.parent.name != "validation")


@pytest.fixture(scope="session")
def postgresql():
    with running_server() as server:
        yield server


@pytest.fixture
def worker_thread(monkeypatch):
    """Analyse in this process. A worker of its own would load TensorFlow again."""
    monkeypatch.setattr("dicomnode.scheduling.analyses.Worker", lambda _: ThreadPoolExecutor(1))


@pytest.fixture(scope="session")
def test_data() -> Path:
    """The folder of real scans, which is not part of the repository."""
    folder = os.environ.get("LUNGNODE_TEST_DATA")
    if not folder:
        pytest.skip("LUNGNODE_TEST_DATA does not name a folder of real scans")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def development_scan(test_data: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder with the real mouse as a CT series: M01, "Day 14", "P02". Don't change it."""
    folder = tmp_path_factory.mktemp("development-scan")
    script = test_data.parent / "tools" / "skyscan_as_dicom.py"
    subprocess.run([sys.executable, script, folder], check=True)
    return folder


@pytest.fixture(scope="session")
def program() -> Callable[[str], str]:
    """Return a peer program's path by name. A missing one skips the test, or fails it in CI."""

    def find(name: str) -> str:
        path = find_program(name)
        if path is None:
            missing(name)
        return path

    return find
