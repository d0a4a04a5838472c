"""Our pixel environment in another library's loop: python gymnasium_api.py"""

import gymnasium

import pixelfleet

envs = gymnasium.vector.SyncVectorEnv([lambda: pixelfleet.make_env("cheetah_run")] * 4)
observations, _ = envs.reset(seed=0)
for _ in range(100):
    observations, rewards, terminated, truncated, _ = envs.step(envs.action_space.sample())
print(observations.shape, observations.dtype)
