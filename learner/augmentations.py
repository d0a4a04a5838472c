"""Augmentations that change a view's pixels; those that only move it are in common/views.py.

Each takes `images`, float32 (n, stack, 3, height, width) in [0, 1], and `random`, (n, 128) uniform in [0, 1), and gives
images of the same shape. A user's own has this form too. The strengths are RAD's, but for DrQ's intensity.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from pixelfleet.common import user_code, views
from pixelfleet.common.config import Experiment
from pixelfleet.common.errors import UsageError, unknown

RANDOM_NUMBERS = 128


def cutout(images: Tensor, random: Tensor) -> Tensor:
    return images.masked_fill(_box(images, random), 0)


def color_cutout(images: Tensor, random: Tensor) -> Tensor:
    return torch.where(_box(images, random), random[:, None, 4:7, None, None], images)


def grayscale(images: Tensor, random: Tensor) -> Tensor:
    return torch.where(_each(random[:, 0] < 0.3), _gray(images), images)


def flip(images: Tensor, random: Tensor) -> Tensor:
    return torch.where(_each(random[:, 0] < 0.2), images.flip(-1), images)


def rotate(images: Tensor, random: Tensor) -> Tensor:
    quarters = _each((random[:, 0] < 0.3) * (1 + 3 * random[:, 1]).long())
    images = torch.where(quarters % 2 == 1, images.rot90(1, (-2, -1)), images)
    return torch.where(quarters >= 2, images.flip(-2, -1), images)


def intensity(images: Tensor, random: Tensor) -> Tensor:
    return images * _each(1 + 0.1 * _normal(random[:, 0]).clamp(-2, 2))


def random_convolution(images: Tensor, random: Tensor) -> Tensor:
    """Each sample has 3x3 filters of its own, with Xavier's deviation."""
    filters = math.sqrt(2 / (27 + 27)) * _normal(random[:, :81]).reshape(-1, 3, 3, 3)
    side_by_side = images.transpose(0, 1).flatten(1, 2).contiguous(memory_format=torch.channels_last)
    return F.conv2d(side_by_side, filters, padding=1, groups=len(images)).unflatten(1, (-1, 3)).transpose(0, 1)


def color_jitter(images: Tensor, random: Tensor) -> Tensor:
    """Brightness, contrast and saturation within 40%, and any hue. Together they are one linear map of a colour."""
    brightness, contrast, saturation = (0.6 + 0.8 * random[:, :3, None, None]).unbind(1)
    angle, identity = 2 * math.pi * random[:, 3, None, None], torch.eye(3, device=images.device)
    about_gray = (identity.roll(1, 0) - identity.roll(-1, 0)) / math.sqrt(3)
    hue = angle.cos() * identity + angle.sin() * about_gray + (1 - angle.cos()) / 3
    to_gray = _gray(identity[..., None]).squeeze(2)
    mixing = brightness * contrast * hue @ (saturation * identity + (1 - saturation) * to_gray)
    mean = _gray(images.mean((1, 3, 4), keepdim=True))
    mixed = (mixing[:, None] @ images.flatten(3)).view_as(images)
    return mixed.add_(_each(brightness * (1 - contrast)) * mean).clamp_(0, 1)


def _box(images: Tensor, random: Tensor) -> Tensor:
    """Anywhere within the image, with sides of 10 to 30 parts in 84."""
    size = images.shape[-1]
    sides = ((10 + 20 * random[:, :2, None]) * size / 84).floor()
    starts, lines = (random[:, 2:4, None] * (size - sides + 1)).floor(), torch.arange(size, device=images.device)
    rows, columns = ((starts <= lines) & (lines < starts + sides)).unbind(1)
    return (rows[:, :, None] & columns[:, None, :])[:, None, None]


def _gray(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, -3)
    return 0.299 * red + 0.587 * green + 0.114 * blue


def _each(per_sample: Tensor) -> Tensor:
    return per_sample.view(-1, 1, 1, 1, 1)


def _normal(uniform: Tensor) -> Tensor:
    return math.sqrt(2) * (2 * uniform.clamp(min=1e-7) - 1).erfinv()


EFFECTS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    effect.__name__: effect
    for effect in (cutout, color_cutout, grayscale, flip, rotate, intensity, random_convolution, color_jitter)
}
NAMES = (*views.MOVES, *EFFECTS)


class Effects:
    """An experiment's, in the order named."""

    def __init__(self, experiment: Experiment) -> None:
        self._names = [name for name in experiment.augment.split("+") if name not in views.MOVES]
        for name in self._names:
            if name not in EFFECTS and not user_code.is_path(name):
                raise unknown("augment", name, NAMES)
        self._effects = [EFFECTS.get(name) or user_code.load(name) for name in self._names]
        self.random_numbers = RANDOM_NUMBERS * len(self._effects)
        self._shape = (2, experiment.stack, 3, experiment.image_size, experiment.image_size)

    def __call__(self, views: Tensor, random: Tensor, augmented: Tensor | None = None) -> Tensor:
        """Views as (n, height, width, channels) from 0 to 255. Where `augmented` is false they stay as they are."""
        if not self._effects:
            return views
        plain = views.permute(0, 3, 1, 2).contiguous()
        images = (plain / 255).unflatten(1, (-1, 3))
        for effect, numbers in zip(self._effects, random.split(RANDOM_NUMBERS, 1), strict=True):
            images = effect(images, numbers)
        changed = (255 * images).flatten(1, 2)
        if augmented is not None:
            changed = torch.where(augmented.view(-1, 1, 1, 1), changed, plain)
        return changed.permute(0, 2, 3, 1).contiguous()

    def check(self) -> None:
        for name, effect in zip(self._names, self._effects, strict=True):
            with user_code.blamed(f"the augmentation {name} fails"):
                found = effect(torch.full(self._shape, 0.5), torch.full((2, RANDOM_NUMBERS), 0.5))
            # Bytes would wrap round when scaled back to 255, and train on noise.
            if not isinstance(found, Tensor) or not found.is_floating_point():
                kind = found.dtype if isinstance(found, Tensor) else type(found).__name__
                raise UsageError(f"the augmentation {name} must give a float tensor in [0, 1], and gave {kind}")
            if (shape := tuple(found.shape)) != self._shape:
                raise UsageError(f"the augmentation {name} must keep the shape {self._shape}, and gave {shape}")
