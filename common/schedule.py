"""The one schedule: which policy collects a round, what the round earns, and what replay then holds."""

import math
from dataclasses import dataclass
from fractions import Fraction

from pixelfleet.common.config import Experiment


@dataclass(frozen=True)
class Schedule:
    experiment: Experiment

    @property
    def steps_per_round(self) -> int:
        return self.experiment.envs * self.experiment.chunk_steps

    def version_for(self, round_: int) -> int:
        """Version v is the policy after training on rounds 0 .. v-1."""
        return max(0, round_ - self.experiment.lag)

    def steps_before(self, round_: int) -> int:
        return round_ * self.steps_per_round

    def updates_before(self, round_: int) -> int:
        experiment = self.experiment
        steps = self.steps_before(round_)
        if steps < experiment.n_step * experiment.envs:
            return 0  # No n-step return is complete yet; a later round makes up for it.
        # As a fraction, since 0.29 * 100 rounds down to 28 in floating point.
        return math.floor(Fraction(str(experiment.updates_per_step)) * max(0, steps - experiment.random_steps))

    def updates_of(self, round_: int) -> range:
        """The numbers, counted from 1, of the updates that a round earns."""
        return range(self.updates_before(round_) + 1, self.updates_before(round_ + 1) + 1)

    def noise_scale(self, steps: int) -> float:
        """DDPG's exploration noise after so many steps of all environments together."""
        experiment = self.experiment
        progress = min(1.0, steps / experiment.noise_steps)
        return experiment.noise_start + progress * (experiment.noise_end - experiment.noise_start)

    @property
    def context_rounds(self) -> int:
        """Rounds before the window that are held only because its first stacks reach into them."""
        return math.ceil(self.experiment.stack / self.experiment.chunk_steps)

    @property
    def held_rounds(self) -> int:
        return math.ceil(self.experiment.replay_steps / self.steps_per_round) + self.context_rounds

    def held_before(self, round_: int) -> range:
        """The rounds in replay once all before `round_` have arrived."""
        return range(max(0, round_ - self.held_rounds), round_)


def crosses_mark(frames_before: int, frames_after: int, every: int) -> bool:
    return frames_after // every > frames_before // every
