"""A CUDA graph repeats recorded kernels on fixed addresses. So does the tape here, which needs no GPU."""

import pytest
import torch
from support import tiny, trained_looking_agent, update_inputs
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from pixelfleet.common.gather import gather_by_indexing
from pixelfleet.learner.augmentations import EFFECTS
from pixelfleet.learner.graphs import GraphedUpdate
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
UNCAPTURABLE = {torch.Tag.data_dependent_output, torch.Tag.nondeterministic_seeded}


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert not UNCAPTURABLE & set(operation.tags), f"{operation} reads back to the host, or draws at random"
        assert operation is not torch.ops.aten.lift_fresh.default, "a tensor is made from Python data"
        if operation is torch.ops.aten.index.Tensor:
            assert all(index is None or index.dtype != torch.bool for index in args[1]), "a mask sets a shape"
        else:
            assert torch.Tag.dynamic_output_shape not in operation.tags, f"the shape of {operation} depends on data"
        result = operation(*args, **(kwargs or {}))
        if operation.namespace == "aten" and not operation.is_view:
            self.calls.append((operation, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        for operation, args, kwargs, result in self.calls:
            for recorded, new in zip(tree_leaves(result), tree_leaves(operation(*args, **kwargs)), strict=True):
                if recorded is not None and recorded is not new:
                    recorded.copy_(new)


def capture_on_tape(work):
    with Tape() as tape:
        report = work()

    def replay():
        tape.replay()
        return report

    return replay


def eager_and_graphed(experiment, device, **options):
    """The reports of six updates, and the state after them, each way; and why the graphs were given up."""
    eager, graphed = trained_looking_agent(experiment, device), trained_looking_agent(experiment, device)
    update = Update(experiment, eager)
    replayed = GraphedUpdate(Update(experiment, graphed), torch.device(device), **options)
    eager_reports, graphed_reports = [], []
    for number in range(1, 7):
        phase, (images, *tuples) = Phase.of(experiment, number), update_inputs(experiment, seed=number)
        moved = [type(columns)(*(column.to(device) for column in columns)) for columns in tuples]
        eager_reports.append(update(phase, images.to(device), *moved))
        graphed_reports.append(replayed(phase, images, *tuples))
    return (eager_reports, eager.tensors()), (graphed_reports, graphed.tensors()), replayed.eager_because


@pytest.mark.parametrize("case", CASES)
def test_update_replayed_from_a_tape_equals_the_eager_one(case, monkeypatch):
    monkeypatch.setattr("pixelfleet.common.views.gather_stacks", gather_by_indexing)

    eager, graphed, eager_because = eager_and_graphed(tiny(**CASES[case]), "cpu", capture=capture_on_tape)

    assert eager_because is None
    torch.testing.assert_close(eager, graphed, rtol=0, atol=0)


@pytest.mark.parametrize("fault", [lambda x: x.sum().item(), lambda x: x[x > 0], torch.randn_like, torch.nonzero])
def test_the_tape_refuses_what_a_graph_cannot_hold(fault):
    values = torch.ones(3)
    with pytest.raises(AssertionError), Tape():
        fault(values)


def capture_that_fails(work):
    work()
    raise RuntimeError("no room")


def capture_that_does_nothing(work):
    report = work()
    return lambda: report


def capture_that_freezes_its_inputs(work):
    with Tape() as tape:
        report = work()
    for index, (operation, args, kwargs, result) in enumerate(tape.calls):
        if operation is torch.ops.aten.repeat.default:
            tape.calls[index] = (operation, (args[0].clone(), *args[1:]), kwargs, result)
    return lambda: tape.replay() or report


@pytest.mark.parametrize(
    ("capture", "reason"),
    [
        (capture_that_fails, "no room"),
        (capture_that_does_nothing, "disagree"),
        (capture_that_freezes_its_inputs, "disagree"),
    ],
)
def test_a_faulty_graph_is_found_and_training_goes_on_undisturbed(capture, reason, monkeypatch):
    monkeypatch.setattr("pixelfleet.common.views.gather_stacks", gather_by_indexing)

    eager, graphed, eager_because = eager_and_graphed(tiny(), "cpu", capture=capture)

    assert reason in eager_because
    torch.testing.assert_close(eager, graphed, rtol=0, atol=0)
