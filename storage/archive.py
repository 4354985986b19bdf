"""Files named by their content. One is either whole and on disk, or absent."""

import errno
import hashlib
import os
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from pathlib import Path

_ABANDONED_AFTER_SECONDS = 60


class Archive:
    def __init__(self, root: Path, reserve_bytes: int = 0) -> None:
        self._root = root
        self._incoming = root / "incoming"
        self._reserve_bytes = reserve_bytes
        self._writers = ThreadPoolExecutor(thread_name_prefix="archive")
        if not self._incoming.is_dir():
            # "incoming" comes last, so that its presence shows that the others exist.
            for name in ("", *(f"{prefix:02x}" for prefix in range(256)), "incoming"):
                (root / name).mkdir(mode=0o700, exist_ok=True)
            _sync_folder(root)
            _sync_folder(root.parent)

    def path(self, sha256: str) -> Path:
        return self._root / sha256[:2] / sha256

    def has_room(self, size_bytes: int = 0) -> bool:
        return shutil.disk_usage(self._root).free - size_bytes >= self._reserve_bytes

    def put(self, content: bytes, *, use_reserve: bool = False) -> str:
        """Keep `content`, and return its SHA-256 once a power cut can no longer lose it.

        The reserve is for finishing work on scans that were already taken in.
        """
        with self.staged(content, use_reserve=use_reserve) as (sha256, keep):
            keep()
        return sha256

    @contextmanager
    def staged(
        self, content: bytes, *, use_reserve: bool = False
    ) -> Iterator[tuple[str, Callable[[], None]]]:
        """Write `content` while the block works. Give its hash, and a function that keeps it."""
        temporary = self._incoming / secrets.token_hex(16)

        def write() -> None:
            if not (use_reserve or self.has_room(len(content))):
                raise OSError(errno.ENOSPC, "The archive's free space is under its reserve")
            with open(temporary, "xb", opener=partial(os.open, mode=0o600)) as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())

        def keep() -> None:
            written.result()
            path = self.path(sha256)
            if not path.exists():
                temporary.replace(path)
            _sync_folder(path.parent)

        written = self._writers.submit(write)
        try:
            sha256 = hashlib.sha256(content).hexdigest()
            yield sha256, keep
        finally:
            wait([written])
            temporary.unlink(missing_ok=True)

    def sweep(self) -> None:
        """Remove what a killed process left half written. Newer files may be a live import's."""
        for path in self._incoming.iterdir():
            try:
                if time.time() - path.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                    path.unlink()
            except FileNotFoundError:
                continue


def _sync_folder(folder: Path) -> None:
    # Windows can't open a folder, and NTFS journals a rename by itself.
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
