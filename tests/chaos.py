"""Real runs on Ray and Redis, hit by faults at random moments, must end as an undisturbed inline run does.

`make chaos` runs this file; test_chaos.py runs a few of its faults.
"""

import argparse
import collections
import contextlib
import logging
import random
import select
import socket
import socketserver
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import psutil
from support import INLINE_RUN, assert_same_run, command, is_alive, wait_until

import pixelfleet
from pixelfleet.replay_service import redis_server
from pixelfleet.run_folder import RunFolder

ROUND_FRAMES = 120
ROUNDS_PER_FAULT = 18
SETTINGS = INLINE_RUN | {"action_repeat": 20, "eval_every": 6 * ROUND_FRAMES, "eval_episodes": 1}


class Link(socketserver.BaseRequestHandler):
    """Carries one connection to Redis. Once asked to, it spoils the next write of a chunk."""

    def handle(self):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as upstream:
            upstream.connect(self.server.redis_socket)
            other_end = {self.request: upstream, upstream: self.request}
            while True:
                [source, *_], _, _ = select.select(other_end, [], [])
                if not (data := source.recv(1 << 20)):
                    return None
                if b"MSET" in data[:20] and b":chunk:" in data and self.server.to_spoil:
                    with contextlib.suppress(IndexError):
                        return self.spoil(self.server.to_spoil.pop(), data, upstream)
                other_end[source].sendall(data)

    def spoil(self, how, data, upstream):
        upstream.sendall(data[: len(data) // 2] if how == "cut" else data)
        if how == "lose reply":
            select.select([upstream], [], [], 5)  # Redis has the chunk, and the actor will send it again.


class SharedRedis(socketserver.ThreadingUnixStreamServer):
    """A Redis that can be restarted, behind a link that can be cut."""

    daemon_threads = True

    def __init__(self, folder):
        super().__init__(f"{folder}/link.sock", Link)
        self.url, self.redis_socket, self.to_spoil = f"unix://{folder}/link.sock", f"{folder}/redis.sock", []
        self.start()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def start(self):
        options = ["--port", "0", "--unixsocket", self.redis_socket, "--save", ""]
        self.process = subprocess.Popen([redis_server.find_executable(), *options], stdout=subprocess.DEVNULL)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        self.stop()


class Victim:
    """A run, and the faults that can be done to it."""

    def __init__(self, settings, shared, random):
        self.settings, self.shared, self.random = settings, shared, random
        self.folder, self.log = RunFolder(settings["run_dir"]), settings["run_dir"].with_suffix(".log")
        self.start()

    def start(self):
        with self.log.open("a") as log:
            self.run = psutil.Popen(command(self.settings), stderr=log)

    def saved_round(self):
        assert self.run.poll() is None, f"the run ended early:\n{self.log.read_text()}"
        return max(self.folder.checkpoints.rounds(), default=0)

    def advance(self, rounds):
        target = self.saved_round() + rounds
        wait_until(lambda: self.saved_round() >= target)

    def part(self, name):
        def look():
            for process in self.run.children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    if "".join(process.cmdline()[:1]).rpartition("/")[2].startswith(name):
                        found.append(process)
            return found

        found = []
        wait_until(look)
        return self.random.choice(found)

    def kill_actor(self):
        self.part("ray::_Actor").kill()

    def kill_evaluator(self):
        self.part("ray::_Evaluator").kill()

    def slow_actor(self):
        actor = self.part("ray::_Actor")
        actor.suspend()
        time.sleep(self.random.uniform(0.1, 1))
        actor.resume()

    def kill_own_redis(self):
        self.part(Path(redis_server.find_executable()).name).kill()

    def restart_redis_empty(self):
        self.shared.stop()
        time.sleep(self.random.uniform(0, 2))
        self.shared.start()

    def cut_write(self):
        self.shared.to_spoil.append("cut")
        wait_until(lambda: not self.shared.to_spoil)

    def deliver_twice(self):
        self.shared.to_spoil.append("lose reply")
        wait_until(lambda: not self.shared.to_spoil)

    def kill_learner(self):
        self.kill(whole_tree=False)
        self.start()

    def kill_tree(self):
        self.kill(whole_tree=True)
        self.start()

    def kill_in_checkpoint(self):
        while True:
            while not any(self.folder.path.glob("checkpoints/.*.unfinished")):
                self.saved_round()
            self.run.suspend()
            wait_until(lambda: self.run.status() == psutil.STATUS_STOPPED)
            if any(self.folder.path.glob("checkpoints/.*.unfinished")):
                return self.kill_tree()
            self.run.resume()

    def damage_checkpoint(self):
        self.kill(whole_tree=True)
        path = max(self.folder.path.glob("checkpoints/*.safetensors"))
        data = bytearray(path.read_bytes())
        place = self.random.randrange(len(data))
        data[place] ^= 0xFF
        path.write_bytes(self.random.choice([data, data[:place]]))
        self.start()
        wait_until(lambda: not path.exists() or path.with_suffix(".damaged").exists())

    def kill(self, whole_tree):
        others = self.run.children(recursive=True)
        for process in [self.run, *others] if whole_tree else [self.run]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.run.wait()
        wait_until(lambda: not any(map(is_alive, others)), seconds=40)


ANY_REDIS = (
    *("kill_actor", "kill_evaluator", "slow_actor"),
    *("kill_learner", "kill_tree", "kill_in_checkpoint", "damage_checkpoint"),
)
OWN_REDIS = ("kill_own_redis",)
SHARED_REDIS = ("restart_redis_empty", "cut_write", "deliver_twice")


def survive(faults, seed, folder, **changes):
    """Does the faults to one run, in order, and checks its end. Gives what the run said."""
    chance = random.Random(seed)
    settings = SETTINGS | changes | {"seed": seed, "frames": ROUND_FRAMES * ROUNDS_PER_FAULT * (len(faults) + 2)}
    with tempfile.TemporaryDirectory(dir="/tmp") as sockets, SharedRedis(sockets) as shared:
        placement = {"runtime": "ray", "run_dir": folder / "hit", "checkpoint_seconds": 0, "wandb": "offline"}
        if set(faults) & set(SHARED_REDIS):
            placement["redis_url"] = shared.url
        victim = Victim(settings | placement, shared, chance)
        try:
            for fault in faults:
                # Past an evaluation, so that the last fault has been noticed.
                victim.advance(chance.randint(9, 13))
                time.sleep(chance.uniform(0, 0.05))
                getattr(victim, fault)()
            assert victim.run.wait(300) == 0, victim.log.read_text()
        finally:
            if victim.run.poll() is None:
                victim.kill(whole_tree=True)
    undisturbed = pixelfleet.train(**settings, run_dir=folder / "undisturbed")
    assert_same_run(victim.folder.summary() | {"run_dir": victim.folder.path}, undisturbed)
    return victim.log.read_text()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=6)
    parser.add_argument("--seed", type=int, default=100)
    logging.getLogger("pixelfleet").setLevel(logging.WARNING)
    options, done = parser.parse_args(), collections.Counter()
    for seed in range(options.seed, options.seed + options.runs):
        faults = [*ANY_REDIS, *(SHARED_REDIS if seed % 2 else OWN_REDIS)]
        random.Random(seed).shuffle(faults)
        with tempfile.TemporaryDirectory() as folder:
            survive(faults, seed, Path(folder))
        done.update(faults)
        print(f"seed {seed}: the same bits after {', '.join(faults)}", flush=True)
    print(f"{done.total()} faults survived: {dict(done)}")


if __name__ == "__main__":
    main()
