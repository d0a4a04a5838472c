"""A policy that acts, and the safetensors file that describes one."""

import hashlib
from collections.abc import Mapping

import numpy as np
import safetensors.torch
import torch
from pydantic import BaseModel
from torch import Tensor

from pixelfleet.common import distributions
from pixelfleet.common.config import Experiment
from pixelfleet.common.errors import UsageError
from pixelfleet.common.hardware import DTYPES, torch_threads
from pixelfleet.common.networks import Dense, PolicyNetwork
from pixelfleet.common.views import Viewer

FORMAT = 1
FILE_NAME = "policy.safetensors"


class Interface(BaseModel):
    """What an environment gives and takes."""

    image_shape: tuple[int, ...]
    action_low: list[float]
    action_high: list[float]

    @property
    def action_size(self) -> int:
        return len(self.action_low)

    @property
    def centre(self) -> np.ndarray:
        return np.add(self.action_high, self.action_low) / 2

    @property
    def reach(self) -> np.ndarray:
        return np.subtract(self.action_high, self.action_low) / 2


class Policy:
    """Maps stacks of uint8 images, oldest first, to actions in [-1, 1]. Always on one CPU thread."""

    def __init__(self, experiment: Experiment, action_size: int) -> None:
        self.experiment, self.action_size = experiment, action_size
        self.viewer = Viewer(experiment)
        self.observation_shape = (experiment.stack, self.viewer.render_size, self.viewer.render_size, 3)
        self.network = PolicyNetwork(experiment, action_size, DTYPES[experiment.acting_precision]).eval()
        for layer in self.network.modules():
            if isinstance(layer, Dense):
                layer.to(layer.compute_dtype)
        self._dtypes = {name: tensor.dtype for name, tensor in self.network.state_dict().items()}

    def narrow(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Rounds weights as acting would at each call: the same actions, from about half the bytes in bfloat16."""
        return {name: tensor.to(self._dtypes[name]) for name, tensor in tensors.items()}

    def load(self, weights: bytes) -> None:
        self.network.load_state_dict(self.narrow(safetensors.torch.load(weights)), assign=True)

    def act(self, observation: np.ndarray) -> np.ndarray:
        """The mean action for one observation, or for each of a batch."""
        shape = self.observation_shape
        if observation.dtype != np.uint8 or observation.shape[-4:] != shape or observation.ndim > 5:
            raise UsageError(f"an observation is uint8 {shape}, not {observation.dtype} {observation.shape}")
        actions = distributions.mean_action(self._output(observation.reshape(-1, *shape)), self.action_size)
        return actions.numpy().reshape(*observation.shape[:-4], self.action_size)

    def explore(self, observations: np.ndarray, noise: np.ndarray, noise_scale: float) -> np.ndarray:
        """Sampled actions for a batch, given standard normal noise. Only DDPG uses the scale."""
        output = self._output(observations)
        if self.experiment.algorithm == "sac":
            return distributions.squashed_gaussian(output, torch.from_numpy(noise))[0].numpy()
        return distributions.perturbed_mean(output, torch.from_numpy(noise * noise_scale)).numpy()

    @torch.inference_mode()
    def _output(self, observations: np.ndarray) -> Tensor:
        with torch_threads(1):
            return self.output(torch.from_numpy(np.require(observations, requirements=["C", "W"])))

    def output(self, observations: Tensor) -> Tensor:
        images = observations.flatten(0, 1)
        stacks = torch.arange(images.shape[0]).view(-1, self.experiment.stack)
        return self.network(self.viewer.plain(images, stacks))


def serialize(tensors: Mapping[str, Tensor], **descriptions: BaseModel) -> bytes:
    metadata = {"format": str(FORMAT)} | {name: model.model_dump_json() for name, model in descriptions.items()}
    return safetensors.torch.save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}, metadata)


def digest(weights: bytes) -> str:
    return digest_tensors(safetensors.torch.load(weights))


def digest_tensors(tensors: Mapping[str, Tensor], prefix: bytes = b"") -> str:
    """SHA-256 of each name and then its tensor's bytes, in the order of names."""
    sha = hashlib.sha256(prefix)
    for name in sorted(tensors):
        sha.update(name.encode())
        sha.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return sha.hexdigest()
