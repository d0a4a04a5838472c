import pytest
import torch
from oracle import Oracle
from support import tiny, trained_looking_agent, update_inputs

from pixelfleet.learner.adam import Adam, descend
from pixelfleet.learner.agent import Agent
from pixelfleet.learner.update import Phase, Update

CASES = {
    **{f"drq K={k} M={m}": {"target_views": k, "critic_views": m} for k in (1, 2) for m in (1, 2)},
    "trimmed plain": {"trim": "hard"},
    "trimmed dropped": {"trim": "hard", "trimmed": "drop", "trim_low": 0.125, "trim_high": 0.4},
    "qtrim": {"preset": "qtrim", "trim_phase": 1},
    "rad with crop": {"preset": "rad", "augment": "crop"},
    "plain sac": {"augment": "none", "target_views": 1, "critic_views": 1},
    "drqv2": {"preset": "drqv2"},
    "compact": {"preset": "compact"},
    "compact without bins": {"preset": "compact", "value_bins": 0, "twin_value": "min"},
    "compact with views": {"preset": "compact", "target_views": 2, "critic_views": 2, "reward_scale": 4},
    "compact dropping": {"preset": "compact", "trim": "hard", "trimmed": "drop", "projections": "own"},
    "compact with a slow encoder": {"preset": "compact", "target_convolutions": "own", "n_step": 1},
}
CRITIC = ("policy.encoder", "critic")


def update_beside_oracle(experiment):
    """One full update: the agent, its report, and the oracle's report and gradients."""
    agent, inputs = trained_looking_agent(experiment), update_inputs(experiment)
    oracle, phase = Oracle(experiment, agent, *inputs), Phase.of(experiment, 1)
    report = Update(experiment, agent)(phase, *inputs)

    expected = {}
    if experiment.trim != "off":
        scores = oracle.trim()
        expected |= {"trim_low": scores[0], "trim_high": scores[-1]}
    losses, total = oracle.critic_losses()
    gradients = oracle.gradients(total, (*CRITIC, "predictions"))
    # The actor comes after the critic's step, which the test of Adam below checks.
    oracle.read_weights(agent, CRITIC if experiment.actor_features == "fresh" else "critic")
    actor_loss, temperature_loss = oracle.actor_and_temperature_losses()
    gradients |= oracle.gradients(actor_loss, "policy.actor")
    if experiment.algorithm == "sac":
        gradients |= oracle.gradients(temperature_loss, "log_temperature")
    losses["actor_loss"] = actor_loss
    return agent, report, expected | {name: loss.item() for name, loss in losses.items()}, gradients


@pytest.mark.parametrize("case", CASES)
def test_losses_and_gradients_equal_the_float64_equations(case):
    agent, report, expected, gradients = update_beside_oracle(tiny(**CASES[case]))

    assert {name: report[name].item() for name in expected} == pytest.approx(expected, rel=1e-4, abs=1e-6)
    found = {name: weight.grad.double() for name, weight in agent.named_parameters() if weight.grad is not None}
    assert found.keys() == gradients.keys()
    for name, gradient in gradients.items():
        assert gradient.norm() > 0, name
        assert (found[name] - gradient).norm() < 1e-4 * gradient.norm(), name


def test_a_batch_encoded_in_slices_has_the_same_gradients(monkeypatch):
    monkeypatch.setattr("pixelfleet.common.encoders._CACHED_VALUES", 3000)

    agent, _, _, gradients = update_beside_oracle(tiny(batch_size=7))

    assert agent.policy.encoder._slice == 4
    for name, gradient in gradients.items():
        assert (agent.get_parameter(name).grad - gradient).norm() < 1e-4 * gradient.norm(), name


@pytest.mark.parametrize("preset", ["drq", "rad", "drqv2", "compact"])
def test_bfloat16_stays_close_to_the_equations(preset):
    experiment = tiny(preset, precision="bfloat16", batch_size=64, hidden=64)
    agent, report, expected, gradients = update_beside_oracle(experiment)

    assert {name: report[name].item() for name in expected} == pytest.approx(expected, rel=0.02, abs=0.005)
    assert report["critic_loss"].item() != pytest.approx(expected["critic_loss"], rel=1e-6), "this was float32"
    assert {tensor.dtype for tensor in [*report.values(), *agent.tensors().values()]} == {torch.float32}
    for part in ("policy.encoder", "critic", "policy.actor"):
        names = [name for name in gradients if name.startswith(part)]
        found = torch.cat([agent.get_parameter(name).grad.flatten() for name in names]).double()
        exact = torch.cat([gradients[name].flatten() for name in names])
        assert (found - exact).norm() < 0.15 * exact.norm(), part


def weights_around_update(experiment, number):
    agent = trained_looking_agent(experiment)
    before = {name: weight.detach().clone() for name, weight in agent.named_parameters()}
    Update(experiment, agent)(Phase.of(experiment, number), *update_inputs(experiment))
    return before, dict(agent.named_parameters())


def test_adam_and_the_target_move_each_weight_at_its_own_rate():
    before, after = weights_around_update(tiny("rad", learning_rate=0.003), 1)

    for name, weight in after.items():
        if name.startswith("target_"):
            source = name.replace("target_critic", "critic").replace("target_encoder", "policy.encoder")
            step = (0.01 if "twins" in name else 0.05) * (after[source] - before[name])
        else:
            step = -(1e-4 if name == "log_temperature" else 0.003) * weight.grad / (weight.grad.abs() + 1e-8)
        torch.testing.assert_close(weight - before[name], step, rtol=1e-3, atol=3e-7, msg=name)


@pytest.mark.parametrize(
    ("preset", "moved"),
    [("drq", CRITIC), ("drqv2", (*CRITIC, "policy.actor", "target_critic"))],
)
def test_second_update_moves_only_what_is_due(preset, moved):
    before, after = weights_around_update(tiny(preset), 2)

    changed = {name for name in after if not torch.equal(before[name], after[name])}
    assert changed == {name for name in after if name.startswith(moved)}


@pytest.mark.parametrize("preset", ["drq", "rad"])
def test_first_convolutions_are_orthogonal_with_the_relu_gain(preset):
    conv = Agent(tiny(preset), 1, torch.device("cpu")).policy.encoder.convs[1]

    rows = conv.weight.detach().flatten(1)
    torch.testing.assert_close(rows @ rows.T, 2 * torch.eye(8))
    assert conv.weight.count_nonzero() == (8 * 8 if preset == "rad" else 8 * 8 * 9)
    assert not conv.bias.any()


def test_adam_takes_torchs_own_steps_whatever_a_weights_layout_and_leaves_an_unused_one():
    random = torch.Generator().manual_seed(0)
    start, pulls = torch.randn(3, 4, generator=random).T, torch.randn(5, 4, 3, generator=random)
    ours, torchs, unused = (torch.nn.Parameter(start.clone()) for _ in range(3))
    optimizer, reference = Adam([ours, unused], 0.01, beta1=0.5), torch.optim.Adam([torchs], 0.01, (0.5, 0.999))

    for pull in pulls:
        descend(ours.flatten() @ pull.flatten(), optimizer)
        torchs.grad = pull
        reference.step()

    torch.testing.assert_close(ours, torchs)
    assert torch.equal(unused, start)
