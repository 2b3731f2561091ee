"""transformers' CSM at the reference shape, on SmolLM2's weights, in a plain training loop.

It reads the very examples that `fit` reads. They are grouped by length, so that it pads little
and needs no mask, which is faster here than packing.
"""

import math
import random
import time
from collections.abc import Iterator
from itertools import count, islice

import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

from stepaudio.codecs import load_codec
from stepaudio.data.corpus import Corpus
from stepaudio.data.feeds import TaskFeed
from stepaudio.data.store import TokenStore
from stepaudio.data.tasks import Speech
from stepaudio.devices import has_fast_bfloat16
from stepaudio.layouts import Example, Layout, ScriptLayout
from stepaudio.tokenizer import TextTokenizer
from train_race.terms import LENGTH, LLM, UNTIMED_STEPS, WARM_UP, Outcome, Terms

IGNORED = -100
POOL_STEPS = 16


def build(codebooks: int, size: int) -> transformers.CsmForConditionalGeneration:
    llm = transformers.AutoModelForCausalLM.from_pretrained(LLM, dtype=torch.float32)
    tables = {"num_codebooks": codebooks, "vocab_size": size}
    shared = (
        *("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"),
        *("num_key_value_heads", "head_dim", "rms_norm_eps", "rope_parameters"),
    )
    depth = {
        "backbone_hidden_size": llm.config.hidden_size,
        "hidden_size": 512,
        "intermediate_size": 1536,
        "num_hidden_layers": 4,
        "num_attention_heads": 8,
        "num_key_value_heads": 8,
        "head_dim": 64,
        "max_position_embeddings": codebooks + 1,
    }
    ids = {"bos_token_id": 0, "pad_token_id": 1, "audio_token_id": 2, "audio_eos_token_id": 3}
    config = transformers.CsmConfig(
        **tables | ids | {name: getattr(llm.config, name) for name in shared},
        text_vocab_size=llm.config.vocab_size,
        codebook_size=size,
        codebook_pad_token_id=size - 1,
        depth_decoder_config=tables | depth,
    )
    peer = transformers.CsmForConditionalGeneration(config)
    del peer.codec_model
    peer.backbone_model.layers.load_state_dict(llm.model.layers.state_dict())
    peer.backbone_model.norm.load_state_dict(llm.model.norm.state_dict())
    peer.embed_text_tokens.load_state_dict(llm.model.embed_tokens.state_dict())
    return peer


def layout_for(store: str) -> Layout:
    codec, theirs = load_codec(store), transformers.AutoTokenizer.from_pretrained(LLM)
    tokenizer = TextTokenizer(theirs.backend_tokenizer, theirs.eos_token_id)
    return ScriptLayout(tokenizer, tokenizer.size, codec.num_codebooks, codec.codebook_size)


def feed(store: str, layout: Layout) -> TaskFeed:
    return TaskFeed("speech", Speech(0, 0), Corpus([TokenStore(store)]), layout, LENGTH, seed=0)


def by_length(examples: list[Example], groups: int) -> list[list[Example]]:
    total, done = sum(map(len, examples)), 0
    grouped: list[list[Example]] = [[] for _ in range(groups)]
    for example in sorted(examples, key=len):
        grouped[done * groups // total].append(example)
        done += len(example)
    return grouped


def steps_of(train: TaskFeed, terms: Terms) -> Iterator[list[list[Example]]]:
    """Each step's micro-batches."""
    start, shuffler = 0, random.Random(0)
    parts = math.ceil(terms.tokens_per_step / terms.micro_batch_tokens)
    for pool in count():
        steps = (terms.steps - UNTIMED_STEPS if terms.steps else POOL_STEPS) if pool else 0
        steps = steps or UNTIMED_STEPS
        stop = start + steps * terms.tokens_per_step
        batches = by_length(list(train.examples(start, stop)), steps * parts)
        shuffler.shuffle(batches)
        yield from (batches[step::steps] for step in range(steps))
        start = stop


def forward(peer, layout: Layout, batch: list[Example], share: float, ends: bool = True):
    """The model's output, and how many frames it was given."""
    tokens, codes, supervised = (
        pad_sequence([getattr(example, name) for example in batch], batch_first=True)
        for name in ("tokens", "codes", "supervised")
    )
    frames = tokens >= layout.first_code
    # The layout's markers borrow text rows, and its end is the all-zero frame.
    x = peer.embed_text_tokens(tokens % layout.text_size)
    x = x.index_put((frames,), peer.backbone_model.embed_tokens(codes[frames][None])[0])
    labels = codes.masked_fill(~(supervised if ends else frames)[..., None], IGNORED)
    labels[..., 1:][~(frames & (torch.rand(frames.shape) < share))] = IGNORED
    with torch.autocast("cpu", torch.bfloat16, has_fast_bfloat16(x.device)):
        return peer(inputs_embeds=x, labels=labels, use_cache=False), int(frames.sum())


@torch.no_grad()
def score(peer, layout: Layout, validation: TaskFeed) -> float:
    total = frames = 0
    for batch in by_length(list(validation.examples(0, validation.cycle.total)), 8):
        output, counted = forward(peer, layout, batch, 1.0, ends=False)
        loss = output.backbone_loss + (layout.num_codebooks - 1) * output.depth_decoder_loss
        total, frames = total + counted * float(loss), frames + counted
    return total / frames


def train(terms: Terms) -> dict:
    torch.manual_seed(0)
    layout = layout_for(terms.train)
    peer = build(layout.num_codebooks, layout.codebook_size).train()
    if terms.compile:
        for layer in (*peer.backbone_model.layers, *peer.depth_decoder.model.layers):
            layer.compile(dynamic=True)
    backbone = peer.backbone_model
    old = [
        p for m in (backbone.layers, backbone.norm, peer.embed_text_tokens) for p in m.parameters()
    ]
    new = [p for p in peer.parameters() if p not in set(old)]
    optimizer = torch.optim.AdamW([{"params": old}, {"params": new}], betas=(0.9, 0.95), fused=True)
    validation, outcome = feed(terms.validation, layout), Outcome()

    started = time.perf_counter()
    for batches in islice(steps_of(feed(terms.train, layout), terms), terms.steps or None):
        progress = outcome.seconds / terms.seconds if terms.seconds else 0
        factor = min(progress / WARM_UP + 0.02, 1) * (0.525 + 0.475 * math.cos(math.pi * progress))
        rates = (terms.backbone_rate, terms.learning_rate)
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = factor * rate
        frames = 0
        for batch in batches:
            output, counted = forward(peer, layout, batch, terms.predictor_share)
            (output.loss / len(batches)).backward()
            frames += counted
            del output
        torch.nn.utils.clip_grad_norm_(peer.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        outcome.steps.append((time.perf_counter() - started, frames))
        if (
            terms.seconds
            and outcome.seconds >= terms.seconds * (len(outcome.curve) + 1) / terms.scores
        ):
            outcome.curve.append((outcome.seconds, score(peer, layout, validation)))
            if len(outcome.curve) == terms.scores:
                break
        started = time.perf_counter()
    return outcome.summary()
