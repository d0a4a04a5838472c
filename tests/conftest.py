import os

import pytest
import torch
from hypothesis import settings
from support import train

# Before MuJoCo is imported anywhere, so that it gets a backend that needs no screen.
import pixelfleet.actors  # noqa: F401
from pixelfleet.replay_service import redis_server

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(autouse=True, scope="session")
def _no_accounts(tmp_path_factory):
    """Keeps the tests away from the developer's own W&B account and Redis."""
    for name in [name for name in os.environ if name.startswith(("WANDB_", "PIXELFLEET_"))]:
        del os.environ[name]
    folder = tmp_path_factory.mktemp("wandb")
    os.environ.update(
        NETRC=str(folder / "netrc"),
        WANDB_CONFIG_DIR=str(folder),
        WANDB_CACHE_DIR=str(folder),
        WANDB_ERROR_REPORTING="false",
    )


@pytest.fixture
def redis_url():
    with redis_server.own_server() as url:
        yield url


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """The summary of a small, undisturbed run."""
    return train(tmp_path_factory.mktemp("finished"))
