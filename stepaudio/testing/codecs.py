"""The conformance check for codecs."""

import math
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor

from stepaudio.codecs import Codec, load_codec
from stepaudio.errors import StepAudioError
from stepaudio.testing.asserts import require

FRAMES = 12
TOLERANCE = 1e-3
"""How far two routes to one sound may differ, as a share of its peak."""


@torch.no_grad()
def check_codec(codec: Codec, long_seconds: float = 60) -> None:
    """Raise an `AssertionError` that names the cause if `codec` breaks the contract.

    Check it in float32: lower precisions round differently from chunk to chunk. One clip
    lasts `long_seconds`, to pass any attention window.
    """
    _check_geometry(codec)
    _check_eval_mode(codec)
    clips = _clips(codec)
    codes = _encode(codec, clips)
    _check_codebooks(codec)
    _check_signal(codec, codes)
    _check_lengths(codec, clips)
    _check_padding(codec, clips)
    _check_determinism(codec, codes)
    _check_causality(codec, codes)
    _check_streams(codec, codes)
    _check_long_clip(codec, codes, long_seconds)
    _check_round_trip(codec, clips, codes)


def _check_geometry(codec: Codec) -> None:
    for name in ("sample_rate", "frame_rate", "num_codebooks", "codebook_size"):
        require(getattr(codec, name, 0) > 0, f"The codec must set `{name}` to a positive number.")


def _check_eval_mode(codec: Codec) -> None:
    codec.train()
    for name, module in codec.named_modules(prefix="codec"):
        require(not module.training, f"`{name}` is in train mode. A codec stays in eval mode.")


def _check_codebooks(codec: Codec) -> None:
    if (vectors := codec.codebook_vectors()) is None:
        return
    require(
        vectors.shape[:-1] == (codec.num_codebooks, codec.codebook_size),
        f"codebook_vectors() has shape {list(vectors.shape)}, "
        f"not [{codec.num_codebooks}, {codec.codebook_size}, dim].",
    )
    for index, codebook in enumerate(vectors):
        require(codebook.any(), f"Codebook {index} is all zeros. Were its weights loaded?")


def _check_signal(codec: Codec, codes: Tensor) -> None:
    require(
        not torch.equal(codes[0], codes[1]),
        "Different sounds get the same codes. Were the weights loaded?",
    )
    sound = _decode(codec, codes)
    require(sound.any(), "decode() returns silence. Were the weights loaded?")
    require(
        not _same_sound(sound[0], sound[1]),
        "Different codes decode to the same sound. Were the weights loaded?",
    )


def _check_lengths(codec: Codec, clips: Tensor) -> None:
    for frames in (1, 5):
        border = _samples(codec, frames)
        for length in (border - 1, border, border + 1):
            _decode(codec, _encode(codec, clips[:1, :length]))


def _check_padding(codec: Codec, clips: Tensor) -> None:
    border = _samples(codec, 5)
    for lengths in ([border + 1, border - 1], [_samples(codec, 2.3), _samples(codec, 7.6)]):
        ends = torch.tensor(lengths, device=clips.device)
        zero_padded = clips * (torch.arange(clips.shape[1], device=clips.device) < ends[:, None])
        batches = [_encode(codec, batch, ends) for batch in (zero_padded, clips)]
        for row, length in enumerate(lengths):
            alone = _encode(codec, clips[row : row + 1, :length])[0]
            require(
                all(torch.equal(batch[row, : len(alone)], alone) for batch in batches),
                f"Padding changes the codes: a clip of {length} samples gets other codes in a "
                "batch than alone. encode() must ignore whatever lies beyond `lengths`.",
            )


def _check_determinism(codec: Codec, codes: Tensor) -> None:
    require(
        not codec.deterministic or _same_sound(_decode(codec, codes), _decode(codec, codes)),
        "The codec claims to be deterministic, but the same codes decode to different sounds.",
    )


def _check_causality(codec: Codec, codes: Tensor) -> None:
    if not codec.causal:
        return
    whole = _decode_seeded(codec, codes[:1])
    if not _same_sound(whole, _decode_seeded(codec, codes[:1])):
        return  # Noise that no seed controls would hide any leak.
    for frames in (1, FRAMES // 2):
        spliced = torch.cat([codes[:1, :frames], codes[1:, frames:]], dim=1)
        border = _samples(codec, frames)
        require(
            _same_sound(_decode_seeded(codec, spliced)[:, :border], whole[:, :border]),
            "The codec claims to be causal, but later frames change earlier samples.",
        )


def _check_streams(codec: Codec, codes: Tensor) -> None:
    wholes = _decode(codec, codes)
    for sizes in ([1] * FRAMES, [2, 0, 1, FRAMES - 3], [FRAMES]):
        # Two streams take turns, which exposes state that is kept on the module.
        streams = [codec.stream() for _ in codes]
        turns = [
            [stream.decode(rows) for stream, rows in zip(streams, chunk, strict=True)]
            for chunk in codes.split(sizes, dim=1)
        ]
        turns.append([stream.flush() for stream in streams])
        for pieces, whole in zip(zip(*turns, strict=True), wholes, strict=True):
            require(
                all(piece.ndim == 1 and piece.dtype == torch.float32 for piece in pieces),
                "A stream must return float32 of shape [samples].",
            )
            joined = torch.cat(pieces)
            require(
                _same_sound(joined, whole) if codec.deterministic else len(joined) == len(whole),
                f"Streamed sound differs from the whole decode, with two streams open and chunks "
                f"of {sizes} frames.",
            )


def _check_long_clip(codec: Codec, codes: Tensor, seconds: float) -> None:
    frames, seeded = codes.flatten(0, 1), torch.Generator().manual_seed(0)
    long = frames[
        torch.randint(len(frames), (math.ceil(seconds * codec.frame_rate),), generator=seeded)
    ]
    whole, stream = _decode(codec, long[None])[0], codec.stream()
    joined = torch.cat([*map(stream.decode, long.chunk(7)), stream.flush()])
    require(
        _same_sound(joined, whole) if codec.deterministic else len(joined) == len(whole),
        f"Over {seconds:g} s, streamed sound differs from the whole decode, though short clips "
        "agree. Does one of them ignore an attention window, or forget too soon?",
    )


def _check_round_trip(codec: Codec, clips: Tensor, codes: Tensor) -> None:
    with TemporaryDirectory() as folder:
        try:
            codec.save(Path(folder))
            loaded = load_codec(Path(folder), trust_code=True).to(codec.device)
        except (StepAudioError, TypeError) as error:
            raise AssertionError(f"The codec cannot be saved and loaded: {error}") from error
        same_codes = torch.equal(_encode(loaded, clips), codes)
        same_sound = _same_sound(_decode(loaded, codes), _decode(codec, codes))
    require(
        same_codes and (same_sound or not codec.deterministic),
        f"The {'sound differs' if same_codes else 'codes differ'} once the codec is saved and "
        "loaded. Keep all of its state in parameters, buffers and constructor options.",
    )


def _encode(codec: Codec, clips: Tensor, lengths: Tensor | None = None) -> Tensor:
    codes = codec.encode(clips, lengths)
    batch, samples = clips.shape
    require(
        codes.ndim == 3 and codes.shape[::2] == (batch, codec.num_codebooks),
        f"encode() returns shape {list(codes.shape)}, "
        f"not [{batch}, frames, {codec.num_codebooks}].",
    )
    require(codes.dtype == torch.long, f"encode() returns dtype {codes.dtype}, not torch.long.")
    require(
        codes.shape[1] == codec.frames_for(samples),
        f"The length drifts: {samples} samples encode to {codes.shape[1]} frames, "
        f"not {codec.frames_for(samples)}. Is a partial frame lost, or another sample rate used?",
    )
    require(
        ((codes >= 0) & (codes < codec.codebook_size)).all(),
        f"encode() returns codes outside the range 0 to {codec.codebook_size - 1}.",
    )
    return codes


def _decode(codec: Codec, codes: Tensor) -> Tensor:
    sound = codec.decode(codes)
    batch, frames, _ = codes.shape
    require(
        sound.shape[:-1] == (batch,),
        f"decode() returns shape {list(sound.shape)}, not [{batch}, samples].",
    )
    require(sound.dtype == torch.float32, f"decode() returns dtype {sound.dtype}, not float32.")
    require(
        sound.shape[1] == _samples(codec, frames),
        f"The length drifts: {frames} frames decode to {sound.shape[1]} samples, "
        f"not {_samples(codec, frames)}. Does the decoder pad, or use another sample rate?",
    )
    require(sound.isfinite().all(), "decode() returns samples that are NaN or infinite.")
    return sound


def _decode_seeded(codec: Codec, codes: Tensor) -> Tensor:
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return _decode(codec, codes)


def _clips(codec: Codec) -> Tensor:
    """Two unlike sounds, [2, samples]: a rising tone and swelling noise."""
    time = torch.linspace(0, 1, _samples(codec, FRAMES))
    tone = 0.4 * torch.sin(math.pi * len(time) * (0.02 * time + 0.1 * time**2))
    noise = 0.2 * time * torch.randn(len(time), generator=torch.Generator().manual_seed(0))
    return torch.stack([tone, noise]).to(codec.device)


def _samples(codec: Codec, frames: float) -> int:
    return round(frames * codec.sample_rate / codec.frame_rate)


def _same_sound(sound: Tensor, reference: Tensor) -> bool:
    limit = TOLERANCE * float(reference.abs().max())
    return sound.shape == reference.shape and torch.allclose(sound, reference, rtol=0, atol=limit)
