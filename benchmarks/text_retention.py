"""ARC-Easy accuracy of a model's backbone beside that of the original LLM, on the same items.

ITEMS is JSON Lines with `query`, `choices` and `gold`. The answer is the choice with the highest
log-probability after "QUERY\\nAnswer:", from text logits alone.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from stepaudio.allocator import keep_freed_memory
from stepaudio.backbones.transformers import TransformersBackbone
from stepaudio.devices import has_fast_bfloat16
from stepaudio.layers import Cache
from stepaudio.model import load_model

ITEMS_AT_ONCE = 16


@torch.inference_mode()
def correct(backbone, tokenizer, items: list[dict]) -> np.ndarray:
    """Whether each item is answered rightly. A question is read once for all its choices."""
    right = []
    for start in tqdm(range(0, len(items), ITEMS_AT_ONCE), mininterval=10):
        group = items[start : start + ITEMS_AT_ONCE]
        questions = [tokenizer.encode(item["query"] + "\nAnswer:") for item in group]
        asked = Cache(len(group), 0)
        backbone.step(backbone.embed(pad(questions)), asked.advance(max(map(len, questions))))

        owners = [row for row, item in enumerate(group) for _ in item["choices"]]
        answers = [tokenizer.encode(" " + choice) for item in group for choice in item["choices"]]
        cache = Cache(len(answers), asked.capacity + max(map(len, answers)))
        for row, owner in enumerate(owners):
            cache.copy_row(row, asked, owner, len(questions[owner]) - 1)
        inputs = pad([questions[o][-1:] + a[:-1] for o, a in zip(owners, answers, strict=True)])
        states = backbone.step(backbone.embed(inputs), cache.advance(inputs.shape[1]))
        lengths = [len(answer) for answer in answers]
        real = torch.arange(inputs.shape[1]) < torch.tensor(lengths)[:, None]
        losses = torch.nn.functional.cross_entropy(
            backbone.text_logits(states[real]).float(), pad(answers)[real], reduction="none"
        )
        totals = torch.stack([part.sum() for part in losses.split(lengths)])
        for item, own in zip(group, totals.split([len(i["choices"]) for i in group]), strict=True):
            right.append(int(own.argmin()) == item["gold"])
    return np.array(right, dtype=float)


def pad(rows: list[list[int]]) -> torch.Tensor:
    return torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], batch_first=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("items", type=Path)
    parser.add_argument("--original", default="HuggingFaceTB/SmolLM2-135M")
    args = parser.parse_args()
    keep_freed_memory()
    items = [json.loads(line) for line in args.items.read_text("utf-8").splitlines()]
    items.sort(key=lambda item: (max(map(len, item["choices"])) // 12, len(item["query"])))
    model, _ = load_model(args.model)
    with torch.autocast("cpu", enabled=has_fast_bfloat16(torch.device("cpu"))):
        before, after = (
            correct(backbone.eval(), model.layout.tokenizer, items)
            for backbone in (TransformersBackbone(args.original), model.backbone)
        )
    change = after - before
    margin = 1.96 * change.std(ddof=1) / len(change) ** 0.5
    figures = {"original": before.mean(), "trained": after.mean(), "change": change.mean()}
    print(json.dumps(figures | {"margin_95": margin, "items": len(items)}))


if __name__ == "__main__":
    main()
