"""DrQ's convolutions, in bfloat16 and channels-last: 3x3 with ReLUs, the first of stride 2 and the others of stride 1.

With so few channels the time goes to memory, not arithmetic. So centring, biases and ReLUs, forward and backward, are
done inside the convolutions, and a program slides down the images, reading each row once for the three that need it.
Sums are in float32 and in a fixed order.
"""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from pixelfleet.common.cuda import LAUNCH_OPTIONS

# Found on an H200. A program takes so many columns, of one view or of several, and so many of their rows.
_FIRST = {"COLUMNS": 128, "rows": 7, "num_stages": 1}
_LATER = {"COLUMNS": 64, "rows": 14}
_WEIGHT_GRADIENT = {"PIXELS": 64, "num_warps": 8}
_PARTIAL_SUMS = 264


def convolve(views: Tensor, offset: float, weights_and_biases: Sequence[Tensor]) -> Tensor:
    """From `views - offset` as (n, side, side, channels) to the last layer's output, laid out alike."""
    return _Stack.apply(views.contiguous(), offset, *weights_and_biases)


class _Stack(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, views: Tensor, offset: float, *parameters: Tensor) -> Tensor:
        weights = [weight.to(torch.bfloat16, memory_format=torch.channels_last) for weight in parameters[::2]]
        biases, (count, side, _, inputs), width = parameters[1::2], views.shape, len(weights[0])
        hidden = [weights[0].new_empty((count, (side - 1) // 2, (side - 1) // 2, width))]
        _launch(_first, _FIRST, views, weights[0], biases[0], hidden[0], offset, inputs, _padded_row(inputs))
        for weight, bias in zip(weights[1:], biases[1:], strict=True):
            side = hidden[-1].shape[1] - 2
            hidden.append(weight.new_empty((count, side, side, width)))
            _launch(_later, _LATER, hidden[-2], weight, bias, hidden[-1])
        context.offset = offset
        context.save_for_backward(views, *hidden, *weights)
        return hidden[-1]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        views, *saved = context.saved_tensors
        hidden, weights = saved[: len(saved) // 2], saved[len(saved) // 2 :]
        gradient = torch.ops.aten.threshold_backward(gradient.contiguous(), hidden[-1], 0)
        found: list[Tensor] = []
        for inputs, weight in zip(hidden[-2::-1], weights[:0:-1], strict=True):
            found[:0] = _weight_and_bias_gradients(inputs, gradient, 0, 1)
            before = torch.empty_like(inputs)
            _launch(_later, _LATER, gradient, weight, inputs, before)
            gradient = before
        return None, None, *_weight_and_bias_gradients(views, gradient, context.offset, 2), *found


def _padded_row(channels: int) -> int:
    """The values in a patch's row, as a size that Triton's matrix product takes."""
    return max(16, triton.next_power_of_2(3 * channels))


def _launch(
    kernel: Any, tile: dict[str, int], inputs: Tensor, weight: Tensor, extra: Tensor, out: Tensor, *more: float
) -> None:
    count, side, _, width = out.shape
    grid = triton.cdiv(count * side, tile["COLUMNS"]), triton.cdiv(side, tile["rows"])
    kernel[grid](
        inputs, weight, extra, out, count * side, inputs.shape[1], side, width, *more, **tile, **LAUNCH_OPTIONS
    )


def _weight_and_bias_gradients(inputs: Tensor, gradient: Tensor, offset: float, stride: int) -> tuple[Tensor, Tensor]:
    (count, side, _, channels), (_, out_side, _, width) = inputs.shape, gradient.shape
    # The last column is the bias's.
    sums = inputs.new_empty((_PARTIAL_SUMS, width, 9 * channels + 1), dtype=torch.float32)
    layer = side, out_side, width, offset, channels, _padded_row(channels), stride
    _weight_gradient[(_PARTIAL_SUMS,)](
        inputs, gradient, sums, count * side * out_side, *layer, **_WEIGHT_GRADIENT, **LAUNCH_OPTIONS
    )
    total = sums.sum(0)
    return total[:, :-1].unflatten(1, (3, 3, -1)).permute(0, 3, 1, 2), total[:, -1]


@triton.jit
def _centred(values: tl.tensor, OFFSET: tl.constexpr) -> tl.tensor:
    if OFFSET != 0:
        values = values.to(tl.float32) - OFFSET
    return values.to(tl.bfloat16)


@triton.jit
def _relu(values: tl.tensor) -> tl.tensor:
    return tl.maximum(values, 0, tl.PropagateNan.ALL)


@triton.jit
def _first(
    views: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    columns: tl.tensor,
    SIDE: tl.constexpr,
    OUT_SIDE: tl.constexpr,
    WIDTH: tl.constexpr,
    OFFSET: tl.constexpr,
    INPUTS: tl.constexpr,
    ROW: tl.constexpr,
    rows: tl.tensor,
    COLUMNS: tl.constexpr,
) -> None:
    column = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)[:, None]
    view, x = tl.minimum(column, columns - 1) // OUT_SIDE, column % OUT_SIDE
    channel, place = tl.arange(0, WIDTH)[None, :], tl.arange(0, ROW)
    taps, in_row = weight + channel * (9 * INPUTS) + place[:, None], place[:, None] < 3 * INPUTS
    upper, middle = tl.load(taps, in_row, 0), tl.load(taps + 3 * INPUTS, in_row, 0)
    lower, biases = tl.load(taps + 6 * INPUTS, in_row, 0), tl.load(bias + channel)
    # Past a patch's row its last value is read again, and meets a weight of zero.
    source = views + (view * SIDE * SIDE + 2 * x) * INPUTS + tl.minimum(place, 3 * INPUTS - 1)[None, :]
    target = out + (view * OUT_SIDE * OUT_SIDE + x) * WIDTH + channel
    top = tl.program_id(1) * rows
    total = tl.dot(_centred(tl.load(source + 2 * top * (SIDE * INPUTS)), OFFSET), upper)
    for y in range(top, tl.minimum(top + rows, OUT_SIDE)):
        second = _centred(tl.load(source + (2 * y + 1) * (SIDE * INPUTS)), OFFSET)
        third = _centred(tl.load(source + (2 * y + 2) * (SIDE * INPUTS)), OFFSET)
        whole = tl.dot(third, lower, tl.dot(second, middle, total))
        total = tl.dot(third, upper)
        tl.store(target + y * (OUT_SIDE * WIDTH), _relu(whole + biases), column < columns)


@triton.jit
def _row_of_taps(weight: tl.tensor, DY: tl.constexpr, WIDTH: tl.constexpr, BACK: tl.constexpr) -> tl.tuple:
    """Three matrices from inputs to outputs. On the way back they are transposed, and the patch is turned about."""
    source, target = tl.arange(0, WIDTH)[:, None], tl.arange(0, WIDTH)[None, :]
    if BACK:
        taps = weight + (source * 9 + 8 - 3 * DY) * WIDTH + target
    else:
        taps = weight + (target * 9 + 3 * DY) * WIDTH + source
    STEP: tl.constexpr = -WIDTH if BACK else WIDTH
    return tl.load(taps), tl.load(taps + STEP), tl.load(taps + 2 * STEP)


@triton.jit
def _add_row(pixels: tl.tuple, taps: tl.tuple, total: tl.tensor) -> tl.tensor:
    return tl.dot(pixels[2], taps[2], tl.dot(pixels[1], taps[1], tl.dot(pixels[0], taps[0], total)))


@triton.jit
def _later(
    inputs: tl.tensor,
    weight: tl.tensor,
    bias_or_activations: tl.tensor,
    out: tl.tensor,
    columns: tl.tensor,
    SIDE: tl.constexpr,
    OUT_SIDE: tl.constexpr,
    WIDTH: tl.constexpr,
    rows: tl.tensor,
    COLUMNS: tl.constexpr,
) -> None:
    """Forward, if the side shrinks. Else back through the convolution, and through the ReLU that gave its inputs."""
    BACK: tl.constexpr = OUT_SIDE > SIDE
    PAD: tl.constexpr = 2 if BACK else 0
    column = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)[:, None]
    view, x, channel = column // OUT_SIDE, column % OUT_SIDE, tl.arange(0, WIDTH)[None, :]
    upper, middle = _row_of_taps(weight, 0, WIDTH, BACK), _row_of_taps(weight, 1, WIDTH, BACK)
    lower = _row_of_taps(weight, 2, WIDTH, BACK)
    start = tl.zeros((COLUMNS, WIDTH), tl.float32)
    if not BACK:
        start += tl.load(bias_or_activations + channel)
    source = inputs + ((view * SIDE - PAD) * SIDE + x - PAD) * WIDTH + channel
    target = ((view * OUT_SIDE - 2) * OUT_SIDE + x) * WIDTH + channel
    top = tl.program_id(1) * rows
    of_one_row, of_two_rows = start, start
    for y in range(top, tl.minimum(top + rows, OUT_SIDE) + 2):
        row, inside = source + y * (SIDE * WIDTH), (column < columns) & (y >= PAD) & (y < SIDE + PAD)
        pixels = (
            tl.load(row, inside & (x >= PAD), 0),
            tl.load(row + WIDTH, inside & (x + 1 >= PAD) & (x + 1 < SIDE + PAD), 0),
            tl.load(row + 2 * WIDTH, inside & (x + 2 < SIDE + PAD), 0),
        )
        whole = _add_row(pixels, lower, of_two_rows)
        of_two_rows = _add_row(pixels, middle, of_one_row)
        of_one_row = _add_row(pixels, upper, start)
        place, is_whole = target + y * (OUT_SIDE * WIDTH), (column < columns) & (y >= top + 2)
        if BACK:
            whole = tl.where(tl.load(bias_or_activations + place, is_whole) > 0, whole.to(tl.bfloat16), 0)
        else:
            whole = _relu(whole)
        tl.store(out + place, whole, is_whole)


@triton.jit
def _weight_gradient(
    inputs: tl.tensor,
    gradient: tl.tensor,
    sums: tl.tensor,
    pixels: tl.tensor,
    SIDE: tl.constexpr,
    OUT_SIDE: tl.constexpr,
    WIDTH: tl.constexpr,
    OFFSET: tl.constexpr,
    INPUTS: tl.constexpr,
    ROW: tl.constexpr,
    STRIDE: tl.constexpr,
    PIXELS: tl.constexpr,
) -> None:
    """Each row of three input pixels meets the gradients of the three patches that may hold it, in one product."""
    place, slot = tl.arange(0, ROW)[None, :], tl.arange(0, 4 * WIDTH)
    dy, channel = slot // WIDTH, slot % WIDTH
    of_weights, of_biases = tl.zeros((4 * WIDTH, ROW), tl.float32), tl.zeros((4 * WIDTH, 16), tl.float32)
    ones = tl.full((PIXELS, 16), 1, tl.bfloat16)
    for first in range(tl.program_id(0) * PIXELS, pixels, tl.num_programs(0) * PIXELS):
        pixel = first + tl.arange(0, PIXELS)[:, None]
        line, x = pixel // OUT_SIDE, pixel % OUT_SIDE
        values = tl.load(
            inputs + (line * SIDE + x * STRIDE) * INPUTS + place, (pixel < pixels) & (place < 3 * INPUTS), 0
        )
        top = line % SIDE - dy[None, :]
        is_read = (pixel < pixels) & (dy[None, :] < 3) & (top >= 0) & (top < SIDE - 2) & (top % STRIDE == 0)
        reader = (line // SIDE * OUT_SIDE + top // STRIDE) * OUT_SIDE + x
        slopes = tl.trans(tl.load(gradient + reader * WIDTH + channel[None, :], is_read, 0))
        of_weights = tl.dot(slopes, _centred(values, OFFSET), of_weights)
        of_biases = tl.dot(slopes, ones, of_biases)
    own = sums + (tl.program_id(0) * WIDTH + channel[:, None]) * (9 * INPUTS + 1)
    tl.store(own + dy[:, None] * (3 * INPUTS) + place, of_weights, (dy[:, None] < 3) & (place < 3 * INPUTS))
    spare = tl.arange(0, 16)[None, :]
    tl.store(own + 9 * INPUTS + spare, of_biases, (dy[:, None] == 0) & (spare == 0))
