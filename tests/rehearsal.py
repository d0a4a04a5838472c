"""What the rehearsals share. Each fetches its packages first, and then goes on as root with no route out."""

import hashlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import torch
from support import INLINE_RUN, assert_same_run, flags

import pixelfleet
from pixelfleet.run_folder import RunFolder

CHECKOUT = Path(__file__).parents[1]
CACHE = Path("/var/tmp/pixelfleet-rehearsal")
WHEELS = CACHE / f"wheels-{hashlib.sha256((CHECKOUT / 'constraints.txt').read_bytes()).hexdigest()[:8]}"
EXPERIMENT = {name: value for name, value in INLINE_RUN.items() if name not in ("runtime", "frames", "wandb")} | {
    "actors": 3,
    "eval_every": 45_000,
    "log_every": 4500,
}
FLAGS = flags(EXPERIMENT | {"checkpoint_seconds": 1, "wandb": "offline"})
_SEALED = "PIXELFLEET_REHEARSAL_IS_SEALED"
_OWN_SETTINGS = ("PIP_", "UV_", "WANDB_", "RAY_")
_STARTED = time.monotonic()


def say(news):
    print(f"[{time.monotonic() - _STARTED:4.0f} s] {news}", flush=True)


def run(*command, check=True, **options):
    done = subprocess.run([*map(str, command)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    assert not (check and done.returncode), f"{command} gave {done.returncode}:\n{done.stdout[-5000:]}"
    return done


def seal(programs, fetch=lambda: None):
    """Fetches what is needed, and starts this script again in namespaces that end with it."""
    if _SEALED in os.environ:
        run("ip", "link", "set", "lo", "up")
        return
    missing = [program for program in ("ip", "unshare", "git", *programs) if not shutil.which(program)]
    if missing or os.geteuid():
        sys.exit(f"This needs root, and these programs: {', '.join(missing or programs)}. See docs/deploy.md.")
    if not WHEELS.exists():
        say("Fetching wheels")
        fetching = WHEELS.with_suffix(".part")
        pip, pins = [sys.executable, "-m", "pip", "wheel", "--wheel-dir", fetching], CHECKOUT / "constraints.txt"
        run(*pip, "--no-deps", "pip", "--requirement", pins)
        # PyPI's build, which scripts/setup.sh takes when PyTorch's own index is out of reach.
        run(*pip, "--constraint", pins, f"torch==={torch.__version__.partition('+')[0]}")
        fetching.rename(WHEELS)
    fetch()
    namespaces = ["unshare", "--net", "--pid", "--mount", "--fork", "--mount-proc", "--kill-child"]
    # The shell stays as process 1, to reap orphans.
    script = ["bash", "-c", '"$@"; exit $?', "rehearsal", sys.executable, "-u", *sys.argv]
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_OWN_SETTINGS)}
    os.execvpe("unshare", [*namespaces, *script], environment | {_SEALED: "1"})


def fresh_clone(folder):
    """Of the working tree as it is, with what is not committed yet."""
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT).stdout.splitlines():
        if os.path.lexists(CHECKOUT / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(CHECKOUT / name, folder / name, follow_symlinks=False)
    return folder


def frames_saved(run_dir):
    return RunFolder(run_dir).summary().get("frames", 0)


def compare_with_inline(run_dir, scratch):
    summary = RunFolder(run_dir).summary() | {"run_dir": run_dir}
    assert summary["status"] == "finished"
    inline = pixelfleet.train(**EXPERIMENT, runtime="inline", wandb="off", frames=summary["frames"], run_dir=scratch)
    assert_same_run(summary, inline)
    say(f"The same bits and curve as inline after {summary['updates']:,} updates: {summary['policy_sha256'][:16]}")
