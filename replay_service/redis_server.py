"""A Redis server of the run's own, reached only through a socket in a private folder."""

import secrets
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager

from pixelfleet.common.errors import RunError, UsageError
from pixelfleet.common.scratch import open_scratch

_START_SECONDS = 30


def find_executable() -> str | None:
    return shutil.which("redis-server") or shutil.which("valkey-server")


@contextmanager
def own_server() -> Iterator[str]:
    """Gives the server's URL, password included."""
    executable = find_executable()
    if executable is None:
        raise UsageError("the ray runtime needs redis-server or valkey-server on the PATH, or a redis_url")
    with open_scratch() as scratch:
        socket, log, password = scratch.folder / "redis.sock", scratch.folder / "log", secrets.token_hex(32)
        settings = f"""
            port 0
            unixsocket {socket}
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
            while not socket.exists():
                if server.poll() is not None or time.monotonic() > deadline:
                    said = " ".join(log.read_text().replace(password, "...").split())
                    raise RunError(f"{executable} did not start: {said[-300:]}")
                time.sleep(0.01)
            yield f"unix://:{password}@{socket}"
        finally:
            server.kill()
            server.wait()
