import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracle import augment
from support import ACTIONS, tiny, trained_looking_agent, update_inputs

from pixelfleet.common import presets, seeding
from pixelfleet.common.gather import BLACK, gather_by_indexing, gather_stacks
from pixelfleet.common.policy import Policy, serialize
from pixelfleet.common.views import Viewer
from pixelfleet.learner import trimming
from pixelfleet.learner.draws import draw
from pixelfleet.learner.update import Phase, Update


@pytest.mark.parametrize("name", ["shift", "translate", "crop", "none"])
def test_every_view_equals_the_papers_padding_and_cutting(name):
    experiment = tiny(augment=name, margin=0 if name == "none" else 3)
    images, batch, _ = update_inputs(experiment)
    offsets = list(itertools.product(range(2 * experiment.margin + 1), repeat=2))

    views = Viewer(experiment).views(images, batch.stack[:1].repeat(len(offsets), 1), torch.tensor(offsets))

    expected = np.stack([augment(experiment, images[batch.stack[0]].numpy(), *offset) for offset in offsets])
    assert views.dtype == torch.uint8
    np.testing.assert_array_equal(views.permute(0, 3, 1, 2), expected)


@given(seed=st.integers(0, 1000), stack=st.integers(1, 5), height=st.integers(1, 9), width=st.integers(1, 40))
def test_cpu_kernel_equals_the_indexing_that_cuda_runs(seed, stack, height, width):
    random = np.random.default_rng(seed)
    images = torch.from_numpy(random.integers(256, size=(6, 7, 8, 3), dtype=np.uint8))
    indices = [random.integers(6, size=(3, stack)), *(random.integers(BLACK, 7, (3, n)) for n in (height, width))]
    arguments = images, *map(torch.from_numpy, indices)

    assert torch.equal(gather_stacks(*arguments), gather_by_indexing(*arguments))


def paper_draws(preset, **settings):
    return draw(presets.expand({"preset": preset, **settings}), ACTIONS, 16, 1.0, seeding.generator(1, "test"))


def test_all_81_shifts_occur_evenly_and_views_are_independent():
    draws = paper_draws("drq")

    views = [offsets[:, :, view] for offsets in (draws.offsets, draws.next_offsets) for view in (0, 1)]
    codes = [(9 * view[..., 0] + view[..., 1]).flatten() for view in views]
    for code in codes:
        counts = code.bincount()
        assert len(counts) == 81
        assert 60 < counts.min() <= counts.max() < 145  # 101 expected, with a deviation of 10
    for one, other in itertools.combinations(codes, 2):
        assert (one == other).float().mean() < 0.02


def test_translate_moves_both_observations_alike_and_crop_does_not():
    translate, crop = paper_draws("rad"), paper_draws("rad", augment="crop")

    assert torch.equal(translate.offsets, translate.next_offsets)
    assert not torch.equal(crop.offsets, crop.next_offsets)


def test_ddpg_noise_is_clipped_in_updates():
    assert paper_draws("drqv2").noise.abs().max() == pytest.approx(0.3)
    assert paper_draws("drq").noise.abs().max() > 3


@pytest.mark.parametrize("name", ["shift", "translate", "crop"])
def test_acting_sees_the_centred_view(name):
    experiment = tiny(augment=name, margin=3)
    network, (images, batch, _) = trained_looking_agent(experiment).policy, update_inputs(experiment)
    policy, observation = Policy(experiment, ACTIONS), images[batch.stack[0]].numpy()
    policy.load(serialize(network.state_dict()))

    view = torch.tensor(augment(experiment, observation, 3, 3)).permute(1, 2, 0)[None]
    np.testing.assert_allclose(policy.act(observation), network(view)[0, :ACTIONS].tanh().detach(), atol=1e-6)


class Watched:
    """Runs one update with every offset off centre, and notes what reaches the networks."""

    def __init__(self, number, scores, **settings):
        experiment = tiny(target_views=1, critic_views=1, **settings)
        agent, (images, batch, draws) = trained_looking_agent(experiment), update_inputs(experiment)
        draws = draws._replace(offsets=draws.offsets * 0, next_offsets=draws.next_offsets * 0)
        self.passes = []
        agent.policy.encoder.register_forward_pre_hook(lambda _, inputs: self.passes.append(inputs[0]))
        # The first critic call is the ranking, if there is one. Only the minimum of the twins holds the scores.
        twins = torch.tensor([[s if i % 2 else 99.0 for i, s in enumerate(scores)], scores]).float()
        twins[1, 1::2] = 99
        phase = Phase.of(experiment, number)
        agent.critic.register_forward_hook(lambda *_: twins if phase.trims and len(self.passes) == 1 else None)
        Update(experiment, agent)(phase, images, batch, draws)

        def sort_out(pixels, stacks):
            """The samples that appear augmented, and those that appear plain."""
            seen = {view.to(torch.uint8).numpy().tobytes() for view in pixels}
            return tuple(
                {
                    i
                    for i, stack in enumerate(stacks)
                    if augment(experiment, images[stack].numpy(), o, o).tobytes() in seen
                }
                for o in (0, experiment.margin)
            )

        next_pixels, pixels, *actor_pixels = self.passes[phase.trims :]
        self.next_observations, self.observations = (
            sort_out(next_pixels, batch.next_stack),
            sort_out(pixels, batch.stack),
        )
        self.actor = sort_out(actor_pixels[0], batch.stack) if actor_pixels else None


SCORES = [5, 0, 7, 2, 3, 6, 1, 4]
ALL_AUGMENTED = (set(range(8)), set())
MIDDLE_AUGMENTED = ({0, 3, 4, 7}, {1, 2, 5, 6})


@pytest.mark.parametrize(
    ("settings", "number", "critic_meets", "actor_meets"),
    [
        ({"trim": "off"}, 1, ALL_AUGMENTED, ALL_AUGMENTED),
        ({"trim": "off"}, 2, ALL_AUGMENTED, None),
        ({"trim": "soft"}, 1, ALL_AUGMENTED, ALL_AUGMENTED),
        ({"trim": "soft"}, 2, MIDDLE_AUGMENTED, None),
        ({"trim": "soft"}, 7, ALL_AUGMENTED, ALL_AUGMENTED),
        ({"trim": "soft", "trim_phase": 1}, 1, MIDDLE_AUGMENTED, MIDDLE_AUGMENTED),
        ({"trim": "soft", "trim_phase": 1}, 2, ALL_AUGMENTED, None),
        ({"trim": "soft", "trim_period": 3}, 2, ALL_AUGMENTED, None),
        ({"trim": "soft", "trim_period": 3}, 3, MIDDLE_AUGMENTED, MIDDLE_AUGMENTED),
        ({"trim": "hard"}, 1, MIDDLE_AUGMENTED, MIDDLE_AUGMENTED),
        ({"trim": "hard"}, 2, MIDDLE_AUGMENTED, None),
        ({"trim": "hard", "trim_low": 0.5, "trim_high": 0}, 2, ({0, 2, 5, 7}, {1, 3, 4, 6}), None),
    ],
)
def test_who_is_augmented_on_which_update(settings, number, critic_meets, actor_meets):
    watched = Watched(number, SCORES, **settings)

    assert watched.observations == critic_meets
    assert watched.next_observations == critic_meets
    assert watched.actor == actor_meets


def test_tied_scores_rank_by_place_in_the_batch():
    assert Watched(2, [1] * 8, trim="soft").observations == ({2, 3, 4, 5}, {0, 1, 6, 7})
    assert Watched(2, [2, 1, 1, 2, 1, 2, 2, 1], trim="soft").observations == ({4, 7, 0, 3}, {1, 2, 5, 6})


def test_the_control_ignores_q_values_and_makes_no_ranking_pass():
    experiment = tiny(trim="hard", trim_by="random", trimmed="drop", target_views=1, critic_views=1)
    agent, passes = trained_looking_agent(experiment), []
    agent.policy.encoder.register_forward_pre_hook(lambda _, inputs: passes.append(len(inputs[0])))

    Update(experiment, agent)(Phase.of(experiment, 2), *update_inputs(experiment))

    assert passes == [4, 4]


def test_dropped_samples_cost_no_pass_beyond_the_ranking():
    watched = Watched(1, SCORES, trim="hard", trimmed="drop")

    assert [len(pixels) for pixels in watched.passes] == [8, 4, 4, 4]
    assert watched.observations == watched.next_observations == watched.actor == ({0, 3, 4, 7}, set())


@given(st.lists(st.integers(0, 5), min_size=1, max_size=100), st.integers(0, 49), st.integers(0, 50))
def test_middle_has_a_fixed_size_and_lies_between_the_tails(scores, low, high):
    middle = trimming.find_middle(torch.tensor(scores).float(), low / 100, high / 100)

    expected = sorted(scores)[low * len(scores) // 100 : len(scores) - high * len(scores) // 100]
    assert [scores[i] for i in middle.samples] == expected
    assert (middle.lowest_score, middle.highest_score) == (expected[0], expected[-1])
