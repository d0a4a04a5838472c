"""The real wandb library, offline and against a stand-in server on loopback."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from support import TINY_RUN, curve_of, run_command, wait_until

import pixelfleet
from pixelfleet import dashboard
from pixelfleet.run_folder import RunFolder

SETTINGS = TINY_RUN | {"runtime": "inline", "wandb": "auto", "trim": "soft"}


def offline_records(run_dir, kind):
    [path] = run_dir.glob("wandb/offline-run-*/*.wandb")
    inspect = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", path]
    lines = subprocess.run(inspect, env=os.environ | {"WANDB_MODE": "offline"}, capture_output=True, check=True).stdout
    return [record[kind] for record in map(json.loads, lines.splitlines()) if record["type"] == kind]


class StandIn(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.received.append(body)
        request, data = {"query": ""} | json.loads(body), {}  # Metrics come as a stream of files, with no query.
        if request.get("operationName") == "UpsertBucket":
            project = {"id": "1", "name": "pixelfleet", "entity": {"id": "1", "name": "team"}}
            data = {"upsertBucket": {"bucket": {"id": "1", "name": request["variables"]["name"], "project": project}}}
        if request.get("operationName") == "CreateRunFiles":
            data = {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": []}}
        if "upsertView" in request["query"]:
            data = {"upsertView": {"view": {"id": "1", "name": request["variables"]["name"]}, "inserted": True}}
        if "viewer" in request["query"]:
            data = {"viewer": {"id": "1", "entity": "team", "username": "team", "flags": "{}", "teams": {"edges": []}}}
        reply = json.dumps({"data": data}).encode()
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.received, server.status = [], 200
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()


def test_logged_out_it_is_offline_and_mirrors_every_metric_against_frames(server, tmp_path):
    run = run_command(SETTINGS | {"run_dir": tmp_path}, stdin=subprocess.DEVNULL)

    assert run.returncode == 0, run.stderr
    assert "W&B is offline" in run.stderr
    assert not server.received
    assert [(axis["glob_name"], axis["step_metric"]) for axis in offline_records(tmp_path, "metric")] == [
        ("*", "frames")
    ]
    history = [record["item"] for record in offline_records(tmp_path, "history")]
    mirrored = {(row["frames"], name): value for row in history for name, value in row.items()}
    recorded = pq.read_table(tmp_path / "metrics").to_pylist()
    for row in recorded:
        name, value = (f"{row['name']}.values", row["counts"]) if row["counts"] else (row["name"], row["value"])
        assert mirrored[row["frames"], name] == pytest.approx(value)
    assert mirrored[4500, "eval/video._type"] == "video-file"

    logged = {name.partition(".")[0] for _, name in mirrored}
    panels = [panel for section in dashboard.workspace("team", "pixelfleet").sections for panel in section.panels]
    shown = {name for panel in panels for name in getattr(panel, "media_keys", None) or [panel.x, *panel.y]}
    assert len(shown) > 30
    assert shown <= logged
    manual = (Path(__file__).parents[1] / "docs/metrics.md").read_text()
    assert [name for name in logged if "/" in name and f"`{name}`" not in manual] == []


def test_the_dashboard_is_saved_with_throughput_first(server):
    command = [sys.executable, "-m", "pixelfleet", "dashboard", "--entity", "team"]
    options = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL, "timeout": 120}
    logged_out = subprocess.run(command, **options)
    assert (logged_out.returncode, "wandb login" in logged_out.stderr, server.received) == (2, True, [])

    run = subprocess.run(command, env=os.environ | {"WANDB_API_KEY": "c" * 40}, **options)

    assert run.returncode == 0, run.stderr
    assert "/team/pixelfleet?nw=" in run.stdout
    [saved] = [json.loads(body)["variables"] for body in server.received if b"upsertView" in body]
    sections = json.loads(saved["spec"])["section"]["panelBankConfig"]["sections"]
    assert sections[0]["panels"][0]["config"]["metrics"] == ["speed/updates_per_second"]
    assert sections[1]["panels"][0]["config"]["groupBy"].removesuffix(".value") == "variant"


def test_logged_in_it_is_online(server, tmp_path):
    run = run_command(SETTINGS | {"run_dir": tmp_path}, env=os.environ | {"WANDB_API_KEY": "a" * 40})

    assert run.returncode == 0, run.stderr
    assert f"W&B: {os.environ['WANDB_BASE_URL']}/team/pixelfleet/runs/" in run.stderr
    assert "without W&B" not in run.stderr
    assert b"eval/return" in b"".join(server.received)


def test_a_refused_key_falls_back_to_offline(server, tmp_path):
    server.status = 401

    run = run_command(SETTINGS | {"run_dir": tmp_path}, env=os.environ | {"WANDB_API_KEY": "b" * 40})

    assert run.returncode == 0, run.stderr
    assert "W&B is offline" in run.stderr
    assert offline_records(tmp_path, "history")


def test_training_does_not_wait_for_wandb(tmp_path, monkeypatch):
    def init_that_hangs_until_training_is_over(**_):
        wait_until(lambda: RunFolder(tmp_path).summary()["status"] == "finished")
        outlasted.append(True)
        raise TimeoutError

    outlasted = []
    monkeypatch.setattr("wandb.init", init_that_hangs_until_training_is_over)

    pixelfleet.train(**SETTINGS | {"run_dir": tmp_path, "wandb": "offline"})

    assert outlasted


def test_a_resumed_run_is_the_same_run_in_wandb(tmp_path):
    for frames in (1500, 3000):
        pixelfleet.train(**SETTINGS | {"run_dir": tmp_path, "frames": frames, "wandb": "offline"})

    ids = [path.stem for path in tmp_path.glob("wandb/offline-run-*/*.wandb")]
    assert ids == [f"run-{RunFolder(tmp_path).id}"] * 2


def test_a_failure_inside_wandb_does_not_reach_training(tmp_path, monkeypatch):
    monkeypatch.setattr("wandb.init", lambda **_: 1 / 0)

    summary = pixelfleet.train(**SETTINGS | {"run_dir": tmp_path, "wandb": "offline"})

    assert summary["status"] == "finished"
    assert len(curve_of(tmp_path)) == 4
