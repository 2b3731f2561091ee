import torch

from stepaudio.codecs import load_codec
from stepaudio.testing import check_codec


def test_it_conforms():
    check_codec(load_codec("example"))


def test_a_tone_survives():
    codec = load_codec("example")
    tone = 0.1 * torch.sin(2 * torch.pi * 500 * torch.arange(3200) / codec.sample_rate)[None]
    torch.testing.assert_close(codec.decode(codec.encode(tone)), tone, atol=1e-3, rtol=0)
