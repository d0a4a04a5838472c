"""Reinforcement learning from pixels."""
