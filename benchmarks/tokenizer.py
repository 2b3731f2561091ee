"""Time the full-size tokenizer's decoder beside transformers' Mimi, in the same run.

Ours has random weights. Runs alternate, each figure is a median, and each side's is its best.
"""

import argparse
import json
from functools import partial

import torch
from transformers import MimiModel

from generation import race
from stepaudio.allocator import keep_freed_memory
from stepaudio.codecs.mimi.checkpoint import decoder_of
from stepaudio.codecs.paper import StepAudioCodec

DTYPES = (torch.float32, torch.bfloat16)


def size(*modules: torch.nn.Module) -> int:
    return sum(parameter.numel() for module in modules for parameter in module.parameters())


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, nargs="+", default=[2, 10, 30])
    keep_freed_memory()
    peers = {dtype: MimiModel.from_pretrained("kyutai/mimi", dtype=dtype) for dtype in DTYPES}
    ours = {dtype: StepAudioCodec({"model_type": "wav2vec2"}, 1) for dtype in DTYPES}
    for dtype, codec in ours.items():
        codec.set_decoder_dtype(dtype)
    print(
        json.dumps(
            {"parameters": {"peer": size(*decoder_of(peers[dtype])), "ours": size(codec.decoder)}}
        )
    )
    for seconds in parser.parse_args().seconds:
        codes = torch.randint(2048, (1, round(12.5 * seconds), 16))
        entrants = {f"peer {d}": partial(peer.decode, codes.mT) for d, peer in peers.items()}
        entrants |= {f"ours {d}": partial(codec.decode, codes) for d, codec in ours.items()}
        speeds = {name: round(seconds / taken) for name, taken in race(entrants, 3).items()}
        peer, own = (max(speeds[f"{side} {d}"] for d in DTYPES) for side in ("peer", "ours"))
        print(
            json.dumps({"seconds": seconds, "x_real_time": speeds, "ratio": round(own / peer, 1)})
        )


if __name__ == "__main__":
    main()
