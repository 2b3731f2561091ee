"""Multiple choice by `stepaudio evaluate` and by lm-evaluation-harness, on the same items.

Needs `pip install lm-eval accelerate`. ITEMS is ARC-Easy as JSON Lines: `query`, `choices`, `gold`.
"""

import argparse
import json
import time
from pathlib import Path

import datasets
import lm_eval
from lm_eval.models.huggingface import HFLM

from stepaudio.allocator import keep_freed_memory
from stepaudio.codecs.toy import ToyCodec
from stepaudio.model import Model
from stepaudio.workflows.evaluation import Materials
from stepaudio.workflows.evaluation.findings import Findings
from stepaudio.workflows.evaluation.likelihoods import measure_choices, scoring

# As the harness's own `arc_easy`, which would download its items.
TASK = {
    "task": "arc_easy_here",
    "output_type": "multiple_choice",
    "test_split": "test",
    "doc_to_text": "Question: {{text}}\nAnswer:",
    "doc_to_choice": "choices",
    "doc_to_target": "right",
    "metric_list": [{"metric": "acc", "aggregation": "mean", "higher_is_better": True}],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("items", type=Path)
    parser.add_argument("--llm", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--limit", type=int, default=3000)
    parser.add_argument("--precision", default="float32", choices=["float32", "bfloat16"])
    args = parser.parse_args()
    keep_freed_memory()
    questions = Materials.read(choices=args.items, limit=args.limit).questions

    model = Model.assemble(ToyCodec(), {"name": "transformers", "pretrained": args.llm}).eval()
    start, findings = time.perf_counter(), Findings()
    with scoring(model, args.precision):
        measure_choices(findings, model, questions, None)
    ours = findings.figures["text/accuracy"].estimate().value, time.perf_counter() - start

    rows = datasets.Dataset.from_list([vars(question) for question in questions])
    task = TASK | {"custom_dataset": lambda **_: {"test": rows}}
    peer = HFLM(args.llm, dtype=args.precision, device="cpu", batch_size=16)
    start = time.perf_counter()
    results = lm_eval.simple_evaluate(peer, tasks=[task], bootstrap_iters=0)["results"]
    theirs = results[TASK["task"]]["acc,none"], time.perf_counter() - start
    print(json.dumps({"items": len(questions), "ours, seconds": ours, "harness, seconds": theirs}))


if __name__ == "__main__":
    main()
