"""A million steps with a tiny learner on Ray and Redis: is memory flat, the pace even, and stopping quick?

`make soak` runs this file.
"""

import signal
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
from support import TINY_RUN, command, wait_until

from pixelfleet.run_folder import RunFolder

STEPS = 1_000_000
SETTINGS = TINY_RUN | {
    "action_repeat": 1,
    "envs_per_actor": 10,
    "chunk_steps": 25,
    "updates_per_step": 0.01,
    "eval_every": 100_000,
    "frames": 10 * STEPS,
    "checkpoint_seconds": 10,
    "wandb": "offline",
}


def frames_of(folder):
    return folder.summary().get("recent", {}).get("frames", 0)


def soak(folder, window, steps):
    arguments = command(SETTINGS | {"run_dir": folder.path, "replay_steps": window})
    with psutil.Popen(arguments, stderr=subprocess.DEVNULL) as run:
        last = None
        for mark in range(100_000, steps + 1, 100_000):
            wait_until(lambda mark=mark: frames_of(folder) >= mark, seconds=600)
            now, frames = time.monotonic(), frames_of(folder)
            memory = sum(process.memory_full_info().pss for process in [run, *run.children(recursive=True)])
            disk = sum(path.stat().st_size for path in folder.path.glob("replay/*.parquet"))
            pace = f", {(frames - last[1]) / (now - last[0]):,.0f} steps/s" if last else ""
            print(f"{frames:,} steps: {memory / 1e6:,.0f} MB in all processes, {disk / 1e6:.0f} MB of replay{pace}")
            last = now, frames
        run.send_signal(signal.SIGTERM)
        started = time.monotonic()
        assert run.wait() == 130
    print(f"SIGTERM to exit: {time.monotonic() - started:.1f} s")

    saved, started = folder.checkpoints.rounds()[-1], time.monotonic()
    with psutil.Popen([*arguments, "--checkpoint-seconds", "0"], stderr=subprocess.DEVNULL) as run:
        wait_until(lambda: folder.checkpoints.rounds()[-1] > saved)
        print(
            f"Resuming a window of {window:,} steps, to the end of the next round: {time.monotonic() - started:.1f} s"
        )
        run.terminate()


if __name__ == "__main__":
    for window, steps in ((100_000, STEPS), (100_000, 100_000), (300_000, 300_000)):
        with tempfile.TemporaryDirectory() as path:
            soak(RunFolder(Path(path)), window, steps)
