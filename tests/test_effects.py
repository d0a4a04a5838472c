"""The augmentations that change pixels, and the encoders."""

import colorsys

import numpy as np
import pytest
import torch
from support import tiny, trained_looking_agent, update_inputs

from pixelfleet import UsageError
from pixelfleet.common import presets
from pixelfleet.common.encoders import make_encoder
from pixelfleet.learner import augmentations
from pixelfleet.learner.augmentations import EFFECTS, Effects
from pixelfleet.learner.update import Phase, Update


def inputs(samples, size=12):
    random = torch.Generator().manual_seed(0)
    image = 0.1 + 0.8 * torch.rand(samples, 1, 3, size, size, generator=random)
    return image.repeat(1, 2, 1, 1, 1), torch.rand(samples, 128, generator=random)


@pytest.mark.parametrize("name", EFFECTS)
def test_a_stack_changes_as_one_and_a_sample_by_its_own_numbers_alone(name):
    images, random = inputs(20)

    changed = EFFECTS[name](images, random)

    assert torch.equal(images, inputs(20)[0])
    assert not torch.equal(changed, images)
    torch.testing.assert_close(changed[:, 0], changed[:, 1])
    one_by_one = [EFFECTS[name](image[None], numbers[None]) for image, numbers in zip(images, random, strict=True)]
    torch.testing.assert_close(changed, torch.cat(one_by_one))


@pytest.mark.parametrize(
    ("name", "share", "outcomes"),
    [
        ("flip", 0.2, lambda image: [image[..., ::-1]]),
        ("rotate", 0.3, lambda image: [np.rot90(image, turns, (1, 2)) for turns in (1, 2, 3)]),
        ("grayscale", 0.3, lambda image: [np.tensordot([0.299, 0.587, 0.114], image, 1)]),
    ],
)
def test_some_samples_change_and_each_outcome_is_as_likely(name, share, outcomes):
    images, random = inputs(1000)

    pairs = zip(images[:, 0].numpy(), EFFECTS[name](images, random)[:, 0].numpy(), strict=True)

    shares = np.mean([[np.allclose(new, option) for option in (old, *outcomes(old))] for old, new in pairs], 0)
    assert shares.sum() == pytest.approx(1)
    assert shares[1:] == pytest.approx(share / len(shares[1:]), abs=0.04)


def test_cutouts_fill_one_box_of_10_to_29_pixels_a_side():
    images, random = inputs(200, size=84)

    black, colored = (effect(images, random)[:, 0] for effect in (augmentations.cutout, augmentations.color_cutout))

    box = black[:, 0] == 0
    sides = torch.stack([box.any(1).sum(1), box.any(2).sum(1)])
    assert (sides.min(), sides.max()) == (10, 29)
    assert torch.equal(box.sum((1, 2)), sides.prod(0))
    assert torch.equal(colored, torch.where(box[:, None], random[:, 4:7, None, None], images[:, 0]))


def test_intensity_is_a_clipped_normal_gain():
    images, random = inputs(2000, size=1)

    gains = (augmentations.intensity(images, random) / images)[:, 0, 0].flatten()

    assert [gains.min(), gains.mean(), gains.std(), gains.max()] == pytest.approx([0.8, 1, 0.096, 1.2], abs=0.006)


def test_random_convolution_is_a_3x3_filter_of_xaviers_size():
    _, random = inputs(200)
    dot = torch.zeros(200, 1, 3, 5, 5)
    dot[:, 0, 1, 2, 2] = 1

    response = augmentations.random_convolution(dot, random)

    assert response.count_nonzero() == 200 * 27
    assert response[..., 1:4, 1:4].std().item() == pytest.approx(0.192, rel=0.05)


def test_color_jitter_with_middle_numbers_only_turns_the_hue():
    color = torch.tensor([0.8, 0.4, 0.2]).view(1, 1, 3, 1, 1)

    turned = augmentations.color_jitter(color, torch.tensor([[0.5, 0.5, 0.5, 1 / 3]])).flatten().tolist()
    dimmed = augmentations.color_jitter(color, torch.tensor([[0.0, 0.5, 0.5, 0.0]]))

    hue, *rest = colorsys.rgb_to_hsv(0.8, 0.4, 0.2)
    assert colorsys.rgb_to_hsv(*turned) == pytest.approx((hue + 1 / 3, *rest), abs=1e-5)
    torch.testing.assert_close(dimmed, 0.6 * color)


def whiten(images, random):
    return torch.ones_like(images)


@pytest.mark.parametrize(("trim", "white"), [("off", 8), ("hard", 4)])
def test_a_users_augmentation_meets_every_view_of_the_untrimmed_samples(trim, white):
    experiment = tiny(augment=whiten, trim=trim, target_views=3, critic_views=2)
    agent, passes = trained_looking_agent(experiment), []
    agent.policy.encoder.register_forward_pre_hook(lambda _, inputs: passes.append(inputs[0]))

    Update(experiment, agent)(Phase.of(experiment, 2), *update_inputs(experiment))

    is_white = [(pixels == 255).flatten(1).all(1).view(-1, 8) for pixels in passes[-2:]]
    assert [len(views) for views in is_white] == [3, 2]
    assert (torch.cat(is_white) == is_white[0][0]).all()
    assert is_white[0][0].sum() == white


def test_each_view_and_each_effect_has_numbers_of_its_own():
    draws = update_inputs(tiny(augment="cutout+flip"))[2]

    numbers = torch.cat([draws.numbers, draws.next_numbers])

    assert numbers.shape == (16, 2, 256)
    assert len(numbers.view(-1, 128).unique(dim=0)) == 64


def shrink(images, random):
    return images[..., 1:]


def as_array(images, random):
    return images.numpy()


def as_bytes(images, random):
    return (255 * images).byte()


@pytest.mark.parametrize(
    ("augment", "said"),
    [
        (shrink, "must keep the shape"),
        (as_array, "float tensor.*ndarray"),
        (as_bytes, "float tensor.*uint8"),
        ("test_effects:inputs", r"fails: TypeError.*test_effects.py, line"),
        ("cutuot", "'cutout'"),
    ],
)
def test_a_faulty_augmentation_is_named(augment, said):
    with pytest.raises(UsageError, match=said):
        Effects(tiny(augment=augment)).check()


@pytest.mark.parametrize(
    ("name", "size", "outputs", "weights"),
    [
        ("drq", 84, 32 * 35 * 35, 30_368),
        ("compact", 48, 32 * 9 * 9, 21_120),
        ("nature", 84, 64 * 7 * 7, 88_224),
        ("impala", 84, 32 * 11 * 11, 98_464),
        ("dreamer", 64, 256 * 2 * 2, 693_216),
    ],
)
def test_encoders_have_their_papers_sizes(name, size, outputs, weights):
    encoder = make_encoder(presets.expand({"encoder": name, "image_size": size}), torch.float32)

    assert (encoder.outputs, sum(weight.numel() for weight in encoder.parameters())) == (outputs, weights)


@pytest.mark.parametrize("name", ["nature", "impala", "dreamer", "patches:Patches"])
def test_an_update_moves_every_weight_of_the_encoder(name):
    experiment = tiny(encoder=name, image_size=48, precision="bfloat16")
    agent = trained_looking_agent(experiment)
    before = [weight.clone() for weight in agent.policy.encoder.parameters()]

    Update(experiment, agent)(Phase.of(experiment, 1), *update_inputs(experiment))

    assert not any(map(torch.equal, before, agent.policy.encoder.parameters()))


def test_a_frozen_encoder_stays_as_it_is_while_the_critic_learns(monkeypatch):
    monkeypatch.setattr("patches.Patches", lambda channels, size: torch.nn.Conv2d(channels, 4, 5).requires_grad_(False))
    experiment = tiny(encoder="patches:Patches")
    agent = trained_looking_agent(experiment)
    encoder, critic = ([weight.clone() for weight in net.parameters()] for net in (agent.policy.encoder, agent.critic))

    Update(experiment, agent)(Phase.of(experiment, 1), *update_inputs(experiment))

    assert all(map(torch.equal, encoder, agent.policy.encoder.parameters()))
    assert not any(map(torch.equal, critic, agent.critic.parameters()))
