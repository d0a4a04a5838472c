"""`docker compose up` in a fresh clone, on a Docker engine of its own. `make test-compose` runs this file."""

import contextlib
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
from rehearsal import CACHE, FLAGS, WHEELS, compare_with_inline, frames_saved, fresh_clone, run, say, seal
from support import wait_until

from pixelfleet.run_folder import RunFolder

DEBIAN = CACHE / f"debian-{platform.python_version()}"
OWNER = 1234


def make_debian():
    """Stands in for python:3.14-slim, with this Python, and the build's packages in a repository of its own."""
    if DEBIAN.exists():
        return
    say("Fetching Debian")
    root = DEBIAN.with_suffix(".part")
    shutil.rmtree(root, ignore_errors=True)
    run("unshare", "--mount", "debootstrap", "--variant=minbase", "bookworm", root)
    run("chroot", root, "apt-get", "clean")
    run("chroot", root, "apt-get", "update")
    wanted = ["redis-server", "libosmesa6"]
    run("chroot", root, "apt-get", "install", "--download-only", "-y", "--no-install-recommends", *wanted)
    (root / "var/cache/apt/archives").rename(root / "debs")
    (root / "debs/Packages").write_text(run("apt-ftparchive", "packages", ".", cwd=root / "debs").stdout)
    (root / "etc/apt/sources.list").write_text("deb [trusted=yes] file:/debs ./\n")
    (root / "etc/pip.conf").write_text("[global]\nno-index = true\nfind-links = /wheels\n")
    (root / "etc/uv").mkdir()
    (root / "etc/uv/uv.toml").write_text('no-index = true\nfind-links = ["/wheels"]\n')
    run("cp", "-a", f"{sys.base_prefix}/.", root / "usr/local")
    root.rename(DEBIAN)


def start_engine(folder):
    run("mount", "-t", "tmpfs", "none", "/run")
    os.environ |= {"DOCKER_HOST": "unix:///run/docker.sock", "DOCKER_CONFIG": str(folder / "client")}
    plugins = folder / "client/cli-plugins"
    plugins.mkdir(parents=True)
    (plugins / "docker-compose").symlink_to(shutil.which("docker-compose"))
    os.environ["DOCKER_BUILDKIT"] = "0"  # The engine's own builder, which needs no further plugin.
    (folder / "daemon.json").write_text("{}")
    options = ["--iptables=false", "--data-root", folder / "engine", "--config-file", folder / "daemon.json"]
    engine = subprocess.Popen(["dockerd", *options], stderr=(folder / "engine.log").open("w"))
    wait_until(lambda: run("docker", "info", check=False).returncode == 0, seconds=60)
    tar = ["tar", "-c", "-C", DEBIAN, ".", "-C", CACHE, f"--transform=s/^{WHEELS.name}/wheels/", WHEELS.name]
    with subprocess.Popen(tar, stdout=subprocess.PIPE) as packing:
        run("docker", "import", "-", "python:3.14-slim", stdin=packing.stdout)
    return engine


def compose(*arguments, **options):
    return run("docker", "compose", *arguments, **options)


def up(log, *arguments):
    return subprocess.Popen(["docker", "compose", "up", *arguments], stdout=log.open("a"), stderr=subprocess.STDOUT)


def containers(service=None):
    names = compose("ps", "--all", "--quiet", *[service] if service else []).stdout.split()
    return json.loads(run("docker", "inspect", *names).stdout) if names else []


def processes(container):
    """The user and the command of each."""
    found = []
    for process in psutil.Process(pid).children(recursive=True) if (pid := container["State"]["Pid"]) else ():
        with contextlib.suppress(psutil.NoSuchProcess):
            found.append((process.uids().real, " ".join(process.cmdline())))
    return found


def parts_on(container):
    return sum(command.startswith(("ray::_Actor", "ray::_Evaluator")) for _, command in processes(container))


def while_up(stack, log, condition, seconds=180):
    def check():
        assert stack.poll() is None, log.read_text()[-5000:]
        return condition()

    wait_until(check, seconds, pause=1)


def stop(stack, run_dir):
    compose("stop")
    stack.wait(30)
    assert (containers("learner")[0]["State"]["ExitCode"], RunFolder(run_dir).summary()["status"]) == (130, "stopped")


def check_closed(log):
    secrets = run("docker", "exec", containers("redis")[0]["Id"], "grep", "-rh", ".", "/state").stdout.split()
    assert [len(secret) for secret in secrets] == [64, 64]
    seen = [log.read_bytes(), *(path.read_bytes() for path in Path("runs").rglob("*") if path.is_file())]
    for container in containers():
        assert not any(container["NetworkSettings"]["Ports"].values())
        running = processes(container)
        # These are below Docker's own init, which only passes signals on.
        assert running
        assert all(user != 0 for user, _ in running), running
        seen.append(repr([container, running]).encode())
    assert not any(secret.encode() in data for secret in secrets for data in seen)
    assert "NOAUTH" in compose("exec", "worker", "redis-cli", "-h", "redis", "ping").stdout


def rehearse(folder):
    os.chdir(fresh_clone(folder / "clone"))
    run("chown", "-R", f"{OWNER}:{OWNER}", ".")
    log, default = folder / "up.log", Path("runs/cartpole_swingup-compact-seed1")

    stack = up(log)
    while_up(stack, log, lambda: "Evaluation at 10,080 frames" in log.read_text(), seconds=1500)
    assert [container["State"]["Health"]["Status"] for container in containers()] == ["healthy"] * 3
    check_closed(log)
    stop(stack, default)
    assert frames_saved(default) >= 10_080
    say("With nothing edited it built the image, trained, and saved at `docker compose stop`")

    Path(".env").write_text(f"RUN=tiny\r\nFRAMES=100M\r\nARGS={' '.join(FLAGS)}\r\n")
    tiny = Path("runs/tiny")
    stack = up(log, "--scale", "worker=2")
    while_up(stack, log, lambda: [*map(parts_on, containers("worker"))] == [2, 2] and frames_saved(tiny))
    assert parts_on(containers("learner")[0]) == 0
    say("Two workers carry two parts each")

    killed, kept = containers("worker")
    run("docker", "kill", killed["Id"])
    while_up(stack, log, lambda: parts_on(kept) == 4)
    frames = frames_saved(tiny)
    while_up(stack, log, lambda: frames_saved(tiny) > frames)
    say("One was killed; the other took its parts")
    stop(stack, tiny)

    frames = frames_saved(tiny)
    compose("up", env=os.environ | {"FRAMES": str(frames + 9000)}, timeout=180)
    assert [(each["State"]["Status"], each["State"]["ExitCode"]) for each in containers()] == [("exited", 0)] * 3
    assert [launch["from_frames"] for launch in RunFolder(tiny).summary()["launches"]] == [0, frames]
    say("It resumed, finished and brought the stack down")
    compare_with_inline(tiny, folder / "inline")

    for changes, code, said in [
        ({"FRAMES": "1"}, 0, "has finished"),
        ({"TASK": "cheeta", "RUN": "x"}, 2, "unknown task"),
    ]:
        done = compose("up", "--exit-code-from", "learner", env=os.environ | changes, check=False, timeout=180)
        assert (done.returncode, said in done.stdout) == (code, True), done.stdout
    say("--exit-code-from learner gives the run's exit code")

    assert {path.lstat().st_uid for path in Path("runs").rglob("*")} == {OWNER}
    os.chown("runs", 0, 0)
    compose("up", env=os.environ | {"FRAMES": "900", "RUN": "roots"}, timeout=180)
    assert (frames_saved(Path("runs/roots")), Path("runs/roots").stat().st_uid) == (900, 1000)
    say("Runs belong to the clone's owner, or to user 1000 in a clone of root's")


if __name__ == "__main__":
    seal(("dockerd", "docker", "docker-compose", "debootstrap", "apt-ftparchive"), make_debian)
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        engine = start_engine(Path(name))
        try:
            rehearse(Path(name))
        except BaseException:
            print(Path(name, "up.log").read_text()[-8000:])
            for container in containers():
                print(container["Name"], *(command[:80] for _, command in processes(container)), sep="\n  ")
            raise
        finally:
            compose("down", "--volumes", "--timeout", "1", check=False)
            engine.terminate()
            engine.wait()
