"""Replays the update as CUDA graphs, one for each phase."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from pixelfleet.learner.draws import Draws
from pixelfleet.learner.ring import Batch
from pixelfleet.learner.update import Phase, Report, Update

_WARM_UPS = 3

Capture = Callable[[Callable[[], Report]], Callable[[], Report]]


def capture_on_cuda(work: Callable[[], Report]) -> Callable[[], Report]:
    side_stream = torch.cuda.Stream()
    side_stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side_stream), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*capturable=True.*")
        for _ in range(_WARM_UPS):
            work()
    torch.cuda.current_stream().wait_stream(side_stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        report = work()

    def replay() -> Report:
        graph.replay()
        return report

    return replay


class GraphedUpdate:
    """Called like `Update`. Inputs may lie on the host; they are copied to the addresses that the graphs read."""

    def __init__(self, update: Update, device: torch.device, capture: Capture = capture_on_cuda) -> None:
        self._update, self._device, self._capture = update, device, capture
        self._inputs: list[Tensor] = []
        self._replays: dict[Phase, Callable[[], Report]] = {}

    def __call__(self, phase: Phase, images: Tensor, batch: Batch, draws: Draws) -> Report:
        if not self._inputs:
            # A ring that is on the device already is read where it lies.
            self._inputs = [images.to(self._device), *(part.to(self._device, copy=True) for part in (*batch, *draws))]
        for fixed, new in zip(self._inputs, (images, *batch, *draws), strict=True):
            if fixed is not new:
                fixed.copy_(new, non_blocking=True)
        if phase not in self._replays:
            self._replays[phase] = self._record(phase)
        # The next replay overwrites the graph's outputs.
        return {name: value.clone() for name, value in self._replays[phase]().items()}

    def _record(self, phase: Phase) -> Callable[[], Report]:
        images, *rest = self._inputs
        batch, draws = Batch(*rest[: len(Batch._fields)]), Draws(*rest[len(Batch._fields) :])
        agent = self._update.agent
        # Warming up really trains, so it is undone.
        before = {name: tensor.clone() for name, tensor in agent.tensors().items()}
        replay = self._capture(lambda: self._update(phase, images, batch, draws))
        agent.restore(before)
        return replay
