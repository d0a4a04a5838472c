"""Replays a recording of the update, one for each phase: a CUDA graph, or on a CPU a tape."""

import functools
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from pixelfleet.common import views
from pixelfleet.common.config import Experiment
from pixelfleet.learner import tape
from pixelfleet.learner.draws import Draws
from pixelfleet.learner.ring import Batch
from pixelfleet.learner.update import Phase, Report, Update

logger = logging.getLogger(__name__)

_WARM_UPS = 3
# The second use has new inputs, and so shows a value that was frozen into the graph.
_CHECKED_USES = 2
# cuDNN's sums are not repeatable, and Adam's first step turns a tiny gradient's sign into a whole step.
CUDA_TOLERANCE = 0.1
# A tape keeps every intermediate tensor, and a larger update spends little of its time in Python.
_MOST_TAPED_VALUES = 10_000_000

Step = Callable[[], Report]
Capture = Callable[[Step], Step]


def fastest(update: Update, experiment: Experiment, device: torch.device) -> "Update | GraphedUpdate":
    if device.type == "cuda":
        return GraphedUpdate(update, device, capture_on_cuda, CUDA_TOLERANCE)
    pixels = experiment.batch_size * max(experiment.critic_views, experiment.target_views) * experiment.image_size**2
    is_small = pixels * max(experiment.conv_channels, 3 * experiment.stack) <= _MOST_TAPED_VALUES
    # The others make many large tensors, or are a user's, whose work outside torch a tape would miss.
    is_plain = experiment.encoder == "compact" and experiment.augment in views.MOVES
    return GraphedUpdate(update, device, tape.record, 0) if is_small and is_plain else update


@functools.cache
def _capturing_stream(device: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def capture_on_cuda(work: Step) -> Step:
    side_stream = _capturing_stream(torch.cuda.current_device())
    side_stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side_stream):
        for _ in range(_WARM_UPS):
            work()
    torch.cuda.current_stream().wait_stream(side_stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side_stream, capture_error_mode="thread_local"):
        report = work()

    def replay() -> Report:
        graph.replay()
        return report

    return replay


class GraphedUpdate:
    """Called like `Update`. Inputs may lie on the host; they are copied to the addresses that the graphs read.

    A graph's first uses are checked against an eager update. If one fails, all updates are eager from then on.
    """

    def __init__(self, update: Update, device: torch.device, capture: Capture, tolerance: float) -> None:
        self._update, self._device, self._capture, self._tolerance = update, device, capture, tolerance
        self._inputs: list[Tensor] = []
        self._replays: dict[Phase, Step] = {}
        self._checks: Counter[Phase] = Counter()
        self.eager_because: str | None = None

    def __call__(self, phase: Phase, images: Tensor, batch: Batch, draws: Draws) -> Report:
        if not self._inputs:
            # A ring that is on the device already is read where it lies.
            self._inputs = [images.to(self._device), *(part.to(self._device, copy=True) for part in (*batch, *draws))]
        by_type = defaultdict(list)
        for fixed, new in zip(self._inputs, (images, *batch, *draws), strict=True):
            if fixed is not new and new.numel():
                by_type[new.dtype].append((fixed, new))
        for pairs in by_type.values():  # One kernel for each.
            targets, sources = zip(*pairs, strict=True)
            torch._foreach_copy_(targets, sources, non_blocking=True)
        if not self.eager_because and self._checks[phase] < _CHECKED_USES:
            self._checks[phase] += 1
            self.eager_because = self._find_fault(phase)
            if self.eager_because:
                logger.warning(f"Training goes on without recorded updates, and so more slowly: {self.eager_because}")
        if self.eager_because:
            return self._eager(phase)
        # The next replay overwrites the graph's outputs.
        return {name: value.clone() for name, value in self._replays[phase]().items()}

    def _eager(self, phase: Phase) -> Report:
        images, *rest = self._inputs
        return self._update(phase, images, Batch(*rest[: len(Batch._fields)]), Draws(*rest[len(Batch._fields) :]))

    def _find_fault(self, phase: Phase) -> str | None:
        """Captures the phase's graph if need be, and compares it with an eager update. Leaves the agent as it was."""
        eager = functools.partial(self._eager, phase)
        expected = self._effects(eager)
        if phase not in self._replays:
            try:
                with self._undone():
                    self._replays[phase] = self._capture(eager)
            except RuntimeError as error:
                return f"the capture failed: {error}"
        found = self._effects(self._replays[phase])
        for name, effect in expected.items():
            if (found[name] - effect).norm().nan_to_num(math.inf) > self._tolerance * effect.norm():
                return f"a replay and an eager update disagree on {name}"
        return None

    def _effects(self, step: Step) -> dict[str, Tensor]:
        """A step's report, and how it would change each network and each of Adam's moments."""
        with self._undone() as before:
            parts = defaultdict(list, {name: [value.flatten()] for name, value in step().items()})
            for name, tensor in self._update.agent.tensors().items():
                path = name.split(".")
                parts[path[-1] if path[0] == "adam" else path[0]].append((tensor - before[name]).flatten())
            return {name: torch.cat(values) for name, values in parts.items()}

    @contextmanager
    def _undone(self) -> Iterator[dict[str, Tensor]]:
        agent = self._update.agent
        before = {name: tensor.clone() for name, tensor in agent.tensors().items()}
        try:
            yield before
        finally:
            agent.restore(before)
