"""One update, the same on a CPU and on CUDA. Its shapes are fixed, and it reads nothing back to the host."""

from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor

from pixelfleet.common import distributions, hardware
from pixelfleet.common.config import Experiment
from pixelfleet.common.cuda import streams
from pixelfleet.common.views import Viewer
from pixelfleet.learner import losses, trimming
from pixelfleet.learner.adam import descend, find_gradients
from pixelfleet.learner.agent import Agent
from pixelfleet.learner.augmentations import Effects
from pixelfleet.learner.draws import Draws
from pixelfleet.learner.ring import Batch

Report = dict[str, Tensor]


class Phase(NamedTuple):
    """What an update does besides the critic's step."""

    trims: bool
    moves_actor: bool
    moves_target: bool

    @classmethod
    def of(cls, experiment: Experiment, update: int) -> "Phase":
        return cls(
            trims=trimming.is_due(experiment, update),
            moves_actor=(update - 1) % experiment.actor_period == 0,
            moves_target=(update - 1) % experiment.target_period == 0,
        )


class Update:
    def __init__(self, experiment: Experiment, agent: Agent) -> None:
        self._experiment, self.agent = experiment, agent
        self._viewer, self._effects = Viewer(experiment), Effects(experiment)
        self._encoder, self._actor = agent.policy.encoder, agent.policy.actor

    def __call__(self, phase: Phase, images: Tensor, batch: Batch, draws: Draws) -> Report:
        with hardware.tensor_floats() if self._experiment.precision == "bfloat16" else nullcontext():
            report: Report = {}
            augmented = None
            if self._experiment.reward_scale != 1:
                batch = batch._replace(reward=self._experiment.reward_scale * batch.reward)
            if phase.trims:
                middle, report = self._rank(images, batch)
                batch, draws, augmented = self._trim(middle, batch, draws)
            # A trimming update has reported the Q-values of its whole batch already.
            return self._learn(phase, images, batch, draws, augmented) | report

    def _learn(self, phase: Phase, images: Tensor, batch: Batch, draws: Draws, augmented: Tensor | None) -> Report:
        """On a GPU, the small networks work beside the encoder wherever they need not wait for it."""
        agent, samples = self.agent, len(batch.stack)
        with torch.no_grad():
            next_pixels = self._pixels(images, batch.next_stack, draws.next_offsets, draws.next_numbers, augmented)
            for_actor = self._encoder(next_pixels)
            for_critic = for_actor if agent.target_encoder is None else agent.target_encoder(next_pixels)

        beside = streams.fork(images.device, "heads")
        pixels = self._pixels(images, batch.stack, draws.offsets, draws.numbers, augmented)
        encoded = self._encoder(pixels)
        cut = encoded.detach().requires_grad_()
        features = agent.critic.projection(cut)
        outputs = agent.critic.outputs(features, batch.action.repeat(self._experiment.critic_views, 1))
        with beside:
            target, next_features = self._target(for_actor, for_critic, batch, draws.next_noise)
        loss, report = self._critic_loss(features, outputs, batch, target, next_features)
        find_gradients(loss, [cut, *agent.critic_optimizer.moments])

        beside = streams.fork(images.device, "heads")
        if encoded.requires_grad:  # A user's encoder may be frozen.
            descend(encoded, agent.encoder_optimizer, slope=cut.grad)
        reuses = self._experiment.actor_features == "reused"
        with beside:
            agent.critic_optimizer.step()
            if phase.moves_actor and reuses:
                report |= self._move_actor(encoded.detach()[:samples], draws.noise)
        if phase.moves_actor and not reuses:
            with torch.no_grad():
                fresh = self._encoder(pixels[:samples])
            report |= self._move_actor(fresh, draws.noise)
        if phase.moves_target:
            agent.move_target()
        return report

    def _pixels(
        self, images: Tensor, stack: Tensor, offsets: Tensor, numbers: Tensor, augmented: Tensor | None
    ) -> Tensor:
        """All views in one batch: the first of every sample, then the second."""
        count = offsets.shape[1]
        views = self._viewer.views(images, stack.repeat(count, 1), _by_view(offsets))
        augmented = None if augmented is None else augmented.repeat(count)
        return self._encoder.prepare(self._effects(views, _by_view(numbers), augmented))

    def _act(self, encoded: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Actions and their log-probabilities, which DDPG takes as zero."""
        output = self._actor(encoded)
        if self._experiment.algorithm == "sac":
            return distributions.squashed_gaussian(output, noise)
        return distributions.perturbed_mean(output, noise), output.new_zeros(len(output))

    def _of_twins(self, q: Tensor) -> Tensor:
        return q.amin(0) if self._experiment.twin_value == "min" else q.mean(0)

    def _entropy_bonus(self, log_prob: Tensor) -> Tensor:
        return -self.agent.log_temperature.detach().exp() * log_prob

    @torch.no_grad()
    def _rank(self, images: Tensor, batch: Batch) -> tuple[Tensor, Report]:
        """Gives the middle samples."""
        shares = self._experiment.trim_low, self._experiment.trim_high
        if self._experiment.trim_by == "random":
            # A batch's samples are drawn independently, so their order is a random one.
            return trimming.find_middle(torch.arange(len(batch.stack), device=images.device), *shares).samples, {}
        plain = self._encoder.prepare(self._viewer.plain(images, batch.stack))
        q = self.agent.critic(self._encoder(plain), batch.action)
        middle, low, high = trimming.find_middle(q.amin(0), *shares)
        return middle, {"q": q, "trim_low": low, "trim_high": high}

    def _trim(self, middle: Tensor, batch: Batch, draws: Draws) -> tuple[Batch, Draws, Tensor | None]:
        """With whether each sample is still augmented, unless all are."""
        if self._experiment.trimmed == "drop":
            return Batch(*(column[middle] for column in batch)), Draws(*(column[middle] for column in draws)), None
        augmented = torch.zeros_like(batch.reward, dtype=torch.bool).index_fill_(0, middle, True)
        offsets, next_offsets = (
            torch.where(augmented[:, None, None], drawn, self._viewer.margin)
            for drawn in (draws.offsets, draws.next_offsets)
        )
        return batch, draws._replace(offsets=offsets, next_offsets=next_offsets), augmented

    @torch.no_grad()
    def _target(self, for_actor: Tensor, for_critic: Tensor, batch: Batch, noise: Tensor) -> tuple[Tensor, Tensor]:
        """From the next observation as each encodes it. With the features of its first view."""
        critic = self.agent.target_critic
        action, log_prob = self._act(for_actor, _by_view(noise))
        shape = (self._experiment.target_views, len(batch.stack))
        features = critic.projection(for_critic)
        next_q = self._of_twins(critic.values(critic.outputs(features, action))).view(shape)
        target = losses.td_target(batch.reward, batch.discount, next_q, self._entropy_bonus(log_prob).view(shape))
        return target, features[: len(target)]

    def _critic_loss(
        self, features: Tensor, outputs: Tensor, batch: Batch, target: Tensor, next_features: Tensor
    ) -> tuple[Tensor, Report]:
        agent, critic = self.agent, self.agent.critic
        shape = (self._experiment.critic_views, len(target))
        outputs = outputs.unflatten(1, shape)
        # With bins, the Q-values and their error are only reported.
        q = critic.values(outputs.detach() if critic.bins else outputs)
        error = losses.critic_loss(q, target)
        if critic.bins:
            loss = losses.binned_critic_loss(outputs, critic.bins.histogram(target))
        else:
            loss = agent.critic_scaling(error)
        extra_losses, report = agent.predictions(features.unflatten(0, shape), next_features, batch)
        report = {"q": q[:, 0].detach(), "critic_loss": error.detach(), "target": target.mean()} | report
        return sum(extra_losses, loss), report

    def _move_actor(self, encoded: Tensor, noise: Tensor) -> Report:
        agent = self.agent
        action, log_prob = self._act(encoded, noise)
        loss = losses.actor_loss(self._of_twins(agent.critic(encoded, action)), self._entropy_bonus(log_prob))
        report = {"actor_loss": loss.detach()}
        if self._experiment.algorithm == "sac":
            report |= {"entropy": -log_prob.detach().mean(), "temperature": agent.log_temperature.detach().exp()}
            target_entropy = self._experiment.target_entropy * action.shape[1]
            loss = loss + losses.temperature_loss(agent.log_temperature, log_prob, target_entropy)
        descend(loss, *agent.actor_optimizers)
        return report


def _by_view(per_sample: Tensor) -> Tensor:
    return per_sample.transpose(0, 1).flatten(0, 1)
