"""`check_codec` rejects each planted fault, and names it."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from stepaudio.codecs import CodecStream, OverlapStream
from stepaudio.codecs.toy import ToyCodec
from stepaudio.testing.codecs import check_codec


class Altered(ToyCodec):
    """Passes the toy's codes and sound through the given functions."""

    def __init__(self, codes=lambda codes: codes, sound=lambda sound: sound):
        super().__init__()
        self.alter_codes, self.alter_sound = codes, sound

    def encode(self, waveform, lengths=None):
        return self.alter_codes(super().encode(waveform, lengths))

    def decode(self, codes):
        return self.alter_sound(super().decode(codes))


class IgnoresLengths(ToyCodec):
    def encode(self, waveform, lengths=None):
        return super().encode(waveform)


class DropsPartialFrame(ToyCodec):
    def encode(self, waveform, lengths=None):
        return super().encode(waveform, lengths)[:, : waveform.shape[1] // 640]


class Trains(ToyCodec):
    train = nn.Module.train


class Noisy(ToyCodec):
    def decode(self, codes):
        sound = super().decode(codes)
        return sound + 0.01 * torch.randn_like(sound)


class Unloaded(ToyCodec):
    def __init__(self):
        super().__init__()
        self.codebooks.zero_()


class StatelessStream(CodecStream):
    def __init__(self, codec):
        self.codec = codec

    def decode(self, codes):
        return self.codec.decode(codes[None])[0] if len(codes) else self.flush()

    def flush(self):
        return torch.zeros(0)


class Delayed(ToyCodec):
    """Causal, but each frame reaches into the next, so a stream needs state."""

    def decode(self, codes):
        return F.pad(super().decode(codes), (20, -20))


class Clicks(Delayed):
    def stream(self):
        return StatelessStream(self)


class ForgetsTooSoon(ToyCodec):
    """Its whole decode hears what came 10 s before, which its stream has forgotten."""

    def decode(self, codes):
        sound = super().decode(codes)
        return sound + F.pad(sound, (80_000, 0))[:, : sound.shape[1]]

    def stream(self):
        return OverlapStream(self.decode, self.device, 3)


class AssumesAnotherRate(ToyCodec):
    def __init__(self):
        super().__init__()
        self.sample_rate = 16_000


class SharesItsStream(Delayed):
    def stream(self):
        return vars(self).setdefault("shared", super().stream())


class KeepsUnsavedState(ToyCodec):
    def __init__(self):
        super().__init__()
        self.gains = torch.rand(640) + 1

    def decode(self, codes):
        return super().decode(codes) * self.gains.repeat(codes.shape[1])


@pytest.mark.parametrize(
    ("codec", "cause"),
    [
        (Altered(codes=lambda codes: codes.mT), r"encode\(\) returns shape"),
        (Altered(codes=torch.Tensor.int), r"encode\(\) returns dtype"),
        (Altered(codes=lambda codes: codes + 64), "outside the range"),
        (Altered(codes=torch.zeros_like), "same codes"),
        (Altered(sound=lambda sound: sound[:, None]), r"decode\(\) returns shape"),
        (Altered(sound=torch.Tensor.double), r"decode\(\) returns dtype"),
        (Altered(sound=torch.log), "NaN"),
        (Altered(sound=torch.zeros_like), "silence"),
        (Altered(sound=torch.ones_like), "same sound"),
        (Altered(sound=lambda sound: sound[:, :-8]), "length drifts: .* frames decode"),
        (Altered(sound=lambda sound: sound.roll(-20, dims=1)), "claims to be causal"),
        (Altered(), "cannot be saved"),
        (IgnoresLengths(), "Padding changes the codes"),
        (DropsPartialFrame(), "length drifts: .* samples encode"),
        (Trains(), "train mode"),
        (Noisy(), "claims to be deterministic"),
        (Unloaded(), "all zeros"),
        (Clicks(), "Streamed sound differs"),
        (SharesItsStream(), "Streamed sound differs"),
        (KeepsUnsavedState(), "sound differs once the codec is saved"),
        (ForgetsTooSoon(), "attention window"),
        (AssumesAnotherRate(), "another sample rate"),
    ],
)
def test_fault_is_named(codec, cause):
    with pytest.raises(AssertionError, match=cause):
        check_codec(codec)


def test_default_stream_carries_a_causal_decoders_state():
    check_codec(Delayed())


def test_noisy_decoder_passes_if_it_says_so():
    codec = Noisy()
    codec.deterministic = False
    check_codec(codec)
