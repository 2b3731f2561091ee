"""Checks of a sentence model that `stepaudio evaluate` does not make."""

import argparse
import json
import runpy
import time
from collections import Counter
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import jiwer
import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from stepaudio import Audio, StepAudio
from stepaudio.allocator import keep_freed_memory
from stepaudio.audio import read_audio
from stepaudio.data.samples import sample_recordings
from stepaudio.generation import read_aloud
from stepaudio.judges.whisper import Whisper
from stepaudio.metrics.words import spelt_alike

PASSAGE_WORDS = 500
CLIPS_A_CORPUS = 200


def speed(args: argparse.Namespace) -> dict:
    """Of `stream`, one sentence at a time, waveform included."""
    model = StepAudio.from_pretrained(args.model, precision=args.precision)
    ratios, firsts = [], []
    for seed, sentence in enumerate(args.sentences.read_text("utf-8").splitlines()[:31]):
        start = time.perf_counter()
        chunks = [
            (c.seconds, time.perf_counter() - start) for c in model.stream(sentence, seed=seed)
        ]
        ratios.append(sum(seconds for seconds, _ in chunks) / chunks[-1][1])
        firsts.append(chunks[0][1])
    return {"times real time": median(ratios[1:]), "first audio, s": median(firsts[1:])}


def passage(args: argparse.Namespace) -> dict:
    """Read the first sentences as one paragraph. One with under half its words heard is lost."""
    sentences, lengths = [], []
    for line in args.sentences.read_text("utf-8").splitlines():
        if sum(lengths) < PASSAGE_WORDS:
            sentences.append(line)
            lengths.append(len(spelt_alike(line).split()))
    with TemporaryDirectory() as folder:
        out = Path(folder, "passage.wav")
        read_aloud(StepAudio.from_pretrained(args.model), " ".join(sentences), out, seed=0)
        (heard,) = Whisper().transcribe([Audio(read_audio(out, 16_000), 16_000)], "en")
    found = jiwer.process_words(spelt_alike(" ".join(sentences)), spelt_alike(heard))
    hits = np.zeros(sum(lengths))
    for chunk in found.alignments[0]:
        hits[chunk.ref_start_idx : chunk.ref_end_idx] = chunk.type == "equal"
    shares = [own.mean() for own in np.split(hits, np.cumsum(lengths)[:-1])]
    lost = [sentence for sentence, share in zip(sentences, shares, strict=True) if share < 0.5]
    return {"sentences": len(sentences), "lost": lost, "error rate": found.wer, "heard": heard}


def voice(args: argparse.Namespace) -> dict:
    """Whom a classifier of the `--among` corpora's speakers hears in generated clips."""
    judge = runpy.run_path(str(args.judge))

    def timbres(source: Path) -> list[tuple[np.ndarray, str | None]]:
        return [
            (judge["timbre"](r.audio.resampled(judge["RATE"]).waveform.numpy()), r.record.speaker)
            for r in sample_recordings(source, CLIPS_A_CORPUS)
        ]

    real = [pair for source in args.among for pair in timbres(source)]
    classifier = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")
    classifier.fit(*map(list, zip(*real, strict=True)))
    heard = classifier.predict([timbre for timbre, _ in timbres(args.manifest)])
    return {"speakers": len(classifier.classes_), "heard": Counter(map(str, heard))}


def plot(args: argparse.Namespace) -> dict:
    """Word error rate against hours of speech, from reports of `stepaudio evaluate`."""
    reports = [json.loads((folder / "metrics.json").read_text("utf-8")) for folder in args.reports]
    rates = [report["systems"]["model"]["figures"]["speech/word_error_rate"] for report in reports]
    value, low, high = (np.array([100 * r[key] for r in rates]) for key in ("value", "low", "high"))
    figure = Figure((6, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.errorbar(args.hours, value, [value - low, high - value], marker="o", label="The model")
    axes.axhline(args.floor, color="grey", linestyle=":", label="Its corpus's voices, through Mimi")
    axes.set(xscale="log", xlabel="Hours of speech", ylabel="Word error rate, %", ylim=(0, None))
    axes.set_xticks(args.hours, map(str, args.hours))
    axes.minorticks_off()
    axes.legend()
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(args.out, metadata={"Date": None})
    return dict(zip(args.hours, value.round(1), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for check in (speed, passage, voice, plot):
        command = commands.add_parser(check.__name__, help=check.__doc__)
        command.set_defaults(check=check)
        if check is voice:
            command.add_argument("manifest", type=Path)
            command.add_argument("--among", type=Path, nargs="+", required=True)
            command.add_argument("--judge", type=Path, required=True, help="the digit judge")
        elif check is plot:
            command.add_argument("reports", type=Path, nargs="+")
            command.add_argument("--hours", type=float, nargs="+", required=True)
            command.add_argument("--floor", type=float, required=True, help="the recordings' rate")
            command.add_argument("--out", type=Path, required=True)
        else:
            command.add_argument("sentences", type=Path, help="one a line")
            command.add_argument("--model", default="starter")
            command.add_argument("--precision", default="auto")
    args = parser.parse_args()
    keep_freed_memory()
    print(json.dumps(args.check(args)))


if __name__ == "__main__":
    main()
