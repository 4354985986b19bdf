import hashlib
import os
import stat
import sys
from pathlib import Path

import pytest

from storage.archive import Archive
from storage.database import Database, sqlite_url


def test_content_is_named_by_its_hash_and_kept_once(tmp_path):
    archive = Archive(tmp_path / "archive")
    assert archive.put(b"slice") == archive.put(b"slice") == hashlib.sha256(b"slice").hexdigest()
    assert [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()] == [b"slice"]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows does not sync folders")
def test_the_file_is_synced_before_it_gets_its_name_and_its_folder_after(tmp_path, monkeypatch):
    archive, synced = Archive(tmp_path / "archive"), []
    path = archive.path(hashlib.sha256(b"slice").hexdigest())
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, path.exists())))
    archive.put(b"slice")
    assert synced == [(path.stat().st_ino, False), (path.parent.stat().st_ino, True)]


def test_the_reserve_refuses_new_scans_but_not_results(tmp_path):
    archive = Archive(tmp_path / "archive", reserve_bytes=10**18)
    with pytest.raises(OSError, match="reserve"):
        archive.put(b"slice")
    assert archive.path(archive.put(b"result", use_reserve=True)).exists()


def test_only_abandoned_files_are_swept(tmp_path):
    archive = Archive(tmp_path / "archive")
    old, live = (tmp_path / "archive" / "incoming" / name for name in ("old", "live"))
    old.touch()
    live.touch()
    os.utime(old, (0, 0))
    archive.sweep()
    assert (old.exists(), live.exists()) == (False, True)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no file modes")
def test_nobody_else_can_read_the_archive_or_the_database(tmp_path: Path):
    Archive(tmp_path / "archive").put(b"slice")
    database = Database(sqlite_url(tmp_path / "lungnode.db"))
    assert (tmp_path / "lungnode.db-wal").exists()
    assert not [path for path in tmp_path.rglob("*") if stat.S_IMODE(path.stat().st_mode) & 0o077]
    database.close()
