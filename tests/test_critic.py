"""Value bins, and errors taken relative to their running mean."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import ACTIONS, tiny

from pixelfleet.learner import losses
from pixelfleet.learner.agent import Agent
from pixelfleet.learner.critic import Bins


@given(
    share=st.floats(0, 1),
    action_repeat=st.integers(1, 50),
    discount=st.floats(0, 0.9999),
    reward_scale=st.floats(0.01, 100),
)
def test_any_value_that_rewards_can_add_up_to_is_its_histograms_mean(share, **settings):
    bins = Bins(tiny("compact", **settings))
    highest = settings["reward_scale"] * settings["action_repeat"] / (1 - settings["discount"])

    histogram = bins.histogram(torch.tensor([share * highest]))

    assert histogram.sum().item() == pytest.approx(1)
    assert bins.mean(histogram.log()).item() == pytest.approx(share * highest, abs=1e-4 * highest)


def test_a_value_beyond_the_bins_lands_in_the_outermost():
    histograms = Bins(tiny("compact")).histogram(torch.tensor([-1e9, 1e9]))

    assert histograms.sum(1).tolist() == pytest.approx([1, 1])
    assert histograms[0, :2].sum() > 0.85 < histograms[1, -2:].sum()


def test_binned_critics_start_near_zero():
    experiment = tiny("compact")
    agent = Agent(experiment, ACTIONS, torch.device("cpu"))
    features, action = torch.ones(1, experiment.features), torch.ones(1, ACTIONS)

    for critic in (agent.critic, agent.target_critic):
        assert critic(features, action).abs().max() < 0.01 * experiment.action_repeat / (1 - experiment.discount)


@pytest.mark.parametrize(("size", "gradient"), [(0.0, 1000), (0.5, 2), (400.0, 1 / 400)])
def test_a_relative_error_comes_to_be_divided_by_its_usual_size(size, gradient):
    scaling, error = losses.scaling(tiny("compact")), torch.tensor(size, requires_grad=True)

    for _ in range(1500):
        scaled = scaling(error)

    assert torch.autograd.grad(scaled, error)[0].item() == pytest.approx(gradient, rel=0.01)
