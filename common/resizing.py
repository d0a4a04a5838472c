"""Brings an environment's own images to the size that a run stores."""

import torch
from torch import Tensor


def to_square_rgb(images: Tensor, side: int) -> Tensor:
    """uint8 (..., height, width, 1 or 3) to (..., side, side, 3). An oblong image is squeezed, so that none is lost.

    Each new pixel is the mean of the area it covers. The sums are whole numbers, and so the same on any machine.
    """
    if images.shape[-3:-1] != (side, side):
        rows = _resize_lines(images.flatten(-2).float(), side).unflatten(-1, images.shape[-2:])
        columns = rows.transpose(-3, -2).flatten(-2)
        images = _resize_lines(columns, side).unflatten(-1, (side, -1)).transpose(-3, -2).to(torch.uint8)
    return images.expand(*images.shape[:-1], 3)


def _resize_lines(lines: Tensor, count: int) -> Tensor:
    before = lines.shape[-2]
    old, new = torch.arange(before) * count, torch.arange(count)[:, None] * before
    overlap = (torch.minimum(old + count, new + before) - torch.maximum(old, new)).clamp(min=0)
    return (overlap.float() @ lines / before).round()
