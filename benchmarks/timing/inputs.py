"""Inputs of any size, cut from the user's files into the working folder."""

import json
import random
import subprocess
from itertools import count
from pathlib import Path

SCALES = (1, 10)

Measure = tuple[float, float]
"""Seconds, and peak resident megabytes."""
Row = tuple[str, str, list[Measure]]


class Inputs:
    def __init__(self, recordings: Path, text: Path) -> None:
        self.text = text
        self.words = text.read_text("utf-8").split()
        self.records = [json.loads(line) for line in recordings.read_text("utf-8").splitlines()]
        for record in self.records:
            record["audio"] = str(recordings.parent / record["audio"])
        self._numbers = count()

    def fresh(self, suffix: str = "") -> str:
        return f"{next(self._numbers)}{suffix}"

    def file(self, lines: list[str], suffix: str = ".txt") -> str:
        Path(name := self.fresh(suffix)).write_text("\n".join(lines), "utf-8")
        return name

    def manifest(self, clips: int) -> str:
        return self.file([json.dumps(record) for record in self.records[:clips]], ".jsonl")

    def clips(self, count: int) -> list[str]:
        return [record["audio"] for record in self.records[:count]]

    def sentences(self, count: int) -> list[str]:
        return [record["text"] for record in self.records[:count]]

    def votes(self, count: int) -> str:
        dice = random.Random(0)
        pairs = (dice.sample("QRSTUVWXYZ", 2) for _ in range(count))
        rows = [f"{a},{b},{dice.choice([a, b, 'tie'])}" for a, b in pairs]
        return self.file(["model_a,model_b,winner", *rows], ".csv")

    def model(self) -> str:
        """The model that `fit` made on the larger store, or one made here."""
        if not Path("run-10").exists():
            for command in (
                f"prepare {self.manifest(10)} --out store-10",
                "fit --config tiny --data.train store-10 --trainer.default_root_dir run-10",
            ):
                subprocess.run(["stepaudio", *command.split()], check=True, capture_output=True)
        return "run-10/model"
