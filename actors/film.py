"""An episode as a GIF."""

import io

import numpy as np
from PIL import Image

# Browsers slow down a GIF whose images last under 20 ms.
_SHORTEST_SECONDS = 0.04
_LONGEST_SECONDS = 0.5


class Film:
    """Plays in real time. However long the episode, it holds a bounded number of images."""

    def __init__(self, step_seconds: float, most_images: int) -> None:
        self._step_seconds, self._most_images = step_seconds, most_images
        self._stride = max(1, round(_SHORTEST_SECONDS / step_seconds))
        self._images: list[np.ndarray] = []
        self._steps = 0

    def is_due(self) -> bool:
        """Call once a step, and `add` an image if so."""
        self._steps += 1
        return (self._steps - 1) % self._stride == 0

    def add(self, image: np.ndarray) -> None:
        self._images.append(np.broadcast_to(image, (*image.shape[:2], 3)).copy())
        if len(self._images) > self._most_images:
            self._images, self._stride = self._images[::2], 2 * self._stride

    def gif(self, side: int) -> bytes:
        """Small images are enlarged by a whole factor, up to `side`."""
        height, width, _ = self._images[0].shape
        factor = max(1, side // max(height, width))
        # One palette for the whole film, so that its colours do not flicker.
        palette = Image.fromarray(np.concatenate(self._images[:: 1 + len(self._images) // 12])).quantize()
        first, *rest = (
            Image.fromarray(image)
            .quantize(palette=palette, dither=Image.Dither.NONE)
            .resize((factor * width, factor * height))
            for image in self._images
        )
        file, seconds = io.BytesIO(), min(self._stride * self._step_seconds, _LONGEST_SECONDS)
        first.save(file, "GIF", save_all=True, append_images=rest, duration=1000 * seconds, loop=0, optimize=False)
        return file.getvalue()
