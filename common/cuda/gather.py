"""`common.gather.gather_stacks` in one kernel."""

import triton
import triton.language as tl
from torch import Tensor

from pixelfleet.common.cuda import LAUNCH_OPTIONS

_ROWS, _VALUES = 12, 256


def gather_stacks(images: Tensor, stacks: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    (count, height), width, stack = rows.shape, columns.shape[1], stacks.shape[1]
    out = images.new_empty((count, height, width, 3 * stack))
    grid = (count, triton.cdiv(height, _ROWS), triton.cdiv(width * stack * 3, _VALUES))
    inputs = (tensor.contiguous() for tensor in (images, stacks, rows, columns))
    strides = images[0].numel(), images[0, 0].numel()
    _gather[grid](*inputs, out, *strides, height, width, stack, _ROWS, _VALUES, **LAUNCH_OPTIONS)
    return out


@triton.jit
def _gather(
    images: tl.tensor,
    stacks: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    out: tl.tensor,
    IMAGE_STRIDE: tl.constexpr,
    ROW_STRIDE: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    STACK: tl.constexpr,
    ROWS: tl.constexpr,
    VALUES: tl.constexpr,
) -> None:
    LINE: tl.constexpr = WIDTH * STACK * 3
    view = tl.program_id(0).to(tl.int64)
    value = tl.program_id(2) * VALUES + tl.arange(0, VALUES)
    # BLACK is negative, and what lies outside the view is read as black too.
    column = tl.load(columns + view * WIDTH + value // (3 * STACK), value < LINE, -1)
    source = images + tl.load(stacks + view * STACK + value // 3 % STACK) * IMAGE_STRIDE + 3 * column + value % 3
    for index in tl.static_range(ROWS):
        y = tl.program_id(1) * ROWS + index
        row = tl.load(rows + view * HEIGHT + y, y < HEIGHT, -1).to(tl.int32)
        found = tl.load(source + row * ROW_STRIDE, (row >= 0) & (column >= 0), 0)
        tl.store(out + (view * HEIGHT + y) * LINE + value, found, (y < HEIGHT) & (value < LINE))
