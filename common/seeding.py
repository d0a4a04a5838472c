"""Every random draw derives from (seed, purpose, who, when), never from a clock or an order of arrival."""

import hashlib

import numpy as np


def derive(seed: int, purpose: str, who: int = 0, when: int = 0) -> int:
    """A 63-bit seed."""
    digest = hashlib.sha256(f"{seed}/{purpose}/{who}/{when}".encode()).digest()
    return int.from_bytes(digest[:8]) >> 1


def generator(seed: int, purpose: str, who: int = 0, when: int = 0) -> np.random.Generator:
    return np.random.default_rng(derive(seed, purpose, who, when))
