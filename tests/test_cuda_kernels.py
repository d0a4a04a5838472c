"""Triton's kernels against torch's own. `make gpu-check` runs these."""

import os

import pytest
import torch
import torch.nn.functional as F
from support import FUSED_ENCODER, INLINE_RUN, run_command, tiny

from pixelfleet.common import cuda
from pixelfleet.common.encoders import make_encoder
from pixelfleet.common.gather import BLACK, gather_by_indexing, gather_stacks

pytestmark = pytest.mark.skipif(
    not (torch.cuda.is_available() and torch.cuda.get_device_capability() >= (8, 0)), reason="needs a GPU with bfloat16"
)

ENCODERS = {
    "drq": {"image_size": 84},
    "drqv2": {"preset": "drqv2", "image_size": 21},
    "narrow, one image": {"conv_channels": 16, "stack": 1, "conv_strides": (2,)},
    "seven images and their motion": {"stack": 7, "conv_strides": (2, 1), "motion_gain": 2},
}


@pytest.mark.parametrize(("side", "size", "stack"), [(84, 84, 3), (100, 84, 3), (9, 9, 1), (21, 17, 16)])
def test_the_gather_equals_torchs(side, size, stack):
    torch.manual_seed(0)
    with torch.device("cuda:0"):
        images, stacks = torch.randint(256, (30, side, side, 3), dtype=torch.uint8), torch.randint(30, (7, stack))
        arguments = images, stacks, *torch.randint(BLACK, side, (7, 2, size)).unbind(1)

    assert cuda.runs_on(images.device)
    assert torch.equal(gather_stacks(*arguments), gather_by_indexing(*arguments))


def output_and_gradients(experiment, views, encode=lambda encoder, views: encoder(encoder.prepare(views))):
    torch.manual_seed(0)
    encoder = make_encoder(experiment, torch.bfloat16).cuda()
    output = encode(encoder, views).float()
    loss = (output * torch.rand_like(output)).sum()
    return output.detach(), *torch.autograd.grad(loss, [*encoder.parameters()])


def encode_in_float64(encoder, views):
    """Rounds where the kernels do, or a ReLU near zero would go the other way and hide a small fault."""

    def rounded(values):
        return values.double() + (values.bfloat16() - values).detach()

    hidden = rounded(views.permute(0, 3, 1, 2).float() - encoder.offset)
    for index, conv in enumerate(encoder.convs):
        weight = conv.weight if index else encoder._with_input_transform(conv.weight)
        hidden = rounded(F.conv2d(hidden, rounded(weight), conv.bias.double(), conv.stride).relu())
    return hidden.permute(0, 2, 3, 1).flatten(1)


@pytest.mark.parametrize(
    ("case", "kind"), [*((case, torch.uint8) for case in ENCODERS), ("drqv2", torch.float32)], ids=str
)
def test_fused_convolutions_equal_torchs(case, kind, monkeypatch):
    experiment = tiny(**{"conv_channels": 32} | ENCODERS[case])
    shape = (37, experiment.image_size, experiment.image_size, 3 * experiment.stack)
    views = torch.randint(256, shape, generator=torch.Generator().manual_seed(0)).to("cuda", kind)
    exact = output_and_gradients(experiment, views, encode_in_float64)

    # Torch's own convolution would now fail on a GPU's weights.
    monkeypatch.setattr(F, "conv2d", lambda pixels, *rest, real=F.conv2d: real(pixels.cpu(), *rest))
    fused = output_and_gradients(experiment, views)

    for ours, true in zip(fused, exact, strict=True):
        assert (ours - true).norm() < 0.01 * true.norm()


def test_a_batch_too_large_for_one_launch_goes_through_in_parts(monkeypatch):
    experiment = tiny(conv_channels=32)
    views = torch.randint(256, (37, 20, 20, 9), generator=torch.Generator().manual_seed(0)).to("cuda", torch.uint8)
    whole = output_and_gradients(experiment, views)

    monkeypatch.setattr("pixelfleet.common.encoders._MOST_FUSED_VALUES", 16 * 20 * 20 * 32)

    torch.testing.assert_close(output_and_gradients(experiment, views), whole, rtol=1e-3, atol=1e-3)


def test_without_a_c_compiler_a_run_says_so_and_trains(tmp_path):
    settings = INLINE_RUN | FUSED_ENCODER | {"device": "cuda", "frames": 1200, "run_dir": tmp_path / "run"}

    run = run_command(settings, env=os.environ | {"CC": "false", "TRITON_CACHE_DIR": str(tmp_path / "cache")})

    assert run.returncode == 0, run.stderr
    assert run.stderr.count("without Triton's kernels") == 1
