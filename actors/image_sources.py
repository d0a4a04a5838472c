"""Finds the image in an environment's observation."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from pixelfleet.common.errors import UsageError

_SMALLEST_SIDE, _LARGEST_SIDE = 8, 4096


class ObservedImage(NamedTuple):
    keys: tuple[str, ...]
    low: float
    high: float

    def read(self, observation: Any) -> np.ndarray:
        for key in self.keys:
            observation = observation[key]
        pixels = np.asarray(observation)
        if pixels.dtype != np.uint8 or (self.low, self.high) != (0, 255):
            if not np.isfinite(pixels).all():
                raise ValueError("an image holds values that are not finite")
            pixels = ((pixels - self.low) * (255 / (self.high - self.low))).round().clip(0, 255).astype(np.uint8)
        return as_image(pixels)


def find(space: Any, camera: int | str) -> ObservedImage | None:
    """`space` is Gymnasium's or dm_env's. Of several images, `camera` gives the number or the key."""
    found = {"/".join(image.keys): image for image in _images(space, ())}
    if not found:
        return None
    chosen = found.get(camera) if isinstance(camera, str) else dict(enumerate(found.values())).get(camera)
    if not chosen:
        raise UsageError(f"camera {camera!r} is not there: the observation's images are {[*found]}, counted from 0")
    return chosen


def as_image(pixels: np.ndarray) -> np.ndarray:
    """(height, width, 1 or 3)."""
    shaped = _channels_last(pixels)
    if shaped is None or pixels.dtype != np.uint8 or max(shaped.shape) > _LARGEST_SIDE:
        raise UsageError(
            f"an image must be uint8 with 1, 3 or 4 channels and sides of {_SMALLEST_SIDE} to {_LARGEST_SIDE}, "
            f"not {pixels.dtype} {pixels.shape}"
        )
    return shaped


def _channels_last(pixels: np.ndarray) -> np.ndarray | None:
    if pixels.ndim == 4 and len(pixels) == 1:  # As dm_control's composer gives them.
        pixels = pixels[0]
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim == 3 and len(pixels) in (1, 3):
        pixels = pixels.transpose(1, 2, 0)
    is_image = pixels.ndim == 3 and pixels.shape[2] in (1, 3, 4) and min(pixels.shape[:2]) >= _SMALLEST_SIDE
    return pixels[..., :3] if is_image else None


def _images(space: Any, keys: tuple[str, ...]) -> Iterator[ObservedImage]:
    if isinstance(space, Mapping):
        for key, part in space.items():
            yield from _images(part, (*keys, key))
    elif getattr(space, "shape", None) and _channels_last(np.broadcast_to(0, space.shape)) is not None:
        low, high = bounds(space)
        if np.isfinite([low, high]).all():
            yield ObservedImage(keys, float(low.min()), float(high.max()))


def bounds(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """Of a Gymnasium box or a dm_env array, flat."""
    widest = (0, 255) if space.dtype == np.uint8 else (-np.inf, np.inf)
    low = getattr(space, "low", getattr(space, "minimum", widest[0]))
    high = getattr(space, "high", getattr(space, "maximum", widest[1]))
    low, high = (np.broadcast_to(bound, space.shape).astype(float).ravel() for bound in (low, high))
    return low, high
