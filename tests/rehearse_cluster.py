"""`ray up`, a job and `ray down` on three machines made of namespaces. `make test-cluster` runs this file."""

import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from rehearsal import CACHE, FLAGS, WHEELS, compare_with_inline, frames_saved, fresh_clone, run, say, seal
from support import curve_of, wait_until

CONFIG = "deploy/cluster-onprem.yaml"
USER = 1234
CUT_SECONDS = (10, 90)
# Each machine sees the system's programs and the wheels, and of all else only its own /home, /tmp and /dev/shm.
BOOT = """
until ip link show eth0; do sleep 0.1; done
ip address add {address}/24 dev eth0 && ip link set eth0 up && ip link set lo up
mount --bind {folder}/home /home
mount --bind {folder}/../passwd /etc/passwd
for private in /tmp /run /dev/shm; do mount -t tmpfs -o mode=1777 none $private; done
mkdir -m 755 /run/sshd /run/wheels && mount --bind {wheels} /run/wheels
cp {folder}/../key /run/sshd/host_key
for hidden in {cache} {checkout}; do [ ! -d $hidden ] || mount -t tmpfs none $hidden; done
/usr/sbin/sshd -D -e -f /dev/null -h /run/sshd/host_key -o StrictModes=no
"""


class Machine:
    def __init__(self, number, folder):
        self.address, self.link, self.folder = f"192.0.2.{number}", f"link{number}", folder / str(number)
        self.home = self.folder / "home/ubuntu"
        for name, text in {
            ".ssh/authorized_keys": (folder / "key.pub").read_text(),
            ".config/pip/pip.conf": "[global]\nno-index = true\nfind-links = /run/wheels\n",
            ".config/uv/uv.toml": 'no-index = true\nfind-links = ["/run/wheels"]\n',
            ".bashrc": "",
        }.items():
            (self.home / name).parent.mkdir(parents=True, exist_ok=True)
            (self.home / name).write_text(text)
        run("chown", "-R", str(USER), self.home)
        paths = {"folder": self.folder, "wheels": WHEELS, "cache": CACHE, "checkout": Path(__file__).parents[1]}
        boot = BOOT.format(address=self.address, **{name: shlex.quote(str(path)) for name, path in paths.items()})
        namespaces = ["unshare", "--net", "--pid", "--mount", "--fork", "--mount-proc", "--kill-child"]
        log = (self.folder / "boot.log").open("w")
        self.process = psutil.Popen([*namespaces, "bash", "-ec", boot], stdout=log, stderr=log, cwd="/")
        wait_until(self.process.children)
        run("ip", "link", "add", self.link, "type", "veth", "peer", "name", "eth0", "netns", self.process.pid)
        run("ip", "link", "set", self.link, "master", "switch", "up")

    def commands(self):
        own = {process.pid for process in self.process.children(recursive=True)}
        return [" ".join(each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"]) if each.pid in own]

    def count(self, *names):
        return sum(any(name in command for name in names) for command in self.commands())

    @property
    def parts(self):
        return self.count("ray::_Actor", "ray::_Evaluator")


def build_machines(folder):
    run("ip", "link", "add", "switch", "type", "bridge")
    run("ip", "address", "add", "192.0.2.100/24", "dev", "switch")
    run("ip", "link", "set", "switch", "up")
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key")
    (folder / "passwd").write_text(f"ubuntu:*:{USER}:{USER}::/home/ubuntu:/bin/bash\n{Path('/etc/passwd').read_text()}")
    return [Machine(number, folder) for number in (1, 2, 3)]


def ray(command, *arguments, **options):
    return run("ray", command, CONFIG, *arguments, stdin=subprocess.DEVNULL, timeout=1200, **options)


def job(*arguments, **options):
    return ray("exec", shlex.join(["pixelfleet/deploy/job.sh", *map(str, arguments)]), **options)


def rehearse(folder, head, workers):
    on_head = head.home / "runs/tiny"

    def goes_on():
        frames = frames_saved(on_head)
        wait_until(lambda: frames_saved(on_head) > frames + 2000, seconds=400, pause=0.5)

    def carry(*parts):
        wait_until(lambda: [each.parts for each in (head, *workers)] == [0, *parts], seconds=600, pause=1)
        goes_on()

    ray("up", "--yes")
    say("The head is up")
    wait_until(lambda: all(worker.count("raylet/raylet") for worker in workers), seconds=900, pause=2)
    say("It has set up both workers")
    stranger = [sys.executable, "-c", f"import ray; ray.init('{head.address}:6379')"]
    refused = run(*stranger, env=os.environ | {"RAY_AUTH_TOKEN": "0" * 64}, check=False, timeout=120)
    assert (refused.returncode, "AuthenticationError" in refused.stdout) == (1, True), refused.stdout

    refused = job("typo", "train", "--task", "cheeta_run", check=False)
    assert refused.returncode
    assert "did you mean 'cheetah_run'" in refused.stdout
    job("tiny", "train", *FLAGS, "--frames", "100M")
    for session in head.process.children(recursive=True):
        if session.name() == "sshd" and session.uids().real == USER:
            session.send_signal(signal.SIGHUP)
    carry(2, 2)
    say("The job outlived its connection, with two parts on each worker and none on the head")

    for seconds in CUT_SECONDS:
        run("ip", "link", "set", workers[0].link, "down")
        time.sleep(seconds)
        run("ip", "link", "set", workers[0].link, "up")
        goes_on()
        carry(2, 2)
        say(f"A worker's link was cut for {seconds} s, and it carries two parts again")

    run("ip", "link", "delete", workers[1].link)
    workers.pop().process.kill()
    carry(4)
    say("A worker was removed, and the other took its parts")

    job("tiny", "stop")
    wait_until(lambda: not head.count("pixelfleet train"))
    job("tiny", "train", "--frames", frames_saved(on_head) + 9000, "--wandb", "offline")
    wait_until(lambda: not head.count("pixelfleet train"), pause=1)
    ray("rsync-down", "runs/", "runs/")
    assert max(machines for _, machines in curve_of("runs/tiny", "actors/machines")) == 2
    compare_with_inline(Path("runs/tiny"), folder / "inline")

    rehearse_own_code(head, workers[0])

    # Ray tries every listed worker for minutes, so one that is gone for good is struck off first.
    Path(CONFIG).write_text(Path(CONFIG).read_text().replace(", 192.0.2.3]", "]"))
    ray("down", "--yes")
    wait_until(lambda: not any(each.count("raylet", "gcs_server", "redis-server") for each in (head, *workers)))
    say("`ray down` left nothing running")


def rehearse_own_code(head, worker):
    """A study of a module that only the head has, on a worker that cannot see the study's folder."""
    for name in ("reach_target.py", "brightness.py"):
        ray("rsync-up", f"examples/{name}", name)
    settings = ["--augment", "shift+brightness:flicker", "--frames", "600", "--wandb", "off", "--eval-episodes", "2"]
    job("own", "train", "--task", "reach_target:make", *settings)
    wait_until(lambda: worker.parts == 3)
    wait_until(lambda: not head.count("pixelfleet train"), pause=1)
    job(
        "grid",
        "study",
        "actors",
        "--preset",
        "compact",
        "--tasks",
        "reach_target:make",
        "--variants",
        "envs-2",
        "--seeds",
        1,
        *settings,
    )
    wait_until(lambda: worker.count("pixelfleet train"))
    wait_until(lambda: not head.count("pixelfleet study"), seconds=300, pause=1)
    summaries = [json.loads(path.read_text()) for path in head.home.glob("runs/[og]*/**/summary.json")]
    assert [summary["status"] for summary in summaries] == ["finished"] * 2
    assert summaries[0]["policy_sha256"] == summaries[1]["policy_sha256"]
    say("The user's modules reached the worker, in a run and in a study, with the same bits")


if __name__ == "__main__":
    seal(("ssh", "sshd", "rsync", "redis-server"))
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        folder = Path(name)
        head, *workers = build_machines(folder)
        os.environ["TMPDIR"] = str(folder / "laptop")  # Where Ray keeps what it knows of a cluster.
        os.environ |= {"HOME": str(folder / "laptop"), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        os.chdir(fresh_clone(folder / "laptop/clone"))
        Path(CONFIG).write_text(Path(CONFIG).read_text().replace("~/.ssh/pixelfleet", str(folder / "key")))
        try:
            rehearse(folder, head, workers)
        except BaseException:
            logs = Path(f"/proc/{head.process.children()[0].pid}/root/tmp/ray")
            for log in [*logs.glob("session_2*/logs/monitor.*"), *head.home.glob("runs/*.log")]:
                print(f"--- {log.name}\n{log.read_text()[-3000:]}")
            raise
        finally:
            for machine in (head, *workers):
                machine.process.kill()
