"""`pixelfleet export`: a policy as ONNX, from raw images to actions."""

import importlib.util
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pixelfleet.common import distributions, resizing, user_code
from pixelfleet.common.errors import RunError, UsageError
from pixelfleet.common.files import write_output
from pixelfleet.common.policy import FORMAT
from pixelfleet.common.saved_policy import SavedPolicy, load_policy

_MOST_DIFFERENCE = 1e-4


class _FromRawImages(nn.Module):
    def __init__(self, policy: SavedPolicy) -> None:
        super().__init__()
        self._policy, self.network = policy, policy.network
        self.centre, self.reach = (
            nn.Buffer(torch.tensor(part, dtype=torch.float32))
            for part in (policy.interface.centre, policy.interface.reach)
        )

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        policy = self._policy
        observations = resizing.to_square_rgb(images, policy.viewer.render_size)
        action = distributions.mean_action(policy.output(observations), policy.action_size)
        return action, self.centre + self.reach * action


def export(run_dir: str, out: str | None = None) -> str:
    """Writes the file only once onnxruntime has given the policy's actions with it. Gives a line about it."""
    if not all(map(importlib.util.find_spec, ("onnxscript", "onnxruntime"))):
        raise UsageError("exporting needs more packages: pip install onnx onnxruntime onnxscript")
    import onnxruntime

    source = Path(run_dir).expanduser()
    path = Path(out or (source.with_suffix(".onnx") if source.is_file() else source / "policy.onnx")).expanduser()
    if path.suffix.lower() != ".onnx":  # Or a slip could overwrite the policy itself.
        raise UsageError(f"the exported policy's name must end in .onnx, unlike {path}")
    policy = load_policy(run_dir)
    shape = (policy.experiment.stack, *policy.interface.image_shape)
    images = np.random.default_rng(0).integers(256, size=(5, *shape), dtype=np.uint8)
    model = _convert(policy, torch.from_numpy(images[:2])).SerializeToString()
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    difference = np.abs(session.run(["action"], {"images": images})[0] - policy.act(images)).max()
    if not difference <= _MOST_DIFFERENCE:
        raise RunError(f"the ONNX policy's actions differ from the policy's by {difference:.2g}, so it was not written")
    write_output(path, model)
    return f"{path} takes `images`, uint8 (batch, {', '.join(map(str, shape))}), and gives `action` and `control`"


def _convert(policy: SavedPolicy, example: Tensor) -> Any:
    # The exporter speaks of optional packages and of its own deprecations.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), user_code.blamed("this encoder cannot be exported"):
        program = torch.onnx.export(
            _FromRawImages(policy).eval(),
            (example,),
            input_names=["images"],
            output_names=["action", "control"],
            dynamic_shapes=[{0: "batch"}],
            verbose=False,
        )
    assert program
    # Each node would otherwise carry the stack trace that made it, with this machine's paths.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.model.metadata_props.update(
        format=str(FORMAT), experiment=policy.experiment.model_dump_json(), interface=policy.interface.model_dump_json()
    )
    return program.model_proto
