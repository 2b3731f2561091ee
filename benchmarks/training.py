"""Time training beside transformers' CSM, on the same backbone weights, shape and cached codes.

    python benchmarks/training.py TRAIN_STORE VALIDATION_STORE               # the three CPU checks
    python benchmarks/training.py TRAIN VALIDATION --checks utilisation      # one GPU, at 1.7B

Each side runs alone, in a new process, with the allocator settings of the `stepaudio` command.
Options that this script does not know go to `fit`, in the utilisation check.
"""

import argparse
import json
import multiprocessing
import statistics
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

from stepaudio.allocator import keep_freed_memory, limit_kernel_cache
from train_race import checks, ours, peer
from train_race.terms import UNTIMED_STEPS, Terms

# The best of each side's settings; docs/results.md lists the others.
PEER = {
    "learning_rate": 1e-3,
    "backbone_rate": 2e-4,
    "predictor_share": 1.0,
    "tokens_per_step": 512,
}
OURS = {
    "learning_rate": 2e-3,
    "backbone_rate": 2e-4,
    "predictor_share": 0.25,
    "tokens_per_step": 512,
}
OURS |= {"muon": True, "free_rows": False}


def alone(work: Callable[..., dict], *arguments: object) -> dict:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, keep_freed_memory) as pool:
        return pool.submit(work, *arguments).result()


def report(name: str, **figures: object) -> None:
    print(json.dumps({"check": name} | figures), flush=True)


def identical_work(terms: Terms, rounds: int) -> None:
    terms = replace(terms, steps=UNTIMED_STEPS + 8, micro_batch_tokens=1100)
    runs = [(alone(peer.train, terms), alone(ours.train, terms)) for _ in range(rounds)]
    assert len({side["frames"] for run in runs for side in run}) == 1
    for figure in ("frames_per_s", "peak_mb"):
        theirs, own = ([run[side][figure] for run in runs] for side in (0, 1))
        ratio = statistics.median(own) / statistics.median(theirs)
        report(f"identical work, {figure}", peer=theirs, ours=own, ratio=round(ratio, 2))


def time_to_quality(terms: Terms, minutes: float, steps: int) -> None:
    report("frequency table", **checks.frequency_table(terms.train, terms.validation))
    theirs = alone(peer.train, replace(terms, **PEER, seconds=60 * minutes, scores=5))
    report("time to quality, peer", **theirs)
    own = alone(ours.train, replace(terms, **OURS, steps=steps, scores=8))
    report("time to quality, ours", **own)
    when, best = min(theirs["curve"], key=lambda point: point[1])
    reached = next((at for at, loss in own["curve"] if loss <= best), None)
    report("time to quality", peer_best=best, peer_s=when, ours_s=reached)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("train")
    parser.add_argument("validation")
    usual = ["work", "memory", "quality"]
    parser.add_argument("--checks", nargs="+", default=usual, choices=[*usual, "utilisation"])
    parser.add_argument("--rounds", type=int, default=2, help="of the identical work")
    parser.add_argument("--minutes", type=float, default=20, help="the peer's time to quality")
    parser.add_argument("--steps", type=int, default=200, help="ours in that race")
    parser.add_argument("--shape", default="1.7b", help="for utilisation, as are the next two")
    parser.add_argument("--length", type=int, default=8192)
    parser.add_argument("--teraflops", type=float, default=989, help="a device's peak; an H100's")
    args, options = parser.parse_known_args()
    limit_kernel_cache()
    terms = Terms(args.train, args.validation)
    if "work" in args.checks:
        identical_work(terms, args.rounds)
    if "memory" in args.checks:
        report("loss memory", **alone(checks.loss_memory))
    if "quality" in args.checks:
        time_to_quality(terms, args.minutes, args.steps)
    if "utilisation" in args.checks:
        sizes = {"tokens_per_step": 4 * args.length, "micro_batch_tokens": args.length}
        terms = replace(terms, **sizes, steps=UNTIMED_STEPS + 3, predictor_share=0.25)
        figures = checks.utilisation(terms, args.shape, args.length, args.teraflops, options)
        report("utilisation", shape=args.shape, length=args.length, **figures)


if __name__ == "__main__":
    main()
