import pytest
import torch

from pixelfleet.common import bfloat16


@pytest.mark.parametrize("offset", [0, 96, 127.5, 0.1, 100.25, -300.5])
def test_every_byte_is_centred_to_the_nearest_bfloat16(offset):
    views = torch.arange(256, dtype=torch.uint8).view(16, 16).T

    assert torch.equal(bfloat16.centred(views, offset, torch.bfloat16), (views.float() - offset).bfloat16())


def test_relu_and_its_gradient_equal_torchs_for_every_number():
    numbers = torch.arange(-(2**15), 2**15).short().view(torch.bfloat16)
    numbers = numbers[~numbers.isnan()].requires_grad_()
    upstream = torch.randn(numbers.shape, generator=torch.Generator().manual_seed(0)).bfloat16()

    ours, torchs = bfloat16.relu_(numbers.clone()), numbers.relu()

    assert torch.equal(ours, torchs)
    assert torch.equal(*(torch.autograd.grad(result, numbers, upstream)[0] for result in (ours, torchs)))
