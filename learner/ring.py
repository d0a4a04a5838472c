"""The learner's copy of the replay window: each uint8 image once, and a small table of steps."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pixelfleet.common.config import Experiment
from pixelfleet.common.schedule import Schedule
from pixelfleet.common.views import Viewer
from pixelfleet.replay_service.chunk import Chunk


class Batch(NamedTuple):
    """Sampled steps. A stack is the indices of its images, oldest first."""

    stack: Tensor
    action: Tensor
    reward: Tensor
    """The discounted sum of up to n rewards."""
    discount: Tensor
    """The weight of the value at `next_stack`."""
    next_stack: Tensor
    past_actions: Tensor
    """Those taken between the images of `stack`, joined; 0 before the episode's start."""
    later_actions: Tensor
    """Those after `action` that led to `next_stack`, joined; 0 after the episode's end."""


class RingSize(NamedTuple):
    rounds: int
    image_shape: tuple[int, int, int, int]

    @classmethod
    def of(cls, experiment: Experiment, episode_steps: int) -> "RingSize":
        """Room for the window, or for the whole run if that is shorter."""
        schedule = Schedule(experiment)
        # An episode's last step may be a single frame.
        run_steps = experiment.frames * episode_steps / ((episode_steps - 1) * experiment.action_repeat + 1)
        rounds = min(schedule.held_rounds, math.ceil(run_steps / schedule.steps_per_round) + 1)
        ticks = rounds * experiment.chunk_steps
        side = Viewer(experiment).render_size
        return cls(rounds, (experiment.envs * (ticks + math.ceil(ticks / episode_steps)), side, side, 3))


class Ring:
    """Step number `tick * envs + env` is an environment's step at that tick, counted over the whole run.

    Numbers do not depend on where images lie, so a ring rebuilt from the archive gives the same samples.
    """

    def __init__(self, experiment: Experiment, action_size: int, size: RingSize, device: torch.device) -> None:
        self._experiment, self._schedule, self._size = experiment, Schedule(experiment), size
        self.device = device
        self.images = torch.empty(size.image_shape, dtype=torch.uint8, device=device)
        self._steps = size.rounds * self._schedule.steps_per_round
        with device:
            self._seen, self._reached, self._age = torch.zeros((3, self._steps), dtype=torch.int64)
            self._reward, self._discount = torch.zeros((2, self._steps))
            self._action = torch.zeros((self._steps, action_size))
        self._next_slot = 0
        self._latest_slot = np.zeros(experiment.envs, np.int64)
        self._images_per_round: deque[int] = deque()
        self._images_held = 0
        self._next_round = 0

    def add(self, rows: Chunk) -> None:
        """Takes one whole round. Rounds must come in order."""
        slots = (self._next_slot + np.arange(len(rows.image))) % len(self.images)
        self._write(self.images, self._next_slot, rows.image)
        self._next_slot = int(slots[-1] + 1) % len(self.images)

        # A step was taken from the row before it, which for an environment's first row came in the last round.
        firsts = np.flatnonzero(np.diff(rows.env, prepend=-1))
        seen = np.roll(slots, 1)
        seen[firsts] = self._latest_slot
        self._latest_slot = slots[np.roll(firsts, -1) - 1]

        round_ = int(rows.round[0])
        by_tick = np.flatnonzero(rows.step).reshape(self._experiment.envs, -1).T.ravel()
        for table, column in (
            (self._seen, seen),
            (self._reached, slots),
            (self._age, rows.step - 1),
            (self._reward, rows.reward),
            (self._discount, rows.discount),
            (self._action, rows.action),
        ):
            self._write(table, self._schedule.steps_before(round_) % self._steps, column[by_tick])

        self._next_round = round_ + 1
        self._images_per_round.append(len(slots))
        self._images_held += len(slots)
        # Episodes that end early bring more images than planned for; the window is then shorter.
        while len(self._images_per_round) > self._size.rounds or self._images_held > len(self.images):
            self._images_held -= self._images_per_round.popleft()

    @property
    def sampleable(self) -> range:
        """The steps whose whole stack is still held, and whose n successors have arrived."""
        oldest = self._next_round - len(self._images_per_round)
        first = oldest + self._schedule.context_rounds if oldest else 0
        unfinished = (self._experiment.n_step - 1) * self._experiment.envs
        return range(self._schedule.steps_before(first), self._schedule.steps_before(self._next_round) - unfinished)

    def sample(self, steps: Tensor) -> Batch:
        """The batch for step numbers of any shape. A return is shortened at its episode's end."""
        experiment = self._experiment
        ahead = torch.arange(experiment.n_step, device=self.device)
        following = (steps[..., None] + ahead * experiment.envs) % self._steps
        ages = self._age[following]
        same_episode = ages == ages[..., :1] + ahead
        discounts = torch.where(same_episode, experiment.discount * self._discount[following], 1).cumprod(-1)
        rewards = self._reward[following] * same_episode
        final = following.gather(-1, same_episode.sum(-1, keepdim=True) - 1)
        back = torch.arange(experiment.stack - 1, 0, -1, device=self.device)
        past_actions = self._action[(following[..., :1] - back * experiment.envs) % self._steps]
        return Batch(
            stack=self._stack(following[..., :1]),
            action=self._action[following[..., 0]],
            reward=rewards[..., 0] + (rewards[..., 1:] * discounts[..., :-1]).sum(-1),
            discount=discounts[..., -1],
            next_stack=torch.cat([self._stack(final)[..., 1:], self._reached[final]], -1),
            past_actions=(past_actions * (back <= ages[..., :1])[..., None]).flatten(-2),
            later_actions=(self._action[following] * same_episode[..., None])[..., 1:, :].flatten(-2),
        )

    def _stack(self, entries: Tensor) -> Tensor:
        back = torch.arange(self._experiment.stack - 1, -1, -1, device=self.device)
        # Early in an episode, its first image repeats.
        back = torch.minimum(back, self._age[entries])
        return self._seen[(entries - back * self._experiment.envs) % self._steps]

    @staticmethod
    def _write(table: Tensor, start: int, values: np.ndarray) -> None:
        source = torch.from_numpy(values)
        room = len(table) - start
        table[start : start + len(source)] = source[:room]
        table[: len(source[room:])] = source[room:]


def stage(images: Tensor, batch: Batch, pin_memory: bool) -> tuple[Tensor, Batch]:
    """Copies a batch's images out of a ring in host memory, so that only they travel to the device."""
    slots = torch.stack([batch.stack, batch.next_stack])
    staged = torch.empty((slots.numel(), *images.shape[1:]), dtype=torch.uint8, pin_memory=pin_memory)
    torch.index_select(images, 0, slots.flatten(), out=staged)
    stack, next_stack = torch.arange(slots.numel()).view_as(slots)
    return staged, batch._replace(stack=stack, next_stack=next_stack)
