"""A node in this process. All of it is real but the networks, which `phantom` stands in for."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
import sqlalchemy as sa
from typer.testing import CliRunner

from dicomnode.cli import serve, work
from dicomnode.cli.app import create_app
from dicomnode.home import Home
from dicomnode.listing import list_results
from dicomnode.node import running_node
from dicomnode.settings import load_settings
from inference.card import SHIPPED_MODELS, read_card, weights_path, write_card
from storage import series
from tests import peers
from tests.node import phantom

on_postgresql = pytest.mark.parametrize("lab", ["postgresql"], indirect=True)


class Lab:
    def __init__(self, folder: Path, database_url: str = "") -> None:
        self.database_url = database_url
        self.path = folder / "home"
        self.path.mkdir()
        self.model = self.write_model("1")
        self.configure()
        self.home = Home(self.path, load_settings(self.path))
        self._node = ExitStack()

    def write_model(self, version: str) -> Path:
        folder = self.path.with_name(f"model-{version}")
        folder.mkdir()
        card = read_card(SHIPPED_MODELS / "mouse")
        write_card(card.model_copy(update={"version": version}), folder)
        for member in card.members:
            weights_path(folder, member).touch()
        return folder

    def configure(self, more: str = "") -> None:
        text = f"model = '{self.model}'\nreserve_gb = 0\n{more}"
        if self.database_url:
            text = f"database_url = '{self.database_url}'\n{text}"
        (self.path / "lungnode.toml").write_text(text, encoding="utf-8")

    def start(self, executor=None, **settings) -> None:
        self.stop()
        self.home.database.close()
        settings = {"dicom_port": 0, "http_port": 0, "quiet_seconds": 0.1} | settings
        self.home = Home(self.path, load_settings(self.path, **settings))
        node = running_node(self.home, executor or ThreadPoolExecutor(1))
        self.ports = self._node.enter_context(node)

    def stop(self) -> None:
        self._node.close()

    def send(self, images, *, abort: bool = False) -> list[int]:
        return peers.send(self.ports.dicom, images, abort=abort)

    def http(self, method: str, path: str, **options) -> httpx.Response:
        return peers.ask(self.ports.http, method, path, **options)

    def pending(self) -> list:
        with self.home.database.read() as connection:
            return list(series.pending_series(connection))

    def results(self) -> list[dict]:
        """Return what is current once no work is left, oldest first."""
        peers.wait_for(lambda: not self.pending())
        return sorted(list_results(self.home.database), key=lambda result: result["result_id"])

    def rows(self, table) -> list:
        with self.home.database.read() as connection:
            return connection.execute(sa.select(table).order_by(table.c[0])).all()

    def cli(self, *arguments, exit_code: int = 0):
        arguments = ["--home", *map(str, (self.path, *arguments))]
        outcome = CliRunner().invoke(create_app(), arguments, catch_exceptions=False)
        assert outcome.exit_code == exit_code, outcome.output
        return outcome


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch):
    for name in [name for name in os.environ if name.startswith("LUNGNODE_")]:
        if name != "LUNGNODE_TEST_DATA":
            monkeypatch.delenv(name)


@pytest.fixture
def pipeline(monkeypatch):
    stand_in = phantom.pipeline()
    monkeypatch.setitem(sys.modules, "inference.pipeline", stand_in)
    return stand_in


@pytest.fixture
def lab(request, tmp_path, pipeline, worker_thread, monkeypatch):
    """Its database is PostgreSQL under `on_postgresql`, or with the option --postgresql."""
    for command in (serve, work):
        # These would change the signal handlers and the logging of the whole test run.
        monkeypatch.setattr(command, "interrupt_once", lambda: None)
        monkeypatch.setattr(command, "start_logging", lambda: None)
    on_server = request.config.option.postgresql or getattr(request, "param", "") == "postgresql"
    lab = Lab(tmp_path, request.getfixturevalue("postgresql").new_database() if on_server else "")
    yield lab
    lab.stop()
    lab.home.database.close()


@pytest.fixture
def pacs():
    with peers.Pacs() as pacs:
        yield pacs
