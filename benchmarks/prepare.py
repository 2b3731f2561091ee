"""Time `prepare` beside a loop that gives transformers' bfloat16 Mimi one file at a time.

Both read, resample, level and encode the same clips. Loading a model counts on neither side.
"""

import argparse
import json
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor
from transformers import MimiModel
from transformers.audio_utils import mel_filter_bank

from stepaudio.allocator import keep_freed_memory
from stepaudio.audio import level
from stepaudio.codecs import Codec, load_codec
from stepaudio.data.prepare import prepare
from stepaudio.data.sources import Entry, open_source
from stepaudio.data.store import TokenStore

FFT_SIZE = 1024


def cpu_seconds() -> float:
    spent = os.times()
    return spent.user + spent.system + spent.children_user + spent.children_system


def timed(work: Callable[[], object]) -> dict[str, float]:
    wall, cpu = time.perf_counter(), cpu_seconds()
    work()
    return {"wall": time.perf_counter() - wall, "cpu": cpu_seconds() - cpu}


def read(entry: Entry, codec: Codec) -> Tensor:
    return level(entry.read(codec.sample_rate), codec.sample_rate)


@torch.inference_mode()
def encode_alone(model: Any, entry: Entry, codec: Codec) -> Tensor:
    waveform = read(entry, codec).to(model.device, torch.bfloat16)[None, None]
    return model.encode(waveform, num_quantizers=codec.num_codebooks).audio_codes[0].T.cpu()


def write_manifest(entries: Sequence[Entry], path: Path) -> Path:
    records = (replace(e.record, audio=str(e.path.absolute()), reference=None) for e in entries)
    path.write_text("".join(f"{record.to_json()}\n" for record in records), "utf-8")
    return path


def mel_distance(codec: Codec, entries: Sequence[Entry], codes: Sequence[Tensor]) -> float:
    """The mean absolute difference of log10 mel magnitudes, all through one float32 decoder."""
    rate = codec.sample_rate
    filters = mel_filter_bank(FFT_SIZE // 2 + 1, 80, 0, rate / 2, rate, "slaney", "slaney")
    bank, window, differences = torch.from_numpy(filters).float().T, torch.hann_window(FFT_SIZE), []
    for entry, frames in zip(entries, codes, strict=False):
        clip = read(entry, codec)
        pair = torch.stack([clip, codec.decode(frames[None])[0, : len(clip)].cpu()])
        spectra = pair.stft(FFT_SIZE, window=window, return_complex=True).abs()
        original, decoded = (bank @ spectra).clamp(min=1e-5).log10()
        differences.append((original - decoded).abs())
    return torch.cat(differences, dim=1).mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a manifest whose records all have a text")
    parser.add_argument("--limit", type=int, metavar="N", help="use the first N records")
    parser.add_argument("--scored", type=int, default=100, help="how many clips to reconstruct")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--workers", type=int, default=1, help="above 1, their start counts too")
    args = parser.parse_args()
    keep_freed_memory()
    usable = (entry for entry in open_source(args.source) if isinstance(entry, Entry))
    entries = list(islice(usable, args.limit))
    codec = load_codec("mimi")
    model: Any = MimiModel.from_pretrained("kyutai/mimi", dtype=torch.bfloat16)
    model.to(args.device)
    theirs: list[Tensor] = []
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # The first call pages the weights in, which is part of loading.
        encode_alone(model, entries[0], codec)
        first = write_manifest(entries[:1], folder / "first.jsonl")
        prepare(first, folder / "first", codec, device=args.device)
        manifest = write_manifest(entries, folder / "all.jsonl")
        ours = timed(
            lambda: prepare(
                manifest, folder / "store", codec, device=args.device, workers=args.workers
            )
        )
        loop = timed(lambda: theirs.extend(encode_alone(model, e, codec) for e in entries))
        store, scored = TokenStore(folder / "store"), entries[: args.scored]
        figures = {
            "records": len(store),
            "audio_seconds": store.frames.sum() / codec.frame_rate,
            "threads": torch.get_num_threads(),
            "prepare_seconds": ours,
            "loop_seconds": loop,
            "ratio": {clock: loop[clock] / ours[clock] for clock in ours},
            "mel_distance": {
                "prepare": mel_distance(codec, scored, list(map(store.codes, range(len(scored))))),
                "loop": mel_distance(codec, scored, theirs),
            },
        }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
