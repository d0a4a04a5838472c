"""An episode with a trained policy: python use_policy.py RUN_DIR"""

import sys

import pixelfleet

policy = pixelfleet.load_policy(sys.argv[1])
env = pixelfleet.make_env(policy.experiment)
observation, _ = env.reset(seed=0)
total, terminated, truncated = 0.0, False, False
while not (terminated or truncated):
    observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
    total += reward
print(total)
