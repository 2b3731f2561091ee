"""The data of the GRPO check, and the voices and variety of an evaluation's clips.

The model says strings of three digits in the demo's voices. `clips` writes the demo's digits for
`compose`. `train` and `tune` print prompts whose strings are not held out, and `test` 600 whose
strings are.
"""

import argparse
import json
import runpy
from dataclasses import replace
from importlib.resources import files
from itertools import cycle, product
from pathlib import Path

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from scene_check.cases import DIGITS, held_out
from scene_check.scores import share
from stepaudio.audio import Audio
from stepaudio.codecs import load_codec
from stepaudio.data.store import TokenStore
from stepaudio.prompt import Prompt

DEMO_STORE = Path(str(files("stepaudio.workflows") / "demo_store"))
SPEAKERS = ["linda", "john", "cori"]


def write_clips(out: Path) -> None:
    store, codec, lines = TokenStore(DEMO_STORE), load_codec(DEMO_STORE), []
    for number in np.flatnonzero(store.has("text")):
        record = replace(store.record(number), audio=f"{number}.wav")
        waveform = codec.decode(store.codes(number)[None])[0]
        Audio(waveform, codec.sample_rate).save(out / record.audio)
        lines.append(f"{record.to_json()}\n")
    (out / "manifest.jsonl").write_text("".join(lines))


def prompts(strings: list[tuple[str, ...]], count: int, seed: int) -> list[str]:
    random = np.random.default_rng(seed)
    laps = np.concatenate([random.permutation(len(strings)) for _ in range(0, count, len(strings))])
    pairs = zip(cycle(SPEAKERS), laps[:count], strict=False)
    return [f"SCRIPT: <{speaker}> {' '.join(strings[place])}" for speaker, place in pairs]


def voices(judge_script: Path, examples: Path, manifests: list[Path]) -> None:
    judge = runpy.run_path(str(judge_script))
    known, timbre = judge["read"](examples), judge["timbre"]
    classifier = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")
    classifier.fit([timbre(r["samples"]) for r in known], [r["speaker"] for r in known])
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
    commands.add_parser("clips").add_argument("--out", type=Path, required=True)
    for name in ("train", "tune", "test"):
        commands.add_parser(name)
    options = commands.add_parser("voices")
    options.add_argument("judge", type=Path, help="the digit judge's script")
    options.add_argument("examples", type=Path, help="a manifest of the true voices")
    options.add_argument("manifests", type=Path, nargs="+")
    args = parser.parse_args()
    seen = sorted(set(product(DIGITS, repeat=3)) - set(held_out()))
    lists = {"train": (seen, 2000, 0), "tune": (seen, 120, 1), "test": (held_out(), 600, 0)}
    if args.command == "clips":
        write_clips(args.out)
    elif args.command == "voices":
        voices(args.judge, args.examples, args.manifests)
    else:
        print(*prompts(*lists[args.command]), sep="\n")


if __name__ == "__main__":
    main()
