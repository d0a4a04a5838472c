"""Environments, the renderer, rollouts and evaluation."""
