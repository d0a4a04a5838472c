"""A Redis server of the run's own, behind a generated password."""

import secrets
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pixelfleet.common.errors import RunError, UsageError
from pixelfleet.common.scratch import open_scratch

_START_SECONDS = 30


def find_executable() -> str | None:
    return shutil.which("redis-server") or shutil.which("valkey-server")


def _free_port(host: str) -> int:
    with socket.create_server((host, 0)) as probe:
        return probe.getsockname()[1]


def _listens(path: Path) -> bool:
    # The file appears a moment before connections are taken.
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0


@contextmanager
def own_server(host: str | None = None) -> Iterator[str]:
    """Gives the server's URL, password included. It listens on a socket in a private folder, and on `host` if given."""
    executable = find_executable()
    if executable is None:
        raise UsageError("the ray runtime needs redis-server or valkey-server on the PATH, or a redis_url")
    with open_scratch() as scratch:
        path, log, password = scratch.folder / "redis.sock", scratch.folder / "log", secrets.token_hex(32)
        port = _free_port(host) if host else 0
        settings = f"""
            bind {host or "127.0.0.1"}
            port {port}
            unixsocket {path}
            unixsocketperm 700
            requirepass {password}
            maxmemory-policy noeviction
            save ""
            appendonly no
        """
        with log.open("wb") as output:
            # Settings go through standard input, to keep the password out of argv and off the disk. In a session
            # of its own the server outlasts Ctrl-C.
            server = subprocess.Popen(
                [executable, "-"],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                cwd=scratch.folder,
                start_new_session=True,
            )
        try:
            scratch.adopt(server.pid)
            assert server.stdin
            with server.stdin:
                server.stdin.write(settings.encode())
            deadline = time.monotonic() + _START_SECONDS
            while not _listens(path):
                if server.poll() is not None or time.monotonic() > deadline:
                    said = " ".join(log.read_text().replace(password, "...").split())
                    raise RunError(f"{executable} did not start: {said[-300:]}")
                time.sleep(0.01)
            yield f"redis://:{password}@{host}:{port}" if host else f"unix://:{password}@{path}"
        finally:
            server.kill()
            server.wait()
