"""The lean training operations against torch's own."""

import pytest
import torch
from torch.nn import functional as F

from stepaudio.layers import lean
from stepaudio.layers.spectra import Mel, spectrogram

CASES = {
    "gate": (lean.Gate.apply, lambda x: F.silu(x[..., :6]) * x[..., 6:], [(3, 5, 12)]),
    "norm": (
        lambda x, weight: lean.Norm.apply(x, weight, 0.1),
        lambda x, weight: F.rms_norm(x, [12], weight, 0.1),
        [(3, 5, 12), (12,)],
    ),
    "attention": (
        lambda *inputs: lean.CpuAttention.apply(*inputs, 0.7),
        lambda *inputs: F.scaled_dot_product_attention(
            *inputs, is_causal=True, scale=0.7, enable_gqa=True
        ),
        [(2, 4, 9, 8), (2, 2, 9, 8), (2, 2, 9, 8)],
    ),
}
CASES["short attention"] = (
    lambda *inputs: lean.ShortAttention.apply(*inputs, 0.7),
    *CASES["attention"][1:],
)


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_outputs_and_gradients_equal_torchs(name, mixed):
    ours, theirs, shapes = CASES[name]
    torch.manual_seed(0)
    inputs = [torch.randn(shape).bfloat16().float().requires_grad_() for shape in shapes]
    expected = theirs(*inputs)
    pull = torch.randn_like(expected)
    with torch.autocast("cpu", enabled=mixed):
        found = ours(*(x.bfloat16() if mixed else x for x in inputs)).float()
        gradients = torch.autograd.grad(found, inputs, pull)
    tolerance = dict.fromkeys(("atol", "rtol"), 0.04 if mixed else 1e-5)
    torch.testing.assert_close(found, expected, **tolerance)
    torch.testing.assert_close(gradients, torch.autograd.grad(expected, inputs, pull), **tolerance)


def test_mel_gradients_equal_torchs():
    mel, waveform = Mel(8000, 64, 16, 5), torch.randn(2, 300, requires_grad=True)
    ours, theirs = mel(waveform), spectrogram(waveform, mel.window, 16).abs() @ mel.filters
    torch.testing.assert_close(ours, theirs)
    pull = torch.randn_like(ours)
    torch.testing.assert_close(*(torch.autograd.grad(x, waveform, pull) for x in (ours, theirs)))
