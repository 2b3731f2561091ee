"""Make the synthetic corpora: the demo's digits and sounds, or the starter model's sentences.

Needs `pip install piper-tts`. It is GPL-3, so it is a tool here and never a dependency.
"""

import argparse
import shutil
import tempfile
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from corpus import digits, sentences, sounds, texts
from corpus.voices import CORI, JOHN, LINDA
from tqdm import tqdm

from stepaudio.audio import Audio
from stepaudio.codecs import Codec, load_codec
from stepaudio.data.manifest import Record
from stepaudio.data.prepare import prepare
from stepaudio.files import require_vacant

CREDITS = Path(__file__).with_name("corpus")


def write_clips(clips: Iterable[tuple[Record, Audio]], folder: Path) -> Path:
    lines = []
    for record, audio in clips:
        audio.save(folder / record.audio)
        lines.append(f"{record.to_json()}\n")
    (folder / "manifest.jsonl").write_text("".join(lines), "utf-8")
    return folder / "manifest.jsonl"


def make_store(clips: Iterable[tuple[Record, Audio]], out: Path, codec: Codec, name: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        print(prepare(write_clips(clips, Path(scratch)), out, codec, device="cpu"))
    shutil.copy(CREDITS / f"{name}_credits.md", out / "CREDITS.md")


def demo(args: argparse.Namespace) -> None:
    require_vacant(args.out, "Delete it first, or choose another --out.")
    codec = load_codec("mimi")
    listener = digits.Listener(codec)
    speech = (digits.speech(voice, listener) for voice in (LINDA, JOHN, CORI))
    make_store(chain(*speech, sounds.sounds()), args.out, codec, "demo")


def reference(args: argparse.Namespace) -> None:
    require_vacant(args.out, "Choose another --out.")
    lines = args.sentences.read_text("utf-8").splitlines()
    write_clips(tqdm(sentences.readings(lines, 0), total=len(lines)), args.out)


def starter(args: argparse.Namespace) -> None:
    training, held_out = texts.choose(args.wordnet, args.wikipedia, args.questions, args.exclude)
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "held-out.txt").write_text("\n".join(held_out) + "\n", "utf-8")
    codec = load_codec("mimi")
    for number in args.parts:
        store = args.out / f"part-{number}"
        if not (store / "CREDITS.md").exists():
            make_store(tqdm(sentences.part(training, number), store.name), store, codec, "starter")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("demo", help="one store of digits and sounds")
    command.add_argument("--out", type=Path, default=Path("stepaudio/workflows/demo_store"))
    command.set_defaults(run=demo)
    command = commands.add_parser("starter", help="25 hours of sentences, in eight stores")
    command.add_argument("--out", type=Path, required=True)
    command.add_argument("--wordnet", type=Path, default=Path("/usr/share/wordnet"))
    command.add_argument("--wikipedia", type=Path, required=True, help="a paragraph a line")
    command.add_argument("--questions", type=Path, required=True, help="ARC-Easy, as JSON Lines")
    command.add_argument("--exclude", type=Path, required=True, help="test sentences, one a line")
    command.add_argument("--parts", type=int, nargs="+", default=range(sentences.PARTS))
    command.set_defaults(run=starter)
    command = commands.add_parser("reference", help="test sentences as the starter's voices read")
    command.add_argument("sentences", type=Path)
    command.add_argument("--out", type=Path, required=True)
    command.set_defaults(run=reference)
    args = parser.parse_args()
    args.run(args)
