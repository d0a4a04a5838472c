"""Views of stored images: what the network sees, augmented or plain.

An augmentation says, for each output row or column, which stored one it shows. Offsets run from 0 to twice
the margin, and the middle one gives the plain view, which is the one used for acting.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from pixelfleet.common.config import Experiment
from pixelfleet.common.gather import BLACK, gather_stacks


def _shift(lines: Tensor, size: int, margin: int) -> Tensor:
    """DrQ: the border repeats."""
    return (lines - margin).clamp(0, size - 1)


def _translate(lines: Tensor, size: int, margin: int) -> Tensor:
    """RAD: the image's centre moves about on a black canvas."""
    lines = lines - margin
    return lines.masked_fill((lines < margin) | (lines >= size - margin), BLACK)


def _crop(lines: Tensor, size: int, margin: int) -> Tensor:
    """RAD: a window on a larger image."""
    return lines


class Augmentation(NamedTuple):
    source_lines: Callable[[Tensor, int, int], Tensor]
    paper_size: int
    paper_margin: int
    renders_margin: bool = False
    moves_next_observation_alike: bool = False

    def margin_at(self, size: int) -> int:
        return max(round(self.paper_margin * size / self.paper_size), min(self.paper_margin, 1))


AUGMENTATIONS = {
    "shift": Augmentation(_shift, paper_size=84, paper_margin=4),
    "translate": Augmentation(_translate, paper_size=108, paper_margin=4, moves_next_observation_alike=True),
    "crop": Augmentation(_crop, paper_size=84, paper_margin=8, renders_margin=True),
    "none": Augmentation(_crop, paper_size=84, paper_margin=0),
}


class Viewer:
    def __init__(self, experiment: Experiment) -> None:
        self.augmentation = AUGMENTATIONS[experiment.augment]
        self.size = experiment.image_size
        self.margin = 0 if experiment.augment == "none" else experiment.margin
        self.render_size = self.size + 2 * self.margin * self.augmentation.renders_margin

    def views(self, images: Tensor, stacks: Tensor, offsets: Tensor) -> Tensor:
        """uint8 (n, size, size, 3 * stack), from `stacks` (n, stack) of indices into `images` and `offsets` (n, 2)."""
        lines = offsets[:, :, None] + torch.arange(self.size, device=offsets.device)
        lines = self.augmentation.source_lines(lines, self.size, self.margin)
        return gather_stacks(images, stacks, lines[:, 0], lines[:, 1])

    def plain(self, images: Tensor, stacks: Tensor) -> Tensor:
        return self.views(images, stacks, stacks.new_full((len(stacks), 2), self.margin))
