"""Measures that need no decoding: perplexity, and multiple choice about text or audio."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

import torch
from tqdm.auto import tqdm

from stepaudio.errors import PromptError
from stepaudio.generation.clips import Clips
from stepaudio.layouts import Example
from stepaudio.metrics.likelihood import answer_likelihoods, next_token_logits
from stepaudio.model import Model
from stepaudio.workflows.evaluation.findings import Findings
from stepaudio.workflows.evaluation.materials import Question

LONGEST_DOCUMENT = 512
POSITIONS_AT_ONCE = 2048


def scoring(model: Model, precision: str) -> AbstractContextManager[object]:
    """float32 unless `bfloat16` is asked for: its steps are too coarse for some LLMs' logits."""
    return torch.autocast(model.device.type, torch.bfloat16, enabled=precision == "bfloat16")


def measure_perplexity(findings: Findings, model: Model, documents: Sequence[str]) -> None:
    layout, longest = model.layout, min(LONGEST_DOCUMENT, model.backbone.max_positions)
    for number, document in enumerate(tqdm(documents, "Perplexity", delay=2)):
        example = layout.document(layout.tokenizer.encode(document))[:longest]
        if len(example) > 1:
            logits = next_token_logits(model, example).cpu()
            findings.add("text/perplexity", number, logits[None], example.tokens[None, 1:])


def measure_choices(
    findings: Findings, model: Model, questions: Sequence[Question], clips: Clips | None
) -> None:
    """The questions about audio if `clips` is given, and otherwise those about text."""
    name = "choices/accuracy" if clips else "text/accuracy"
    laid_out = {}
    for number, question in enumerate(questions):
        if bool(question.audio) == bool(clips):
            with findings.unless_refused("multiple choice"):
                laid_out[number] = _examples(model, question, clips)

    def size(number: int) -> tuple[int, int]:
        # Answers of like length share a batch, so that little of it is padding.
        answers = max(int(example.supervised.sum()) for example in laid_out[number])
        return answers // 3, len(laid_out[number][0])

    batches: list[list[int]] = []
    for number in sorted(laid_out, key=size):
        if not batches or sum(len(e) for n in batches[-1] for e in laid_out[n]) > POSITIONS_AT_ONCE:
            batches.append([])
        batches[-1].append(number)
    for batch in tqdm(batches, "Multiple choice", delay=2):
        scores = answer_likelihoods(model, [laid_out[number] for number in batch])
        for number, own in zip(batch, scores, strict=True):
            findings.add(name, number, [int(own.argmax()) == questions[number].right])


def _examples(model: Model, question: Question, clips: Clips | None) -> list[Example]:
    layout = model.layout
    if clips and question.audio:
        model.profile.require("questions")
        with torch.autocast(model.device.type, enabled=False):
            codes = clips.encode(question.audio)
        examples = [layout.listen(codes, question.text, choice) for choice in question.choices]
    else:
        # The wording of lm-evaluation-harness, so that figures can be compared with others'.
        encode = layout.tokenizer.encode
        ids = [*layout.tokenizer.opening, *encode(f"Question: {question.text}\nAnswer:")]
        examples = [
            Example.join([layout.tokens(ids), layout.tokens(encode(f" {choice}"), supervised=True)])
            for choice in question.choices
        ]
    if max(map(len, examples)) > model.backbone.max_positions:
        raise PromptError("A question is longer than the model's context. Shorten it.")
    return examples
