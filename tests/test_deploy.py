"""The deployment files, as far as a machine without an engine or a cloud can check. rehearse_*.py run them."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import boto3
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from moto.server import ThreadedMotoServer
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
from ray.autoscaler._private.util import prepare_config, validate_config
from support import TINY_RUN, train

from pixelfleet.runtimes.spread import spread

ROOT = Path(__file__).parents[1]


def read(name):
    return yaml.safe_load((ROOT / name).read_text())


def prepared(name):
    config = prepare_config(read(name))
    validate_config(config)
    return config


def test_both_cluster_files_are_valid_and_set_machines_up_alike():
    aws, own = prepared("deploy/cluster.yaml"), prepared("deploy/cluster-onprem.yaml")

    shared = [key for key in aws if key.endswith("_commands")] + ["file_mounts", "auth_mode"]
    own["head_start_ray_commands"][-1] = own["head_start_ray_commands"][-1].replace("RAY_enable_autoscaler_v2=0 ", "")
    assert {key: aws[key] for key in shared} == {key: own[key] for key in shared}
    # Ray's defaults would install another Ray, and open its dashboard.
    assert aws["head_setup_commands"] == aws["worker_setup_commands"] == ["~/pixelfleet/deploy/setup-node.sh"]
    assert aws["auth_mode"] == "token"
    packages = {path.name for path in ROOT.iterdir() if (path / "__init__.py").exists()}
    assert packages <= set(aws["file_mounts"].values())
    assert packages <= {line.removeprefix("!") for line in (ROOT / ".dockerignore").read_text().split()}
    assert all((ROOT / source).exists() for source in aws["file_mounts"].values())


@pytest.fixture
def aws(monkeypatch, tmp_path):
    """moto on loopback, with made-up credentials."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_EC2_METADATA_DISABLED": "true",
        "MOTO_IAM_LOAD_MANAGED_POLICIES": "true",
        "HOME": str(tmp_path),
    }.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("ray.autoscaler._private.aws.config.time", type("Hasty", (), {"sleep": lambda _: None}))
    yield boto3.Session(region_name="us-west-2").client("ec2")
    server.stop()


@pytest.mark.filterwarnings("ignore:Could not find AMI")
def test_rays_provider_starts_a_gpu_head_and_spot_workers_with_only_ssh_open(aws):
    config = AWSNodeProvider.bootstrap_config(prepared("deploy/cluster.yaml"))
    provider = AWSNodeProvider(config["provider"], config["cluster_name"])

    for name, kind in (("learner", "head"), ("actors", "worker")):
        tags = {"ray-node-type": kind, "ray-user-node-type": name, "ray-launch-config": name}
        provider.create_node(config["available_node_types"][name]["node_config"], tags, 1)

    def instances():
        return [each for reservation in aws.describe_instances()["Reservations"] for each in reservation["Instances"]]

    kinds = Counter((each["InstanceType"], each.get("InstanceLifecycle")) for each in instances())
    assert kinds == {("g6.2xlarge", None): 1, ("c7a.2xlarge", "spot"): 1}
    [group] = {group["GroupId"] for each in instances() for group in each["SecurityGroups"]}
    rules = aws.describe_security_groups(GroupIds=[group])["SecurityGroups"][0]["IpPermissions"]
    assert [(rule["FromPort"], rule["ToPort"]) for rule in rules if rule["IpRanges"] or rule["Ipv6Ranges"]] == [
        (22, 22)
    ]
    provider.terminate_node(next(each["InstanceId"] for each in instances() if each["InstanceType"] == "g6.2xlarge"))
    assert [each["State"]["Name"] for each in instances() if each["InstanceType"] == "g6.2xlarge"] == ["stopped"]


def test_compose_publishes_nothing_and_checks_every_service():
    services = read("docker-compose.yml")["services"]

    assert set(services) == set(read("docker-compose.gpu.yml")["services"]) == {"redis", "learner", "worker"}
    assert all("ports" not in service and service["healthcheck"]["test"] for service in services.values())
    settings = {
        line.lstrip("# ").partition("=")[0] for line in (ROOT / ".env.example").read_text().splitlines() if "=" in line
    }
    assert settings <= set(services["learner"]["environment"])
    for script in (ROOT / "deploy").glob("*.sh"):
        subprocess.run(["bash", "-n", script], check=True)
        assert os.access(script, os.X_OK) == script.read_text().startswith("#!")


def test_compose_itself_accepts_both_files():
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    if not shutil.which(compose[0]) or subprocess.run([*compose, "version"], capture_output=True).returncode:
        pytest.skip("needs Docker Compose, though no engine")
    files = ["--env-file", os.devnull, "-f", "docker-compose.yml", "-f", "docker-compose.gpu.yml"]

    merged = subprocess.run([*compose, *files, "config", "--format", "json"], cwd=ROOT, capture_output=True, check=True)

    learner = json.loads(merged.stdout)["services"]["learner"]
    assert learner["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    assert (learner["build"]["args"]["TORCH_BUILD"], learner["environment"]["DEVICE"]) == ("default", "cuda")


MACHINES = st.dictionaries(st.sampled_from("abcde"), st.integers(1, 16), min_size=1)


@given(st.integers(1, 30), MACHINES, MACHINES)
def test_parts_follow_the_cpus_and_none_moves_without_need(parts, earlier, cpus):
    before = spread(dict.fromkeys(map(str, range(parts))), earlier)

    after = spread(before, cpus)

    had, has = Counter(before.values()), Counter(after.values())
    assert set(has) <= set(cpus)
    assert max(has[name] / cpus[name] for name in has) <= min((has[name] + 1) / cpus[name] for name in cpus)
    assert sum(before[part] != after[part] for part in before) == (had - has).total()
    assert spread(after, cpus) == after


NOTEBOOK = """
import json, sys, ray, pixelfleet
from pixelfleet.runtimes.ray_connection import own_ray

def flicker(images, random):
    return images * (0.8 + 0.4 * random[:, :3])[:, :, None, None, None]

def make():
    import reach_target
    return reach_target.make()

with own_ray(1, {}):
    summary = pixelfleet.train(**json.loads(sys.argv[1]), task=make, augment=flicker)
    assert ray.get(ray.remote(lambda: 7).remote()) == 7
    print(json.dumps(summary))
"""


def test_code_with_no_file_trains_on_the_callers_own_cluster_and_leaves_it_up(tmp_path):
    settings = {"action_repeat": 1, "frames": 90, "actors": 1, "trim": "soft", "replay_steps": 30}
    script = [sys.executable, "-c", NOTEBOOK, json.dumps(TINY_RUN | settings | {"run_dir": str(tmp_path / "joined")})]

    run = subprocess.run(script, cwd=ROOT / "examples", capture_output=True, text=True, timeout=300)

    assert run.returncode == 0, run.stderr
    assert "Actors and the evaluator: 2 on" in run.stderr
    inline = train(tmp_path / "inline", **settings, task="reach_target:make", augment="brightness:flicker")
    assert json.loads(run.stdout)["policy_sha256"] == inline["policy_sha256"]
