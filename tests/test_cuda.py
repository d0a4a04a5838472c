"""What only a GPU can show. `make gpu-check` runs these."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from support import (
    ACTIONS,
    FUSED_ENCODER,
    TINY_RUN,
    assert_same_run,
    curve_of,
    tiny,
    trained_looking_agent,
    update_inputs,
)
from test_graphs import CASES, eager_and_graphed
from test_ring import counting_rounds

import pixelfleet
from pixelfleet.learner.graphs import capture_on_cuda
from pixelfleet.learner.learner import Learner
from pixelfleet.learner.update import Phase, Update

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

SETTINGS = TINY_RUN | {"runtime": "inline", "device": "cuda", "precision": "float32", "trim": "soft"}


@pytest.fixture(autouse=True)
def _repeatable_float32():
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


@pytest.mark.parametrize("case", CASES)
def test_graphs_equal_eager_updates(case):
    eager, graphed, eager_because = eager_and_graphed(tiny(**CASES[case]), "cuda", capture_on_cuda)

    assert eager_because is None
    torch.testing.assert_close(eager, graphed, rtol=1e-3, atol=1e-5)


def one_update(experiment, device):
    """Its report, and each network's gradient."""
    agent, (images, *tuples) = trained_looking_agent(experiment, device), update_inputs(experiment)
    moved = [type(columns)(*(column.to(device) for column in columns)) for columns in tuples]
    report = Update(experiment, agent)(Phase.of(experiment, 1), images.to(device), *moved)
    networks = agent.policy.encoder, agent.critic, agent.policy.actor
    gradients = [torch.cat([weight.grad.flatten().cpu() for weight in each.parameters()]) for each in networks]
    return {name: value.mean().item() for name, value in report.items()}, gradients


@pytest.mark.parametrize("preset", ["drq", "qtrim", "drqv2", "compact"])
def test_bfloat16_stays_close_to_the_cpus_float32(preset):
    settings = {"batch_size": 64, "hidden": 64, "conv_channels": 32, "learning_rate": 1e-12}
    expected, exact = one_update(tiny(preset, **settings), "cpu")

    report, gradients = one_update(tiny(preset, precision="bfloat16", **settings), "cuda")

    assert report == pytest.approx(expected, rel=0.02, abs=0.005)
    for found, true in zip(gradients, exact, strict=True):
        assert (found - true).norm() < 0.15 * true.norm()


def first_round(device, **settings):
    experiment = tiny(**{"random_steps": 0, "updates_per_step": 0.1, "frames": 2000} | settings)
    learner = Learner(experiment, ACTIONS, 4, torch.device(device))
    learner.ring.add(counting_rounds(experiment, (4, 9), 1)[1][0])
    return learner, learner.train(0)


def test_each_replay_meets_fresh_draws_and_they_are_the_cpus():
    # With the weights all but still, only a new batch and new noise can change a loss.
    learner, report = first_round("cuda:0", learning_rate=1e-12, temperature_learning_rate=1e-12)
    _, on_cpu = first_round("cpu", learning_rate=1e-12, temperature_learning_rate=1e-12)

    assert learner.update.eager_because is None
    for name in ("critic_loss", "entropy"):
        assert len(np.unique(report[name])) == len(report[name]) > 10
        np.testing.assert_allclose(report[name], on_cpu[name], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("preset", ["drq", "drqv2", "compact"])
def test_work_side_by_side_gives_the_bits_of_work_in_turn(preset, monkeypatch):
    settings = {"preset": preset, "precision": "bfloat16", "cuda_kernels": "deterministic", "updates_per_step": 0.5}
    # Large enough for kernels to overlap.
    settings |= {"image_size": 84, "conv_channels": 32, "features": 50, "hidden": 1024, "batch_size": 256}
    forked, report = first_round("cuda:0", **settings)

    monkeypatch.setattr("pixelfleet.common.cuda.streams.fork", lambda device, name: nullcontext())
    in_turn, _ = first_round("cuda:0", **settings)

    assert forked.update.eager_because is None
    assert len(report["critic_loss"]) >= 10
    torch.testing.assert_close(forked.agent.tensors(), in_turn.agent.tensors(), rtol=0, atol=0)


def test_a_ring_in_host_memory_trains_alike(monkeypatch):
    on_device, expected = first_round("cuda:0")
    monkeypatch.setattr("pixelfleet.learner.learner._RING_SHARE_OF_GPU", 0)

    on_host, report = first_round("cuda:0")

    assert (on_device.ring.device.type, on_host.ring.device.type) == ("cuda", "cpu")
    np.testing.assert_allclose(report["critic_loss"], expected["critic_loss"], rtol=1e-3)


@pytest.mark.parametrize(("first", "second"), [("cuda", "cuda"), ("cpu", "cuda"), ("cuda", "cpu")])
def test_a_resumed_run_goes_on_as_an_unbroken_one(first, second, tmp_path):
    pixelfleet.train(**SETTINGS | {"run_dir": tmp_path / "whole", "frames": 2100})
    pixelfleet.train(**SETTINGS | {"run_dir": tmp_path / "parts", "frames": 1200, "device": first})

    pixelfleet.train(**SETTINGS | {"run_dir": tmp_path / "parts", "frames": 2100, "device": second})

    whole, parts = (curve_of(tmp_path / name, "train/critic_loss") for name in ("whole", "parts"))
    np.testing.assert_allclose(parts, whole, rtol=0.02)


def test_the_gpus_use_is_logged(tmp_path):
    pixelfleet.train(**SETTINGS | {"run_dir": tmp_path})

    assert all(0 <= share <= 1 for _, share in curve_of(tmp_path, "device/utilization"))
    assert curve_of(tmp_path, "device/memory_mb")[-1][1] > 1


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_deterministic_kernels_give_the_same_bits_after_a_resume(precision, tmp_path):
    settings = SETTINGS | {"cuda_kernels": "deterministic", "precision": precision} | FUSED_ENCODER
    whole = pixelfleet.train(**settings | {"run_dir": tmp_path / "whole", "frames": 2100})
    pixelfleet.train(**settings | {"run_dir": tmp_path / "parts", "frames": 1200})

    parts = pixelfleet.train(**settings | {"run_dir": tmp_path / "parts", "frames": 2100})

    assert whole["bit_exact"]
    assert_same_run(parts, whole)
