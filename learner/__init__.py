"""Algorithms, augmentation, trimming, the ring and checkpoints."""
