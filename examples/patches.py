"""An encoder of your own. From this folder:

pixelfleet train --encoder patches:Patches
"""

from torch import nn


class Patches(nn.Sequential):
    """Takes float (n, channels, size, size). What it gives is flattened."""

    def __init__(self, channels, size):
        super().__init__(nn.Conv2d(channels, 32, 4, stride=4), nn.GELU(), nn.Conv2d(32, 32, 3), nn.GELU())
