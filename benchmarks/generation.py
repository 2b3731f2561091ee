"""Time generation beside transformers' CSM, at the same shape and in the same run.

Both sides have random weights, a 48-token prompt, top-k 50 and forced lengths; prefill is
included. Their runs alternate, and each figure is a median. The peer's is its best setting's.

    python benchmarks/generation.py                               # two cores
    python benchmarks/generation.py --device cuda --shape 1.7b    # one GPU
"""

import argparse
import json
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise

import torch
import transformers

from stepaudio import StepAudio
from stepaudio.allocator import keep_freed_memory
from stepaudio.codecs.mimi import Mimi
from stepaudio.generation import Request
from stepaudio.layers import Sampling
from stepaudio.model import Model
from stepaudio.prompt import Prompt

CODEBOOKS, CODES, PROMPT_TOKENS, FRAMES, FRAME_SECONDS = 16, 2048, 48, 25, 0.08
# One byte is one token here, and the layout adds two markers and a space.
PROMPT = "a" * (PROMPT_TOKENS - 3)
FIELDS = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads")
SHAPES = {
    "reference": ((30, 576, 1536, 9), 3, 49152, (4, 512, 1536, 8)),
    "1.7b": ((28, 2048, 6144, 16), 8, 151936, (4, 1024, 3072, 16)),
}


def backbone_config(shape: str) -> dict:
    sizes, key_heads, _, _ = SHAPES[shape]
    heads = {"num_key_value_heads": key_heads, "head_dim": sizes[1] // sizes[3]}
    return dict(zip(FIELDS, sizes, strict=True)) | heads | {"max_position_embeddings": 8192}


def build_ours(shape: str, codec: Mimi) -> Model:
    _, _, vocabulary, depth = SHAPES[shape]
    text = {"model_type": "llama", "vocab_size": vocabulary, "tie_word_embeddings": True}
    backbone = {"name": "transformers", "architecture": backbone_config(shape) | text}
    predictor = dict(zip(("layers", "width", "feed_forward", "heads"), depth, strict=True))
    model = Model.assemble(codec, backbone, predictor={"name": "depth"} | predictor)
    with torch.no_grad():
        for parameter in model.parameters():
            if not parameter.any():
                parameter.normal_(std=0.02)
    return model


def build_peer(shape: str, dtype: torch.dtype, device: str, compiled: bool) -> Callable:
    sizes, _, vocabulary, depth = SHAPES[shape]
    tables = {"num_codebooks": CODEBOOKS, "vocab_size": CODES}
    decoder = dict(zip(FIELDS, depth, strict=True)) | {
        "backbone_hidden_size": sizes[1],
        "num_key_value_heads": depth[3],
        "head_dim": depth[1] // depth[3],
        "max_position_embeddings": CODEBOOKS + 1,
    }
    ids = {"bos_token_id": 0, "pad_token_id": 1, "audio_token_id": 2, "audio_eos_token_id": 3}
    config = transformers.CsmConfig(
        **tables | backbone_config(shape) | ids,
        text_vocab_size=vocabulary,
        codebook_pad_token_id=CODES - 1,
        depth_decoder_config=tables | decoder,
    )
    peer = transformers.CsmForConditionalGeneration(config)
    torch.nn.init.normal_(peer.depth_decoder.codebooks_head.weight, std=0.02)
    peer.to(device, dtype).eval()
    if compiled:
        # On CUDA, transformers compiles both decoders when their caches are static.
        for part in (peer, peer.depth_decoder):
            part.generation_config.cache_implementation = "static"

    @torch.inference_mode()
    def run(batch: int, waveform: bool) -> None:
        prompt = torch.randint(10, vocabulary, (batch, PROMPT_TOKENS), device=device)
        sampling = {"do_sample": True, "top_k": 50}
        codes = peer.generate(
            input_ids=prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=FRAMES,
            **sampling | {f"depth_decoder_{name}": value for name, value in sampling.items()},
        )
        assert codes.shape == (batch, FRAMES, CODEBOOKS)
        (peer.codec_model.decode(codes.mT).audio_values if waveform else codes).cpu()

    return run


def run_ours(model: StepAudio, batch: int, waveform: bool) -> None:
    if waveform:
        takes = model.generate([PROMPT] * batch, **forced(FRAMES))
        assert all(round(audio.seconds / FRAME_SECONDS) == FRAMES for audio in takes)
        return
    prompt = model.layout.speak(Prompt.parse(PROMPT))
    assert len(prompt) == PROMPT_TOKENS
    model.loop.run(Request(prompt, Sampling(), seed, FRAMES, FRAMES) for seed in range(batch))


def forced(frames: int) -> dict[str, float]:
    return dict.fromkeys(("min_seconds", "max_seconds"), frames * FRAME_SECONDS)


def race(entrants: dict[str, Callable[[], object]], runs: int) -> dict[str, float]:
    """Median seconds of each entrant, after one run to warm up."""
    times = {name: [] for name in entrants}
    for _ in range(runs + 1):
        for name, work in entrants.items():
            start = time.perf_counter()
            work()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(own[1:]) for name, own in times.items()}


def throughput(ours: dict, peers: dict, runs: int) -> float:
    """Report every job, and return the peer's seconds for a frame at batch 1."""
    for batch, waveform in ((1, False), (16, False), (1, True), (16, True)):
        entrants = {name: partial(run, batch, waveform) for name, run in peers.items()}
        entrants |= {name: partial(run_ours, m, batch, waveform) for name, m in ours.items()}
        seconds = race(entrants, runs)
        best = min(seconds[name] for name in peers)
        if (batch, waveform) == (1, False):
            peer_frame = best / FRAMES
        report(
            job="waveform" if waveform else "codes",
            batch=batch,
            frames_per_s={name: round(batch * FRAMES / s, 1) for name, s in seconds.items()},
            ratio={name: round(best / seconds[name], 2) for name in ours},
        )
    return peer_frame


def streaming(model: StepAudio, peer_frame: float) -> None:
    first = race({"ours": lambda: next(model.stream(PROMPT, **forced(FRAMES)))}, 9)["ours"]
    report(
        job="first audio", ms=round(1000 * first, 1), peer_two_frames_ms=round(2000 * peer_frame)
    )

    # The first pass sizes the cache, and on CUDA captures its graphs.
    for _ in range(2):
        start, arrivals, lengths = time.perf_counter(), [], []
        for chunk in model.stream(PROMPT, **forced(750)):
            arrivals.append(time.perf_counter() - start)
            lengths.append(chunk.seconds)
    made = list(accumulate(lengths))
    costs = [(b - a) / s for (a, b), s in zip(pairwise(arrivals), lengths[1:], strict=True)]
    report(
        job="60 s stream",
        real_time_factor=round(arrivals[-1] / made[-1], 3),
        least_lead=round(
            min(m / (t - arrivals[0]) for m, t in zip(made[1:], arrivals[1:], strict=True)), 2
        ),
        least_buffer_ms=round(
            1000 * min(m - (t - arrivals[0]) for m, t in zip(made, arrivals[1:], strict=False))
        ),
        cost_at_60_s_over_2_s=round(
            statistics.median(costs[-3:]) / statistics.median(costs[1:4]), 2
        ),
    )


def memory(model: StepAudio) -> None:
    megabytes = []
    for request in range(200):
        model.generate("a" * (1 + request * 37 % 90), **forced(1 + request % 7))
        with open("/proc/self/statm") as status:  # noqa: PTH123
            megabytes.append(int(status.read().split()[1]) * resource.getpagesize() >> 20)
    report(job="resident MB", **{f"after_{n}": megabytes[n - 1] for n in (1, 50, 100, 150, 200)})


def report(**figures: object) -> None:
    print(json.dumps(figures), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--shape", choices=SHAPES, default="reference")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--peer-dtypes", nargs="+", default=["bfloat16", "float32"])
    parser.add_argument(
        "--default-allocator", action="store_true", help="leave glibc's thresholds, for both sides"
    )
    args = parser.parse_args()
    transformers.logging.set_verbosity_error()
    if not args.default_allocator:
        keep_freed_memory()

    with tempfile.TemporaryDirectory() as folder:
        mimi = transformers.MimiModel(transformers.MimiConfig())
        for name, buffer in mimi.named_buffers():
            if name.endswith("embed_sum"):
                buffer.normal_()
        mimi.save_pretrained(folder)
        codecs = [Mimi(folder) for _ in range(2)]
        model = build_ours(args.shape, codecs[0])
        ours = {
            precision: StepAudio(model, codec, args.device, precision)
            for precision, codec in zip(("auto", "bfloat16"), codecs, strict=True)
        }
        settings = [(name, False) for name in args.peer_dtypes]
        settings += [("bfloat16", True)] * args.device.startswith("cuda")
        peers = {
            f"peer {name}{' compiled' * compiled}": build_peer(
                args.shape, getattr(torch, name), args.device, compiled
            )
            for name, compiled in settings
        }
        report(
            auto=ours["auto"].precision, threads=torch.get_num_threads(), torch=torch.__version__
        )
        streaming(ours["auto"], throughput(ours, peers, args.runs))
        memory(ours["auto"])


if __name__ == "__main__":
    main()
