"""Time to the first batch, memory, padding and token shares, on a large synthetic store.

One shard of random clips is written, and hard links repeat it up to --hours. The data module and
its curriculum are those of `fit`; the model, which only lays examples out here, is tiny.
"""

import argparse
import json
import resource
import shutil
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from lightning import Trainer

from stepaudio.codecs.toy import ToyCodec
from stepaudio.curriculum import Stage
from stepaudio.data.manifest import Record
from stepaudio.data.shard import Clip
from stepaudio.data.store import write_store
from stepaudio.model import Model
from stepaudio.training import CurriculumData

MIXTURE = {"text": 0.5, "speech": 0.2, "cloning": 0.15, "recognition": 0.1, "sound": 0.05}
BACKBONE = {"model_type": "gpt2", "vocab_size": 257, "n_embd": 8, "n_layer": 1, "n_head": 1}


def write_synthetic(folder: Path, hours: float) -> None:
    random, clips = np.random.default_rng(0), []
    for number in range(7000):
        frames = int(random.integers(25, 250))
        said = {
            "text": "word " * int(frames * random.uniform(0.1, 0.3)),
            "speaker": str(number % 500),
        }
        record = Record("a.wav", **({"caption": "a sound"} if number % 10 == 0 else said))
        clips.append(Clip(record, random.integers(2048, size=(frames, 16)), None))
    write_store(folder, ToyCodec(num_codebooks=16, codebook_size=2048), clips)
    info = json.loads((folder / "info.json").read_text())
    (shard,) = info["shards"]
    for number in range(1, int(np.ceil(hours * 3600 * 12.5 / shard["frames"]))):
        copy = shard | {"folder": f"shards/{number:05}"}
        shutil.copytree(
            folder / shard["folder"],
            folder / copy["folder"],
            copy_function=lambda source, target: Path(target).hardlink_to(source),
        )
        info["shards"].append(copy)
    (folder / "info.json").write_text(json.dumps(info))


def peak_megabytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def measure(folder: Path, steps: int) -> dict:
    (folder / "text.txt").write_text("\n".join("some text " * (n % 90 + 1) for n in range(5000)))
    architecture = BACKBONE | {"n_positions": 4096, "bos_token_id": None, "eos_token_id": None}
    model = Model.assemble(
        ToyCodec(num_codebooks=16, codebook_size=2048),
        {"name": "transformers", "architecture": architecture},
        predictor={"name": "depth", "layers": 1, "width": 8, "feed_forward": 8, "heads": 1},
    )
    trainer = Trainer(default_root_dir=folder, logger=False, enable_checkpointing=False)
    stage = Stage("mixed", MIXTURE, {"backbone": 1}, 1e-4, 65536, 2048, passes=1)

    before, start = peak_megabytes(), time.perf_counter()
    data = CurriculumData([stage], [str(folder / "store")], text=[str(folder / "text.txt")])
    data.trainer = trainer
    data.attach(model, data.load_codec())
    data.describe(model.profile)
    data.step(0)
    first = time.perf_counter() - start

    tokens, padding, start = Counter(), 0, time.perf_counter()
    for step in map(data.step, range(1, steps + 1)):
        padding += sum(int((batch.segments < 0).sum()) for batch in step.batches)
        for batch in step.batches:
            tokens.update(dict(enumerate(batch.tasks[0].bincount().tolist())))
    shares = {
        data.mixture.names[n]: round(count / tokens.total(), 4) for n, count in tokens.items()
    }
    return {
        "records": len(data.corpus.members),
        "first_batch_s": round(first, 1),
        "loader_mb": peak_megabytes() - before,
        "positions_per_s": round(tokens.total() / (time.perf_counter() - start)),
        "padding": padding / tokens.total(),
        "shares": shares,
        "recipe": MIXTURE,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=float, default=10_000)
    parser.add_argument("--steps", type=int, default=20)
    args = parser.parse_args()
    with TemporaryDirectory() as folder:
        # In another process, so that writing does not count towards the peak memory.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_synthetic, Path(folder) / "store", args.hours).result()
        print(json.dumps(measure(Path(folder), args.steps)))


if __name__ == "__main__":
    main()
