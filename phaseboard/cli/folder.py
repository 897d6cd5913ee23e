"""The data folder: its secrets, and the notices by which commands find a running server.

Even `phaseboard --help` reads a notice, so what only writing needs is imported there.
"""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from phaseboard.contracts.errors import Misconfigured


class DataFolder(NamedTuple):
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    @property
    def redis(self) -> Path:
        return self.path / "redis"

    @property
    def database(self) -> Path:
        return self.path / "phaseboard.db"

    @property
    def demo_mark(self) -> Path:
        return self.path / "demo.mark"

    @property
    def in_use(self) -> bool:
        return self.database.exists() or (self.path / "audit.key").exists()

    def create(self) -> None:
        """Make the folder. It, and all that this process then writes, is for its owner alone."""
        os.umask(0o077)
        if self.path.exists() and not self.path.is_dir():
            raise Misconfigured("bad_data_folder", f"The data folder {self} is a file.")
        self.path.mkdir(parents=True, exist_ok=True)
        # A folder that holds other things, such as /tmp, is not ours to close.
        if self.path.stat().st_uid == os.geteuid() and not any(self.path.iterdir()):
            self.path.chmod(0o700)

    def secret(self, name: str) -> str:
        """The secret in this file, made on first use. Processes that race get the same one."""
        import secrets

        path = self.path / name
        if not path.exists():
            self.create()
            with self._staged(secrets.token_hex(32) + "\n") as staged, suppress(FileExistsError):
                os.link(staged, path)
            folder = os.open(self.path, os.O_RDONLY)
            os.fsync(folder)
            os.close(folder)
        if value := path.read_text(encoding="utf-8-sig").strip():
            return value
        raise Misconfigured("empty_secret", f"{path} is empty. Put its secret back.")

    @contextmanager
    def lock(self, name: str, wait_seconds: float = 0.5) -> Iterator[IO[bytes] | None]:
        """Hold `name` for as long as the yielded file is open. None if another process has it."""
        from phaseboard.storage.redis_server import take_lock

        self.create()
        notice = self.path / f"{name}.json"
        with (self.path / f"{name}.lock").open("ab") as file:
            if not take_lock(file, wait_seconds):
                yield None
                return
            notice.unlink(missing_ok=True)
            try:
                yield file
            finally:
                notice.unlink(missing_ok=True)

    def post(self, name: str, values: dict[str, str]) -> None:
        """Leave settings for other commands. They count only while the lock `name` is held."""
        with self._staged(json.dumps(values, indent=2)) as staged:
            os.link(staged, self.path / f"{name}.json")

    def notice(self, name: str) -> dict[str, str]:
        """What the living holder of the lock `name` posted, or nothing."""
        with suppress(FileNotFoundError), (self.path / f"{name}.lock").open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return dict(json.loads((self.path / f"{name}.json").read_bytes()))
        return {}

    @contextmanager
    def _staged(self, text: str) -> Iterator[str]:
        """A whole file under a temporary name, so that no reader ever sees half of it."""
        import tempfile

        with tempfile.NamedTemporaryFile("w", dir=self.path, encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
            yield file.name
