"""Replay text from the LLM itself. Training on it pulls the model back to what it was."""

import json
from itertools import count
from pathlib import Path

import torch
from tqdm.auto import tqdm

from stepaudio.files import atomic
from stepaudio.generation import DecodeLoop, Request, TextSteps, for_decoding
from stepaudio.layers import Sampling
from stepaudio.model import Model

DOCUMENT_TOKENS = 128
BATCH = 64
UNTOUCHED = Sampling(temperature=1.0, top_k=0)


def sample_replay_text(
    model: Model, tokens: int, seed: int, path: Path, device: torch.device
) -> None:
    """Write documents of about `tokens` in all, as JSON Lines."""
    tokenizer = model.layout.tokenizer
    loop = DecodeLoop(TextSteps(for_decoding(model, "auto", device)), BATCH)
    prompt = model.layout.tokens(tokenizer.opening or [tokenizer.end])
    seeds = count(seed << 32)
    with (
        atomic(path) as draft,
        draft.open("w", encoding="utf-8") as file,
        tqdm(desc="Sampling replay text", total=tokens, unit="token") as progress,
    ):
        while tokens > 0:
            documents = min(BATCH, tokens // DOCUMENT_TOKENS + 1)
            for job in loop.run(
                Request(prompt, UNTOUCHED, next(seeds), DOCUMENT_TOKENS, min_steps=8)
                for _ in range(documents)
            ):
                text = tokenizer.decode([token for (token,) in job.outputs])
                print(json.dumps({"text": text}), file=file)
                progress.update(max(min(len(job.outputs), tokens), 0))
                tokens -= len(job.outputs)
