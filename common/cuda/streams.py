"""Work that a GPU may do side by side. A small network's kernels each fill a corner of it, and mostly wait."""

import functools
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch


def fork(device: torch.device, name: str) -> AbstractContextManager[None]:
    """Gives a block that waits only for what came before this call. What follows the block waits for everything.

    The tensors that the block reads must outlive it, and forks that overlap need different names.
    """
    if device.type != "cuda":
        return nullcontext()
    trunk = torch.cuda.current_stream(device)
    branch = _branch(trunk, name)
    branch.wait_stream(trunk)
    return _joined(trunk, branch)


@functools.cache
def _branch(trunk: torch.cuda.Stream, name: str) -> torch.cuda.Stream:
    # Always the same one: a stream reuses the memory that it freed, and only its trunk is known to be done with it.
    return torch.cuda.Stream(trunk.device, priority=-1)


@contextmanager
def _joined(trunk: torch.cuda.Stream, branch: torch.cuda.Stream) -> Iterator[None]:
    with torch.cuda.stream(branch):
        yield
    trunk.wait_stream(branch)
