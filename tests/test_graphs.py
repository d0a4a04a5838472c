"""A CUDA graph repeats recorded kernels on fixed addresses. So does the tape, which needs no GPU."""

from unittest import mock

import pytest
import torch
from support import tiny, trained_looking_agent, update_inputs

from pixelfleet.common.gather import gather_by_indexing
from pixelfleet.learner import graphs, tape
from pixelfleet.learner.augmentations import EFFECTS
from pixelfleet.learner.graphs import CUDA_TOLERANCE, GraphedUpdate
from pixelfleet.learner.update import Phase, Update

CASES = {
    "drq": {},
    "qtrim": {"preset": "qtrim"},
    "dropping": {"trim": "soft", "trimmed": "drop", "trim_period": 3},
    "drqv2": {"preset": "drqv2"},
    "compact": {"preset": "compact", "precision": "bfloat16"},
    "every effect": {"augment": "+".join(["shift", *EFFECTS]), "trim": "soft", "reward_scale": 2},
    "a random half": {"trim": "hard", "trim_by": "random"},
    **{name: {"encoder": name, "image_size": 48} for name in ("nature", "impala", "dreamer", "patches:Patches")},
}


def eager_and_graphed(experiment, device, capture):
    """The reports of six updates, and the state after them, each way; and why the graphs were given up."""
    eager, graphed = trained_looking_agent(experiment, device), trained_looking_agent(experiment, device)
    update = Update(experiment, eager)
    replayed = GraphedUpdate(Update(experiment, graphed), torch.device(device), capture, CUDA_TOLERANCE)
    eager_reports, graphed_reports = [], []
    for number in range(1, 7):
        phase, (images, *tuples) = Phase.of(experiment, number), update_inputs(experiment, seed=number)
        moved = [type(columns)(*(column.to(device) for column in columns)) for columns in tuples]
        eager_reports.append(update(phase, images.to(device), *moved))
        graphed_reports.append(replayed(phase, images, *tuples))
    return (eager_reports, eager.tensors()), (graphed_reports, graphed.tensors()), replayed.eager_because


@pytest.mark.parametrize("case", CASES)
def test_update_replayed_from_a_tape_equals_the_eager_one(case, monkeypatch):
    monkeypatch.setattr("pixelfleet.common.views.gather_stacks", gather_by_indexing)  # As on CUDA without Triton.

    eager, graphed, eager_because = eager_and_graphed(tiny(**CASES[case]), "cpu", tape.record)

    assert eager_because is None
    torch.testing.assert_close(eager, graphed, rtol=0, atol=0)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_tape_holds_numbas_kernels_too(precision):
    experiment = tiny("compact", precision=precision, trim="soft", target_views=2)

    eager, graphed, eager_because = eager_and_graphed(experiment, "cpu", tape.record)

    assert eager_because is None
    torch.testing.assert_close(eager, graphed, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("settings", "is_taped"),
    [
        ({}, True),
        ({"augment": "translate", "trim": "soft"}, True),
        ({"batch_size": 3000}, False),
        ({"augment": "shift+pixelfleet.learner.augmentations:cutout"}, False),
        ({"encoder": "patches:Patches"}, False),
    ],
)
def test_a_cpu_tapes_only_small_updates_that_run_no_code_of_the_users(settings, is_taped):
    experiment = tiny("compact", **settings)
    update = Update(experiment, trained_looking_agent(experiment))

    assert (graphs.fastest(update, experiment, torch.device("cpu")) is not update) == is_taped


@pytest.mark.parametrize("fault", [lambda x: x.sum().item(), lambda x: x[x > 0], torch.randn_like, torch.nonzero])
def test_the_tape_refuses_what_a_graph_cannot_hold(fault):
    values = torch.ones(3)
    with pytest.raises(RuntimeError, match="draws at random, or passes data"):
        tape.record(lambda: fault(values))


def capture_that_fails(work):
    work()
    raise RuntimeError("no room")


def capture_that_does_nothing(work):
    report = work()
    return lambda: report


def capture_that_freezes_its_inputs(work):
    def repeat_unseen_copy(tensor, *counts, repeat=torch.Tensor.repeat):
        copy = torch.empty_like(tensor)
        copy.numpy()[:] = tensor.numpy()
        return repeat(copy, *counts)

    with mock.patch.object(torch.Tensor, "repeat", repeat_unseen_copy):
        return tape.record(work)


@pytest.mark.parametrize(
    ("capture", "reason"),
    [
        (capture_that_fails, "no room"),
        (capture_that_does_nothing, "disagree"),
        (capture_that_freezes_its_inputs, "disagree"),
    ],
)
def test_a_faulty_graph_is_found_and_training_goes_on_undisturbed(capture, reason):
    eager, graphed, eager_because = eager_and_graphed(tiny(), "cpu", capture)

    assert reason in eager_because
    torch.testing.assert_close(eager, graphed, rtol=0, atol=0)
