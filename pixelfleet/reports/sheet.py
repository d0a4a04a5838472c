"""`pixelfleet sheet`: what each augmentation does to a real observation."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from pixelfleet.actors.environment import PixelEnvironment
from pixelfleet.common import presets, seeding, user_code
from pixelfleet.common.config import Experiment
from pixelfleet.common.errors import UsageError
from pixelfleet.common.files import write_output
from pixelfleet.common.views import Viewer
from pixelfleet.learner.augmentations import NAMES, Effects
from pixelfleet.learner.draws import draw
from pixelfleet.reports import figures

_DRAWS, _STEPS = 6, 20


def sheet(out: str, **settings: Any) -> str:
    """A column for each augmentation, or for the one named, and a row for each random draw."""
    path = Path(out).expanduser()
    if (kind := path.suffix.lower()[1:]) not in ("png", "pdf", "svg"):
        raise UsageError(f"the sheet's name must end in .png, .pdf or .svg, unlike {path.name}")
    names = dict.fromkeys(["none", *([settings["augment"]] if "augment" in settings else NAMES)])
    with figures.style():
        figure = Figure(figsize=(0.8 * len(names), 0.8 * _DRAWS + 0.3))
        figure.set_layout_engine("constrained", w_pad=0.01, h_pad=0.01)
        for column, name in zip(figure.subplots(_DRAWS, len(names), squeeze=False).T, names, strict=True):
            experiment = presets.expand({"task": "cheetah_run", **settings, "augment": name, "batch_size": _DRAWS})
            column[0].set_title(name.replace("_", "\n").replace("+", "+\n"))
            for axis, image in zip(column, _augmented(experiment), strict=True):
                axis.imshow(image, interpolation="nearest")
                axis.set_axis_off()
        write_output(path, figures.encode(figure, kind))
    return str(path)


def _augmented(experiment: Experiment) -> np.ndarray:
    """The newest image of each view, made as the learner makes it."""
    effects = Effects(experiment)
    effects.check()
    with user_code.blamed(f"{experiment.task} fails"):
        env = PixelEnvironment(experiment)
        env.reset(experiment.seed)
        for action in seeding.generator(experiment.seed, "sheet").uniform(-1, 1, (_STEPS, env.action_size)):
            if env.step(action).last:
                break
    draws = draw(experiment, env.action_size, 1, 0, seeding.generator(experiment.seed, experiment.augment))
    stacks = torch.arange(experiment.stack).repeat(_DRAWS, 1)
    views = Viewer(experiment).views(torch.from_numpy(env.observation), stacks, draws.offsets[0, :, 0])
    return effects(views, draws.numbers[0, :, 0])[..., -3:].clamp(0, 255).to(torch.uint8).numpy()
