"""Prompts for GRPO on the `scenes` model, and the voices and variety of an evaluation's clips.

`train` prints prompts whose strings are not held out, and `test` 600 whose strings are.
"""

import argparse
import json
import runpy
from itertools import cycle, product
from pathlib import Path

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from scene_check.cases import DIGITS, held_out
from scene_check.scores import share
from stepaudio.prompt import Prompt

SPEAKERS = ["george", "jackson", "lucas", "nicolas", "theo", "yweweler"]


def prompts(strings: list[tuple[str, ...]], speakers: list[str], count: int) -> list[str]:
    random = np.random.default_rng(0)
    laps = np.concatenate([random.permutation(len(strings)) for _ in range(0, count, len(strings))])
    pairs = zip(cycle(speakers), laps[:count], strict=False)
    return [f"SCRIPT: <{speaker}> {' '.join(strings[place])}" for speaker, place in pairs]


def voices(judge_script: Path, manifests: list[Path]) -> None:
    judge = runpy.run_path(str(judge_script))
    real, timbre = judge["read"](judge["REAL_CLIPS"]), judge["timbre"]
    classifier = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")
    classifier.fit([timbre(r["samples"]) for r in real], [r["speaker"] for r in real])
    for manifest in manifests:
        records = judge["read"](manifest)
        asked = [Prompt.parse(record["prompt"]).script[0].name for record in records]
        right = classifier.predict([timbre(record["samples"]) for record in records]) == asked
        distinct = len({record["samples"].tobytes() for record in records})
        seconds = np.mean([len(record["samples"]) for record in records]) / judge["RATE"]
        print(
            manifest, json.dumps({"voice": share(right), "distinct": distinct, "seconds": seconds})
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("test")
    options = commands.add_parser("train")
    options.add_argument("--more", nargs="*", default=[], help="speakers to ask for more often")
    options = commands.add_parser("voices")
    options.add_argument("judge", type=Path, help="the digit judge's script")
    options.add_argument("manifests", type=Path, nargs="+")
    args = parser.parse_args()
    if args.command == "voices":
        voices(args.judge, args.manifests)
    elif args.command == "test":
        print(*prompts(held_out(), SPEAKERS, 600), sep="\n")
    else:
        seen = sorted(set(product(DIGITS, repeat=3)) - set(held_out()))
        print(*prompts(seen, SPEAKERS + args.more, 2000), sep="\n")


if __name__ == "__main__":
    main()
