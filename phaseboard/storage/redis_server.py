"""A private redis-server that keeps its files in one folder and listens on a Unix socket."""

import fcntl
import hashlib
import mmap
import os
import shutil
import signal
import stat
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Self
from urllib.parse import quote

import redis

from phaseboard.contracts.errors import Misconfigured

MAX_SOCKET_PATH_BYTES = 100
HANDOVER_SECONDS = 30  # How long a server that is shutting down may still hold the folder.
SETTINGS = {
    "port": "0",
    "unixsocketperm": "700",
    "dir": ".",
    "save": "",
    "appendonly": "yes",
    "appendfsync": "always",
    "aof-load-truncated": "yes",  # A half-written last command was never acknowledged.
    "maxmemory-policy": "noeviction",
}
HOW_TO_INSTALL = (
    "redis-server is not installed. Install it with `sudo apt install redis-server` (Debian,"
    " Ubuntu), `brew install redis` (macOS) or `conda install -c conda-forge redis-server`,"
    " or set PHASEBOARD_REDIS_URL to a Redis of your own."
)


class RedisServer:
    """Runs one redis-server, which ends when this process and all its forks have ended."""

    def __init__(self, folder: Path, options: Sequence[str] = ()) -> None:
        self.folder = folder.resolve()
        self.options = list(options)
        self.socket = _socket_path(self.folder)
        self.url = f"unix://{quote(os.fsencode(self.socket))}"
        self._server: subprocess.Popen[bytes] | None = None
        self._guard: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def pid(self) -> int | None:
        """The server's process id, or None unless it is running."""
        return self._server.pid if self._server and self._server.poll() is None else None

    def start(self) -> None:
        """Start on whatever the folder holds, and return once the server answers."""
        self.stop()
        program = _find_program()
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self.socket.parent != self.folder:
            _make_private_folder(self.socket.parent)
        settings = SETTINGS | {"unixsocket": str(self.socket)}
        flags = [word for name, value in settings.items() for word in (f"--{name}", value)]
        log_path = self.folder / "redis.log"
        with (self.folder / "redis.lock").open("ab") as lock, log_path.open("ab") as log:
            if not take_lock(lock, HANDOVER_SECONDS):
                raise Misconfigured(
                    "redis_running", f"Another redis-server is using {self.folder}. Stop it first."
                )
            _drop_torn_script(self.folder / "appendonlydir")
            self._server = subprocess.Popen(
                [program, *flags, *self.options],
                cwd=self.folder,
                env={"LC_ALL": "C"},  # Redis exits on a locale that is not installed.
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock.fileno()],  # The server itself holds the lock, as long as it lives.
                start_new_session=True,  # Ctrl-C must not reach Redis before the agents drain.
                umask=0o077,
            )
        # The pipe closes however its holders end, `kill -9` included.
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", f"read _; kill {self._server.pid}; kill -CONT {self._server.pid}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        while not self._answers():
            if self.pid is None:
                self.stop()
                ending = "\n".join(log_path.read_text(errors="replace").splitlines()[-4:])
                raise Misconfigured(
                    "redis_failed", f"redis-server did not start. {log_path} ends:\n{ending}"
                )
            time.sleep(0.005)

    def stop(self) -> None:
        """Shut down cleanly."""
        self._end(signal.SIGTERM)

    def kill(self) -> None:
        """End as in a crash. `start` brings the server back with its data."""
        self._end(signal.SIGKILL)

    def _end(self, how: signal.Signals) -> None:
        if self._guard:
            with self._guard:
                self._guard.kill()
        if self._server:
            self._server.send_signal(how)
            self._server.send_signal(signal.SIGCONT)
            self._server.wait()
            self.socket.unlink(missing_ok=True)
            if self.socket.parent != self.folder:
                with suppress(OSError):
                    self.socket.parent.rmdir()
        self._server = self._guard = None

    def _answers(self) -> bool:
        with suppress(redis.ConnectionError, redis.TimeoutError), redis.from_url(self.url) as link:
            return bool(link.ping())
        return False


def take_lock(file: IO[bytes], wait_seconds: float = 0) -> bool:
    """Lock an open file until every process that shares it has closed it or ended."""
    deadline = time.monotonic() + wait_seconds
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.02)


def _drop_torn_script(folder: Path) -> None:
    """Cut off a script that a crash left half written, and that was never acknowledged.

    Redis 7.0 drops only its last command. It would apply the others at the start after this one.
    """
    with suppress(FileNotFoundError, ValueError):  # there is no log yet, or it is empty
        newest = (folder / "appendonly.aof.manifest").read_text().splitlines()[-1].split()[1]
        with (folder / newest).open("r+b") as file:
            with mmap.mmap(file.fileno(), 0) as written:
                began = written.rfind(b"*1\r\n$5\r\nMULTI\r\n")
                torn = began > written.rfind(b"*1\r\n$4\r\nEXEC\r\n")
            if torn:
                file.truncate(began)


def _find_program() -> str:
    beside_python = str(Path(sys.executable).parent)
    for name in ("redis-server", "valkey-server"):
        if found := shutil.which(name) or shutil.which(name, path=beside_python):
            return os.path.abspath(found)
    raise Misconfigured("redis_missing", HOW_TO_INSTALL)


def _socket_path(folder: Path) -> Path:
    """The same for a folder at every start, so that clients find a restarted server."""
    inside = folder / "redis.sock"
    if len(os.fsencode(inside)) <= MAX_SOCKET_PATH_BYTES:
        return inside
    digest = hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]
    return Path("/tmp", f"phaseboard-{os.getuid()}-{digest}", "redis.sock")


def _make_private_folder(path: Path) -> None:
    path.mkdir(mode=0o700, exist_ok=True)
    found = path.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise Misconfigured(
            "socket_folder_shared",
            f"{path} would hold Redis's socket, but it is not yours alone. Remove it.",
        )
