"""The benchmarks run and report sound figures. How fast anything is, is never tested."""

import json

import pytest
import torch

from pixelfleet import cli
from pixelfleet.bench import baseline, timing

TINY = "--image-size 20 --hidden 16 --conv-channels 8 --batch-size 8"


@pytest.fixture
def bench(capsys):
    def run(arguments):
        assert cli.main(["bench", *arguments.split(), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def test_contenders_take_turns_and_the_warm_up_does_not_count():
    order, times = [], {"a": iter([9, 0.001, 0.005, 0.002]), "b": iter([9, 1, 1, 2])}

    ms = timing.median_ms({name: lambda name=name: order.append(name) or next(times[name]) for name in times}, 0)

    assert (ms, "".join(order)) == ({"a": 2, "b": 1000}, "abababab")


@pytest.mark.parametrize(("method", "images_per_sample"), [("drq", 6 + 8), ("drqv2", 2)])
def test_the_baseline_makes_the_published_number_of_encoder_passes(method, images_per_sample):
    learner, encoded = baseline.UsualLearner(2, 6, torch.device("cpu")), []
    for critic in (learner._critic, learner._target):
        critic.convolutions.register_forward_hook(lambda _, inputs, __: encoded.append(len(inputs[0])))

    getattr(learner, method)()

    assert sum(encoded) == 2 * images_per_sample


def test_learner_is_timed_beside_the_baseline_or_the_untrimmed_update(bench):
    plain = bench("learner --preset drqv2 --batch-size 2 --device cpu --threads 1 --seconds 1")
    trimmed = bench(f"learner --preset drq --trim soft {TINY} --device cpu --threads 1 --seconds 1")

    assert plain["speedup"] == plain["baseline_ms_per_update"] / plain["ms_per_update"] > 0
    assert trimmed["trimming_cost"] == trimmed["ms_per_update"] / trimmed["untrimmed_ms_per_update"] > 0
    assert "speedup" not in trimmed


def test_actor_is_timed_beside_the_usual_loop(bench):
    [row] = bench("actor --tasks cheetah_run --preset compact --seconds 1")["rows"]

    assert row["speedup"] == row["baseline_ms_per_step"] / row["ms_per_step"] > 0


def test_an_image_takes_under_6_kb_in_redis(bench):
    result = bench("replay --tasks walker_walk --seconds 1")

    assert 200 < result["bytes_per_image"] < 6000
    assert result["rows"][0]["baseline_bytes_per_image"] == 2 * 3 * 84 * 84 * 3


def test_system_reports_both_runtimes(bench):
    short = "--actors 1 --random-steps 20 --frames 3200 --updates-per-step 0.25 --eval-episodes 1"
    rows = bench(f"system --preset compact --device cpu {TINY} {short}")["rows"]

    assert [row["runtime"] for row in rows] == ["ray", "inline"]
    for row in rows:
        assert 0 < row["learner_waiting"] < row["learner_waiting"] + row["in_updates"] <= 1
        assert row["seconds_to_first_update"] > 0


def test_scale_never_passes_the_stand_in_gpus_pace(bench):
    [row] = bench(f"scale --fleets 3 --seconds 1 {TINY}")["rows"]

    assert (row["actors"], row["steps_per_round"]) == (3, 375)
    assert 0 < row["updates_per_second"] <= 700 * row["in_updates"] * 1.01


def test_without_json_the_result_is_a_table(capsys):
    assert cli.main(["bench", "render", "--tasks", "pendulum_swingup", "--images", "2"]) == 0

    assert "pendulum_swingup" in capsys.readouterr().out
