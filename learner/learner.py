"""The learner: takes rounds in, makes the updates they earn, and gives weights out."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from pixelfleet.common import hardware, policy, seeding
from pixelfleet.common.config import Experiment
from pixelfleet.common.errors import RunError
from pixelfleet.common.schedule import Schedule
from pixelfleet.learner import graphs
from pixelfleet.learner.agent import Agent
from pixelfleet.learner.draws import Draws, draw, seeded_torch
from pixelfleet.learner.ring import Batch, Ring, RingSize, stage
from pixelfleet.learner.update import Phase, Update

# Sampling for many updates at once makes its cost per update small.
_UPDATES_PER_DRAW = 20
# The rest is for activations and graphs.
_RING_SHARE_OF_GPU = 0.6


class Learner:
    def __init__(self, experiment: Experiment, action_size: int, episode_steps: int, device: torch.device) -> None:
        self._experiment, self._action_size, self._device = experiment, action_size, device
        self._schedule = Schedule(experiment)
        self.agent = Agent(experiment, action_size, device)
        self._live = [*self.agent.tensors().values()]
        self._snapshot = [tensor.clone() for tensor in self._live]
        self._acting_policy = policy.Policy(experiment, action_size)
        size = RingSize.of(experiment, episode_steps)
        self.ring = Ring(experiment, action_size, size, ring_device(size, device))
        self.update = graphs.fastest(Update(experiment, self.agent), experiment, device)
        if device.type == "cuda":
            torch.cuda.set_device(device)
            torch.backends.cudnn.benchmark = experiment.cuda_kernels == "fastest"
            torch.backends.cudnn.deterministic = experiment.cuda_kernels == "deterministic"
        else:
            hardware.keep_freed_memory()

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Puts the agent back as it was if the work inside does not finish."""
        torch._foreach_copy_(self._snapshot, self._live)
        try:
            yield
        except BaseException:
            torch._foreach_copy_(self._live, self._snapshot)
            raise

    def train(self, round_: int) -> dict[str, np.ndarray]:
        """Makes a round's updates, and gives what they reported, joined along the last axis."""
        updates = self._schedule.updates_of(round_)
        random = seeding.generator(self._experiment.seed, "update", when=round_)
        noise_scale = self._schedule.noise_scale(self._schedule.steps_before(round_ + 1))
        reported: defaultdict[str, list[Tensor]] = defaultdict(list)
        with seeded_torch(seeding.derive(self._experiment.seed, "torch", when=round_), self._device):
            for first in range(0, len(updates), _UPDATES_PER_DRAW):
                block = updates[first : first + _UPDATES_PER_DRAW]
                for update, inputs in zip(block, self._inputs(len(block), noise_scale, random), strict=True):
                    for name, value in self.update(Phase.of(self._experiment, update), *inputs).items():
                        reported[name].append(value)
        report = {name: torch.hstack(values).cpu().numpy() for name, values in reported.items()}
        # The last update's gradients can overflow although its loss did not.
        weights = torch.nn.utils.get_total_norm(self.agent.parameters()).detach().cpu().numpy()
        for name, values in (report | {"a weight": weights}).items():
            if not np.isfinite(values).all():
                raise RunError(f"{name} is not finite by update {updates[-1]}; try a lower learning_rate")
        return report

    def weights(self) -> bytes:
        """The policy as actors need it."""
        tensors = self._acting_policy.narrow(self.agent.policy.state_dict())
        return policy.serialize(tensors)

    def exact_weights(self, interface: policy.Interface) -> bytes:
        return policy.serialize(self.agent.policy.state_dict(), experiment=self._experiment, interface=interface)

    def _inputs(
        self, updates: int, noise_scale: float, random: np.random.Generator
    ) -> Iterator[tuple[Tensor, Batch, Draws]]:
        """Nothing here waits for a GPU, so the host prepares the next updates while it works on the last."""
        ring = self.ring
        steps = random.integers(ring.sampleable.start, ring.sampleable.stop, (updates, self._experiment.batch_size))
        batches = ring.sample(_send(torch.from_numpy(steps), ring.device))
        drawn = draw(self._experiment, self._action_size, updates, noise_scale, random)
        draws = [_send(column, self._device) for column in drawn]
        for index in range(updates):
            images, batch = ring.images, Batch(*(column[index] for column in batches))
            if ring.device != self._device:
                images, batch = stage(images, batch, pin_memory=True)
                batch = Batch(*(_send(column, self._device) for column in batch))
            yield images, batch, Draws(*(column[index] for column in draws))


def _send(tensor: Tensor, device: torch.device) -> Tensor:
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def ring_device(size: RingSize, device: torch.device) -> torch.device:
    if device.type != "cuda":
        return device
    torch.cuda.empty_cache()  # What an earlier run in this process left cached is free too.
    fits = math.prod(size.image_shape) <= _RING_SHARE_OF_GPU * torch.cuda.mem_get_info(device)[0]
    return device if fits else torch.device("cpu")
