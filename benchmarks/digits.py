"""Write clips for the digit check, and score the model's own recognition.

Every named speaker says every digit equally often, at the model's default sampling. The clips'
manifest is OUT/manifest.jsonl, for an outside judge.
"""

import argparse
import json
from itertools import cycle, islice, product
from pathlib import Path

from stepaudio import StepAudio

DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def speak(
    model: StepAudio, out: Path, clips: int, seed: int, voices: bool, speakers: list[str]
) -> dict[str, float]:
    cases = list(islice(cycle(product(speakers or model.profile.speakers, DIGITS)), clips))
    prompts = [f"SCRIPT: <{speaker}> {digit}" for speaker, digit in cases]
    takes = model.generate(prompts, seed=seed, max_seconds=4)
    out.mkdir(parents=True, exist_ok=True)
    with (out / "manifest.jsonl").open("w") as manifest:
        for number, ((speaker, digit), audio) in enumerate(zip(cases, takes, strict=True)):
            audio.save(out / f"{number}.wav")
            record = {"audio": f"{number}.wav", "text": digit}
            print(json.dumps(record | {"speaker": speaker} if voices else record), file=manifest)
    return {
        "ended": sum(audio.finish_reason == "end" for audio in takes) / clips,
        "distinct": len({audio.pcm() for audio in takes}) / clips,
    }


def recognise(model: StepAudio, manifest: Path) -> float:
    records = [json.loads(line) for line in manifest.read_text("utf-8").splitlines()]
    heard = model.transcribe([manifest.parent / record["audio"] for record in records])
    return sum(text == r["text"] for text, r in zip(heard, records, strict=True)) / len(records)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--clips", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--precision", default="auto")
    parser.add_argument(
        "--no-voices", action="store_true", help="leave speakers out of the manifest"
    )
    parser.add_argument("--speakers", nargs="+", help="by default all")
    parser.add_argument("--transcribe", type=Path, metavar="MANIFEST")
    args = parser.parse_args()
    model = StepAudio.from_pretrained(args.model, precision=args.precision)
    figures = speak(model, args.out, args.clips, args.seed, not args.no_voices, args.speakers)
    if args.transcribe:
        figures["transcribed"] = recognise(model, args.transcribe)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
