"""Comparing an imported model with transformers on the same checkpoint, in float32."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoProcessor

from stepaudio.generation import AudioSteps, DecodeLoop, Request
from stepaudio.generation.precision import into_decoder
from stepaudio.hub import from_hub, loading
from stepaudio.layers.sampling import GREEDY
from stepaudio.layouts import Batch, Example, Reference
from stepaudio.model import Model, load_model
from stepaudio.prompt import Prompt
from stepaudio_csm.importing import load_csm

TEXT, REFERENCE_TEXT = "The train leaves at 9, so don't be late.", "A tone that rises."
FRAMES = 6
TOLERANCE = 1e-3


@dataclass(frozen=True)
class Parity:
    same_inputs: bool
    logit_gap: float
    """The largest difference of teacher-forced logits, as a share of the largest logit."""
    same_codes: bool

    def __bool__(self) -> bool:
        return self.same_inputs and self.same_codes and self.logit_gap < TOLERANCE


@dataclass(frozen=True)
class _Expected:
    ids: Tensor
    codes: Tensor
    logits: Tensor


@torch.no_grad()
def compare(checkpoint: str, folder: str | Path) -> dict[str, Parity]:
    """Check a plain request and one with a reference clip. One model is loaded at a time."""
    time = torch.linspace(0, 1, 30_000)
    clip = 0.3 * torch.sin(2000 * time * (1 + time))
    with loading(f"the processor of {checkpoint!r}"):
        processor = from_hub(AutoProcessor.from_pretrained, checkpoint)
    theirs = load_csm(checkpoint, torch.float32)
    config = theirs.config
    expected = [_run_theirs(theirs, processor, reference) for reference in (None, clip)]
    del theirs

    model, codec = load_model(folder)
    reference = Reference(codec.encode(clip[None])[0], REFERENCE_TEXT)
    prompts = [model.layout.speak(Prompt.literal(TEXT), references=r) for r in ([], [reference])]
    gaps = [_logit_gap(model, *pair) for pair in zip(prompts, expected, strict=True)]
    loop = DecodeLoop(AudioSteps(into_decoder(model, "float32")))
    jobs = loop.run(Request(prompt, GREEDY, 0, FRAMES, FRAMES) for prompt in prompts)
    found = {}
    for name, prompt, wanted, gap, job in zip(
        ("plain", "with a reference"), prompts, expected, gaps, jobs, strict=True
    ):
        is_frame = prompt.tokens >= model.layout.first_code
        ids = prompt.tokens.masked_fill(is_frame, config.audio_token_id)
        ids[is_frame & (prompt.codes == config.codebook_eos_token_id).all(1)] = (
            config.audio_eos_token_id
        )
        codes = job.codes[: len(wanted.codes)]
        found[name] = Parity(torch.equal(ids, wanted.ids), gap, torch.equal(codes, wanted.codes))
    return found


def _run_theirs(theirs: Any, processor: Any, clip: Tensor | None) -> _Expected:
    turns: list[dict[str, Any]] = [{"role": "0", "content": [{"type": "text", "text": TEXT}]}]
    if clip is not None:
        content = [{"type": "text", "text": REFERENCE_TEXT}, {"type": "audio"}]
        turns.insert(0, {"role": "0", "content": content})
    text = processor.apply_chat_template(turns, tokenize=False)
    inputs = processor(text, audio=None if clip is None else [clip.numpy()])
    unused = list(range(theirs.config.codec_config.codebook_size, theirs.config.vocab_size)) or None
    greedy = {"do_sample": False, "suppress_tokens": unused}
    both = greedy | {f"depth_decoder_{name}": value for name, value in greedy.items()}
    codes = theirs.generate(**inputs, **both, max_new_tokens=FRAMES)[0]

    inputs.pop("attention_mask")
    prompt = theirs._merge_input_ids_with_input_values(**inputs)["inputs_embeds"]
    x = torch.cat([prompt, theirs.backbone_model.embed_tokens(codes[None])], 1)
    labels = torch.nn.functional.pad(codes, (0, 0, prompt.shape[1], 0), value=-100)
    output = theirs(inputs_embeds=x, labels=labels[None], use_cache=False)
    first = output.logits[0, prompt.shape[1] - 1 : -1, None]
    return _Expected(
        inputs["input_ids"][0], codes, torch.cat([first, output.depth_decoder_logits], 1)
    )


def _logit_gap(model: Model, prompt: Example, expected: _Expected) -> float:
    assert model.predictor is not None
    whole = Example.join([prompt, model.layout.frames(expected.codes)])
    states = model.eval()(Batch.pack([whole]))[0, len(prompt) - 1 : -1]
    logits = torch.cat(
        [model.output_rows(states)[:, None], model.predictor(states, expected.codes)], 1
    )
    return float((logits - expected.logits).abs().max() / expected.logits.abs().max())
