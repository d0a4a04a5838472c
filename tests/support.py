"""Small experiments, and readers of what a run leaves behind."""

import subprocess
import sys
import time

import numpy as np
import psutil
import pyarrow.parquet as pq
import torch
from hypothesis import strategies as st

import pixelfleet
from pixelfleet.common import presets, seeding
from pixelfleet.common.views import Viewer
from pixelfleet.learner.agent import Agent
from pixelfleet.learner.draws import Draws, draw
from pixelfleet.learner.ring import Batch
from pixelfleet.replay_service import chunk

ACTIONS = 2
TINY_NETWORKS = {"image_size": 20, "conv_channels": 8, "features": 12, "hidden": 16, "batch_size": 8}
# Episodes of 20 steps.
TINY_RUN = TINY_NETWORKS | {
    "preset": "compact",
    "device": "cpu",
    "threads": 1,
    "action_repeat": 50,
    "chunk_steps": 3,
    "random_steps": 12,
    "updates_per_step": 1,
    "frames": 4500,
    "eval_every": 1500,
    "eval_episodes": 2,
    "wandb": "off",
}
# On a GPU in bfloat16, this one runs as Triton's kernels.
FUSED_ENCODER = {"encoder": "drq", "conv_channels": 16}
# Rounds of the same size, with one process less to start.
ONE_ACTOR = {"actors": 1, "envs_per_actor": 2}
INLINE_RUN = TINY_RUN | {"runtime": "inline", "trim": "soft", "replay_steps": 30, "log_every": 600}


def train(run_dir, **changes):
    return pixelfleet.train(**INLINE_RUN | {"run_dir": run_dir} | changes)


def assert_same_run(one, other):
    assert one["policy_sha256"] == other["policy_sha256"]
    assert curve_of(one["run_dir"]) == curve_of(other["run_dir"])
    assert (one["frames"], one["updates"]) == (other["frames"], other["updates"])
    # Each update and each of its samples stands in the metrics once: no gap, and no repeat.
    counted = [sum(sum(row["counts"]) for row in metrics_of(run["run_dir"], "q/critic1")) for run in (one, other)]
    assert counted == [one["updates"] * TINY_NETWORKS["batch_size"]] * 2


def tiny(preset="drq", **settings):
    return presets.expand({"preset": preset, **TINY_NETWORKS, **settings})


def trained_looking_agent(experiment, device="cpu"):
    """No zero biases and no target equal to its source, behind which a mix-up could hide."""
    agent = Agent(experiment, ACTIONS, torch.device(device))
    random = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in agent.parameters():
            parameter += 0.03 * torch.randn(parameter.shape, generator=random).to(device)
    return agent


def update_inputs(experiment, seed=0):
    random = seeding.generator(seed, "test")
    samples, side = experiment.batch_size, Viewer(experiment).render_size
    images = torch.from_numpy(random.integers(256, size=(40, side, side, 3), dtype=np.uint8))
    stack, next_stack = torch.from_numpy(random.integers(40, size=(2, samples, experiment.stack)))
    action = torch.from_numpy(random.uniform(-1, 1, (samples, ACTIONS))).float()
    reward, discount = torch.from_numpy(random.random((2, samples))).float()
    draws = Draws(*(column[0] for column in draw(experiment, ACTIONS, 1, 0.4, random)))
    past, later = (
        torch.from_numpy(random.uniform(-1, 1, (samples, (count - 1) * ACTIONS))).float()
        for count in (experiment.stack, experiment.n_step)
    )
    return images, Batch(stack, action, reward, discount, next_stack, past, later), draws


def flags(settings):
    return [word for name, value in settings.items() for word in (f"--{name.replace('_', '-')}", str(value))]


def command(settings):
    return [sys.executable, "-m", "pixelfleet", "train", *flags(settings)]


def run_command(settings, prefix=(), **options):
    return subprocess.run([*prefix, *command(settings)], capture_output=True, text=True, timeout=400, **options)


def replay_of(run_dir):
    return chunk.from_table(pq.read_table(f"{run_dir}/replay"))


def metrics_of(run_dir, name):
    return pq.read_table(f"{run_dir}/metrics", filters=[("name", "=", name)]).to_pylist()


def curve_of(run_dir, name="eval/return"):
    return [(row["frames"], row["value"]) for row in metrics_of(run_dir, name)]


def damaged(whole):
    """A strategy for other bytes: cut short, overwritten somewhere, padded or random."""
    place = st.integers(0, len(whole) - 1)
    overwritten = st.builds(lambda at, new: whole[:at] + new + whole[at + len(new) :], place, st.binary(max_size=8))
    cut, padded = place.map(lambda at: whole[:at]), st.binary().map(lambda more: whole + more)
    return st.one_of(overwritten, cut, padded, st.binary()).filter(lambda data: data != whole)


def wait_until(condition, seconds=120, pause=0.05):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
