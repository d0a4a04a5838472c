"""Starts a Ray instance of our own, or joins a cluster."""

import logging
import os
import secrets
import signal
import site
import socket
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
import ray
from ray._private import ray_constants

from pixelfleet.common.errors import UsageError
from pixelfleet.common.scratch import open_scratch

# Ray reads its token once per process.
_TOKEN = secrets.token_hex(32)
# Chunks and weights go through Redis, so the object store carries next to nothing.
_OBJECT_STORE_BYTES = 100 * 2**20
_CONNECT_SECONDS = 5


def _private_environment(home: Path) -> dict[str, str]:
    # A new head asks cloud metadata services about itself, even with usage statistics off, unless it finds this
    # file in its home. So it gets a home of its own, and the caches and packages of the real one are named.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(home),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_AUTH_TOKEN": _TOKEN,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name, the switch for loopback on Linux too.
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "off",
    }


@contextmanager
def own_ray(cpus: int, environment: Mapping[str, str], gpus: int = 0) -> Iterator[None]:
    """An instance that listens on loopback and contacts nothing else. Ray starts a worker for each CPU."""
    with ExitStack() as stack:
        scratch = stack.enter_context(open_scratch())
        # Ray read this switch at import, which may have been before this module's.
        stack.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        earlier = set(psutil.Process().children(recursive=True))
        # Otherwise Ray warns on standard output once there are four workers to a core.
        concurrency = {"RAY_worker_maximum_startup_concurrency": str(cpus)}
        with mock.patch.dict(os.environ, {**environment, **concurrency, **_private_environment(scratch.folder)}):
            stack.enter_context(
                _connected(
                    "local",
                    num_cpus=cpus,
                    num_gpus=gpus,
                    object_store_memory=_OBJECT_STORE_BYTES,
                    include_dashboard=False,
                    _temp_dir=str(scratch.folder),
                )
            )
        # After a `kill -9`, Ray's agents would spend a minute or more trying to report it.
        for process in set(psutil.Process().children(recursive=True)) - earlier:
            scratch.adopt(process.pid)
        yield


@contextmanager
def joined_ray(address: str | None) -> Iterator[str]:
    """Gives this machine's address in the cluster. A connection that the caller has made is used, and left open."""
    with ExitStack() as stack:
        if not ray.is_initialized():
            try:
                host, _, port = str(address).rpartition(":")
                if host:  # Ray would go on trying for minutes.
                    socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
                stack.enter_context(_connected(str(address)))
            except (OSError, RuntimeError, ray.exceptions.RayError) as error:
                raise UsageError(f"cannot join the Ray cluster at {address}: {str(error).splitlines()[0]}") from None
        yield ray.util.get_node_ip_address()


@contextmanager
def _connected(address: str, **options: Any) -> Iterator[None]:
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        # Under `uv run`, Ray would upload the working folder, runs and all.
        with mock.patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False):
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **options)
        if signal.getsignal(signal.SIGTERM) is not on_sigterm:
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray's own handler would exit without a checkpoint.
        yield
    finally:
        ray.shutdown()
