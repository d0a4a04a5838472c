"""A run's policy file, which needs nothing else of the run."""

from pathlib import Path

import numpy as np
import safetensors
import torch

from pixelfleet.common import policy, resizing
from pixelfleet.common.config import Experiment
from pixelfleet.common.errors import UsageError, require_format
from pixelfleet.common.policy import Interface, Policy


class SavedPolicy(Policy):
    """Computes in float32, whatever the run's actors did, and so acts alike on any processor."""

    def __init__(self, experiment: Experiment, interface: Interface) -> None:
        super().__init__(experiment.model_copy(update={"acting_precision": "float32"}), interface.action_size)
        self.experiment, self.interface = experiment, interface

    def act(self, observation: np.ndarray) -> np.ndarray:
        """Also takes the observations of `make_env`, and stacks of an environment's own images."""
        observation = np.asarray(observation)
        stack, side, *_ = self.observation_shape
        if observation.dtype == np.uint8 and observation.shape[-4:] == (stack, *self.interface.image_shape):
            observation = resizing.to_square_rgb(torch.from_numpy(observation.copy()), side).numpy()
        elif observation.shape[-3:] == (3 * stack, side, side):
            observation = np.moveaxis(observation.reshape(*observation.shape[:-3], stack, 3, side, side), -3, -1)
        return super().act(observation)

    def control(self, observation: np.ndarray) -> np.ndarray:
        """The mean action within the environment's own bounds."""
        return self.interface.centre + self.interface.reach * self.act(observation)


def load_policy(run_dir: str | Path) -> SavedPolicy:
    """From a run's folder, or from the file itself."""
    path = Path(run_dir).expanduser()
    path = path if path.is_file() else path / policy.FILE_NAME
    if not path.is_file():
        raise UsageError(f"{run_dir} holds no {policy.FILE_NAME}")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
    except safetensors.SafetensorError as error:
        raise UsageError(f"{path} is not a whole safetensors file: {error}") from None
    if "interface" not in metadata:
        raise UsageError(f"{path} is not a policy of pixelfleet's")
    require_format(str(path), metadata.get("format"), policy.FORMAT)
    experiment = Experiment.model_validate_json(metadata["experiment"])
    saved = SavedPolicy(experiment, Interface.model_validate_json(metadata["interface"]))
    saved.load(path.read_bytes())
    return saved
