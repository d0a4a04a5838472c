"""A run's replay as a data set: python read_replay.py RUN_DIR"""

import sys

import pixelfleet

for episode in pixelfleet.load_episodes(sys.argv[1]):
    print(episode.images.shape, episode.actions.shape, episode.rewards.sum())
