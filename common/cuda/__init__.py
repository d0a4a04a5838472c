"""What only a GPU runs. Torch's CPU build has no Triton, so the kernels are imported where they are used."""

import functools
import logging

import torch

from pixelfleet.common import hardware

logger = logging.getLogger(__name__)

# Triton warns unless this is named. The kernels hold no multiplication that it could fuse.
LAUNCH_OPTIONS = {"enable_fp_fusion": False}


@functools.cache
def runs_on(device: torch.device) -> bool:
    if device.type != "cuda" or hardware.fastest_precision(device) != "bfloat16":
        return False
    try:
        from pixelfleet.common.cuda.gather import gather_stacks

        # Triton builds its launchers with the system's C compiler and Python's headers, which may be missing.
        index = torch.zeros((1, 1), dtype=torch.int64, device=device)
        gather_stacks(torch.zeros((1, 1, 1, 3), dtype=torch.uint8, device=device), index, index, index)
    except Exception as error:
        logger.warning(f"Training goes on without Triton's kernels, and so more slowly: {error}")
        return False
    return True
