"""Real actors, outside a run, for the benchmarks that need steps or chunks."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from pixelfleet.actors.actor import Actor
from pixelfleet.actors.environment import PixelEnvironment
from pixelfleet.common import presets
from pixelfleet.common.config import Experiment
from pixelfleet.common.schedule import Schedule
from pixelfleet.learner.learner import Learner
from pixelfleet.replay_service.episodes import Episode
from pixelfleet.replay_service.service import ReplayService

CPU = torch.device("cpu")


def experiment_for(settings: Mapping[str, Any], **fixed: Any) -> Experiment:
    """`drq` unless another preset is named, with the policy acting from the first step."""
    return presets.expand_for(CPU, {"preset": "drq", **settings, "random_steps": 0, **fixed})


def lively_weights(experiment: Experiment) -> bytes:
    """An untrained policy with wide noise. SAC starts with almost none, and a still scene is cheap to draw and pack."""
    env = PixelEnvironment(experiment)
    learner = Learner(experiment.model_copy(update={"frames": 1}), env.action_size, env.episode_steps, CPU)
    *_, output_bias = learner.agent.policy.parameters()
    output_bias.detach()[env.action_size :] = 1
    return learner.weights()


def collect_rounds(experiment: Experiment, service: ReplayService) -> Iterator[int]:
    """Collects one more round at each `next`, with an untrained policy, and gives its number."""
    weights, standing = lively_weights(experiment), [Episode()] * experiment.envs
    actors = [Actor(experiment, service, index, standing) for index in range(experiment.actors)]
    for round_ in itertools.count():
        version = Schedule(experiment).version_for(round_)
        service.publish(version, weights)
        for actor in actors:
            actor.collect(round_)
        service.retire(version)
        yield round_
