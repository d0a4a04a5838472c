"""One primitive: gather, stack and move uint8 images in a single pass."""

import numpy as np
import torch
from torch import Tensor

from pixelfleet.common import cuda, kernels

BLACK = -1


def gather_stacks(images: Tensor, stacks: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """`out[n, y, x, 3 * s + c] = images[stacks[n, s], rows[n, y], columns[n, x], c]`, or 0 on a BLACK line."""
    if cuda.runs_on(images.device):
        from pixelfleet.common.cuda import gather

        return gather.gather_stacks(images, stacks, rows, columns)
    if images.device.type != "cpu" or torch.compiler.is_exporting():
        return gather_by_indexing(images, stacks, rows, columns)
    # Torch's indexing goes byte by byte on a CPU, and would cost more than the whole update.
    out = torch.empty((len(stacks), rows.shape[1], columns.shape[1], 3 * stacks.shape[1]), dtype=torch.uint8)
    _gather_on_cpu(*(tensor.contiguous() for tensor in (images, stacks, rows, columns, out)))
    return out


def gather_by_indexing(images: Tensor, stacks: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    # Whole rows first, then columns. Indexing by all three at once would make CUDA spell out 24 bytes of index a pixel.
    rows, columns = rows[:, :, None], columns[:, None, :]
    lines = stacks[:, None, :] * images.shape[1] + rows.clamp(min=0)
    stacked = images.flatten(0, 1).index_select(0, lines.flatten()).unflatten(0, lines.shape).transpose(2, 3)
    picked = columns.clamp(min=0)[..., None, None].expand(-1, rows.shape[1], -1, *stacked.shape[3:])
    return stacked.gather(2, picked).flatten(3).masked_fill_(((rows == BLACK) | (columns == BLACK))[..., None], 0)


@kernels.operator
def _gather_on_cpu(
    images: np.ndarray, stacks: np.ndarray, rows: np.ndarray, columns: np.ndarray, out: np.ndarray
) -> None:
    for n in range(out.shape[0]):
        for y in range(out.shape[1]):
            line = out[n, y]
            if rows[n, y] == BLACK:
                line[:] = 0
                continue
            for s in range(stacks.shape[1]):
                source = images[stacks[n, s], rows[n, y]].reshape(-1)
                # Unsigned indices spare each access its check for a negative one.
                channel = np.uint64(3 * s)
                for x in range(out.shape[2]):
                    column = columns[n, x]
                    for c in range(3):
                        value = 0 if column == BLACK else source[np.uint64(3 * column + c)]
                        line[x, channel + np.uint64(c)] = value
