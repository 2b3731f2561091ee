"""How likely a model finds given texts. Only text logits count, as for the original LLM."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from stepaudio.generation.prefill import Prefill
from stepaudio.layers import Cache
from stepaudio.layers.softmax import cross_entropy
from stepaudio.layouts import Batch, Example
from stepaudio.model import Model


@torch.inference_mode()
def next_token_logits(model: Model, example: Example) -> Tensor:
    """[length - 1, text_size]: for each position of an example but the first."""
    batch = Batch.pack([example[:-1]]).to(model.device)
    return model.backbone.text_logits(model(batch)[0]).float()


@torch.inference_mode()
def answer_likelihoods(model: Model, questions: Sequence[Sequence[Example]]) -> list[Tensor]:
    """The log-probability of each answer, for questions given as one example for each answer.

    A question's examples are the same up to their supervised text, and that part is read once.
    """
    starts = [int(examples[0].supervised.nonzero()[0]) for examples in questions]
    asked = Cache(len(questions), max(starts), model.device)
    openings = [examples[0][:start] for examples, start in zip(questions, starts, strict=True)]
    firsts = Prefill(model)(openings, asked, 0)

    owners = [row for row, examples in enumerate(questions) for _ in examples]
    answers = [
        example.tokens[start:]
        for examples, start in zip(questions, starts, strict=True)
        for example in examples
    ]
    tokens = pad_sequence(answers, batch_first=True).to(model.device)
    lengths = [len(answer) for answer in answers]
    states = firsts[owners, None]
    if width := tokens.shape[1] - 1:
        cache = Cache(len(answers), max(starts) + width, model.device)
        for row, owner in enumerate(owners):
            cache.copy_row(row, asked, owner, starts[owner])
        fed = tokens[:, :-1]
        later = model.step(model.backbone.embed(fed), fed, cache.advance(width))
        states = torch.cat([states, later], 1)
    real = (torch.arange(tokens.shape[1]) < torch.tensor(lengths)[:, None]).to(model.device)
    losses = cross_entropy(tokens[real], model.backbone.text_logits(states[real])).cpu()
    totals = torch.stack([-own.sum() for own in losses.split(lengths)])
    return list(totals.split([len(examples) for examples in questions]))
