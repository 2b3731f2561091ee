"""The CSM plugin at CSM-1B's shape, on random weights: peak memory of each command, then speed.

python benchmarks/csm.py RECORDINGS --out DIR      # needs 20 GB of disk and of memory
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import time
from functools import partial
from pathlib import Path

FRAMES, TEXT = 12, "The train leaves at nine, so do not be late."


def write_checkpoint(folder: Path) -> None:
    from transformers import MimiModel

    from stepaudio_csm.testing import write_random_checkpoint

    write_random_checkpoint(folder, MimiModel.from_pretrained("kyutai/mimi"))


def measure(*command: object) -> None:
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    figures = {
        "peak_gb": round(usage.ru_maxrss * 1024 / 1e9, 1),
        "seconds": round(time.perf_counter() - start),
    }
    print(json.dumps({"command": command[1]} | figures), flush=True)


def memory(recordings: Path, out: Path) -> None:
    model, store, run = out / "model", out / "store", out / "run"
    measure("stepaudio-csm", "import", out / "checkpoint", "--out", model)
    measure("stepaudio", "prepare", recordings, "--out", store, "--transcribe", "--codec", model)
    options = ["--model.init_from", model, "--model.lora_rank", 16, "--data.train", store]
    measure(
        "stepaudio",
        "fit",
        "--config",
        "finetune",
        *options,
        "--trainer.max_steps",
        3,
        "--trainer.default_root_dir",
        run,
    )
    measure(
        "stepaudio", "generate", run / "model", TEXT, "--max-seconds", 1, "--out", out / "a.wav"
    )


def speed(out: Path) -> None:
    # Imported late: a child's peak memory starts from its parent's.
    import torch
    import transformers

    from generation import forced, race
    from stepaudio import StepAudio
    from stepaudio.allocator import keep_freed_memory
    from stepaudio_csm.importing import load_csm

    keep_freed_memory()
    ours = StepAudio.from_pretrained(out / "model")
    peer = load_csm(str(out / "checkpoint"), torch.bfloat16)
    inputs = transformers.AutoProcessor.from_pretrained(out / "checkpoint")(
        f"<|begin_of_text|>[0]{TEXT}<|end_of_text|>"
    )
    sampling = {"do_sample": True, "top_k": 50, "suppress_tokens": [2048, 2049, 2050]}
    sampling |= {f"depth_decoder_{name}": value for name, value in sampling.items()}
    entrants = {
        "peer": partial(
            peer.generate, **inputs, **sampling, max_new_tokens=FRAMES, output_audio=True
        ),
        "ours": partial(ours.generate, TEXT, **forced(FRAMES)),
    }
    speeds = {name: round(FRAMES / seconds, 2) for name, seconds in race(entrants, 3).items()}
    print(json.dumps({"frames_per_s": speeds, "ratio": round(speeds["ours"] / speeds["peer"], 2)}))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("recordings", type=Path, help="a folder of speech with no transcripts")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument(
        "--checks", nargs="+", default=["memory", "speed"], choices=["memory", "speed"]
    )
    args = parser.parse_args()
    if not (args.out / "checkpoint").exists():
        writer = multiprocessing.Process(target=write_checkpoint, args=[args.out / "checkpoint"])
        writer.start()
        writer.join()
    if "memory" in args.checks:
        memory(args.recordings, args.out)
    if "speed" in args.checks:
        speed(args.out)


if __name__ == "__main__":
    main()
