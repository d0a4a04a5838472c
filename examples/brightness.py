"""An augmentation of your own. From this folder:

pixelfleet train --augment shift+brightness:flicker
"""


def flicker(images, random):
    """`images` is float (n, stack, 3, height, width) in [0, 1], and `random` (n, 128) uniform in [0, 1)."""
    gain = 0.8 + 0.4 * random[:, : images.shape[1]]
    return images * gain[:, :, None, None, None]
