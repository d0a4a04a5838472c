"""Views of stored images: what the network sees, augmented or plain.

A move says, for each output row or column, which stored one it shows. Offsets run from 0 to twice
the margin, and the middle one gives the plain view, which is the one used for acting.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from pixelfleet.common.config import Experiment
from pixelfleet.common.errors import UsageError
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


class Move(NamedTuple):
    source_lines: Callable[[Tensor, int, int], Tensor]
    paper_size: int
    paper_margin: int
    renders_margin: bool = False
    moves_next_observation_alike: bool = False

    def margin_at(self, size: int) -> int:
        return max(round(self.paper_margin * size / self.paper_size), min(self.paper_margin, 1))


MOVES = {
    "shift": Move(_shift, paper_size=84, paper_margin=4),
    "translate": Move(_translate, paper_size=108, paper_margin=4, moves_next_observation_alike=True),
    "crop": Move(_crop, paper_size=84, paper_margin=8, renders_margin=True),
    "none": Move(_crop, paper_size=84, paper_margin=0),
}


def move_of(augment: str) -> Move:
    moves = [name for name in augment.split("+") if name in MOVES]
    if len(moves) > 1:
        raise UsageError(f"augment can have only one of {', '.join(moves)}")
    return MOVES[moves[0] if moves else "none"]


class Viewer:
    def __init__(self, experiment: Experiment) -> None:
        self.move = move_of(experiment.augment)
        self.size = experiment.image_size
        self.margin = 0 if self.move is MOVES["none"] else experiment.margin
        self.render_size = self.size + 2 * self.margin * self.move.renders_margin

    def views(self, images: Tensor, stacks: Tensor, offsets: Tensor) -> Tensor:
        """uint8 (n, size, size, 3 * stack), from `stacks` (n, stack) of indices into `images` and `offsets` (n, 2)."""
        lines = offsets[:, :, None] + torch.arange(self.size, device=offsets.device)
        lines = self.move.source_lines(lines, self.size, self.margin)
        return gather_stacks(images, stacks, lines[:, 0], lines[:, 1])

    def plain(self, images: Tensor, stacks: Tensor) -> Tensor:
        return self.views(images, stacks, stacks.new_full((stacks.shape[0], 2), self.margin))
