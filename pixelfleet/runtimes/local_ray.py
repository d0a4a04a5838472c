"""A Ray instance of the run's own, which listens on loopback and contacts nothing else."""

import logging
import os
import secrets
import signal
import site
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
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
def own_ray(workers: int, environment: Mapping[str, str]) -> Iterator[None]:
    """Ray is told of one CPU per worker, however few cores they share, so no part waits for another's."""
    if ray.is_initialized():
        raise UsageError("this process is connected to Ray already; call ray.shutdown() first, or use runtime inline")
    with ExitStack() as stack:
        scratch = stack.enter_context(open_scratch())
        on_sigterm = signal.getsignal(signal.SIGTERM)
        # Ray read these switches at import, which may have been before this module's.
        switches = {"ENABLE_RAY_CLUSTER": False, "RAY_ENABLE_UV_RUN_RUNTIME_ENV": False}
        stack.enter_context(mock.patch.multiple(ray_constants, **switches))  # type: ignore[call-overload]
        stack.callback(ray.shutdown)
        earlier = set(psutil.Process().children(recursive=True))
        # Otherwise Ray warns on standard output once there are four workers to a core.
        concurrency = {"RAY_worker_maximum_startup_concurrency": str(workers)}
        with mock.patch.dict(os.environ, {**environment, **concurrency, **_private_environment(scratch.folder)}):
            ray.init(
                address="local",
                num_cpus=workers,
                num_gpus=0,
                object_store_memory=_OBJECT_STORE_BYTES,
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
                _temp_dir=str(scratch.folder),
            )
        if signal.getsignal(signal.SIGTERM) is not on_sigterm:
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray's own handler would exit without a checkpoint.
        # After a `kill -9`, Ray's agents would spend a minute or more trying to report it.
        for process in set(psutil.Process().children(recursive=True)) - earlier:
            scratch.adopt(process.pid)
        yield
