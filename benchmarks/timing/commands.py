"""Each command, as a process of its own."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from statistics import median
from tempfile import TemporaryFile

import httpx

from timing.inputs import SCALES, Inputs, Measure, Row

ONE_SECOND = "--min-seconds 1 --max-seconds 1"


def measure(words: list[str], use: Callable[[subprocess.Popen], None] | None = None) -> Measure:
    start = time.perf_counter()
    with TemporaryFile() as errors:
        output = subprocess.PIPE if use else subprocess.DEVNULL
        process = subprocess.Popen(words, stdout=output, stderr=errors, text=True)
        if use:
            use(process)
        _, status, usage = os.wait4(process.pid, 0)
        if status and not use:
            errors.seek(0)
            raise SystemExit(f"{words} failed: {errors.read().decode()[-2000:]}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def ask(requests: int) -> Callable[[subprocess.Popen], None]:
    def use(server: subprocess.Popen) -> None:
        address = server.stdout.readline().split()[-1]
        order = {"model": "stepaudio", "input": "Hello.", "voice": "default"}
        order |= {"min_seconds": 1, "max_seconds": 1}
        try:
            with httpx.Client(base_url=address, timeout=60, trust_env=False) as client:
                for _ in range(requests):
                    client.post("/v1/audio/speech", json=order).raise_for_status()
        finally:
            server.terminate()

    return use


def time_commands(inputs: Inputs) -> Iterator[Row]:
    for name in ("import stepaudio", "--help", "recipes", "plugins"):
        words = [sys.executable, "-c", name] if " " in name else ["stepaudio", name]
        runs = [measure(words) for _ in range(1 if name == "plugins" else 5)]
        yield name, "", [(median(seconds for seconds, _ in runs), runs[0][1])]

    fresh, model, text = inputs.fresh, inputs.model, inputs.text
    cases: dict[tuple[str, str], Callable[[int], str]] = {
        ("prepare", "10 clips"): lambda n: f"{inputs.manifest(10 * n)} --out store-{n}",
        ("compose", "10 clips, 20 scenes"): lambda n: (
            f"{inputs.manifest(10 * n)} --scenes {20 * n} --out {fresh()}"
        ),
        ("compare-codecs", "1 clip"): lambda n: (
            f"{inputs.manifest(n)} --codec mimi --out {fresh()}"
        ),
        ("plan", "10 clips"): lambda n: f"--config tiny --data.train store-{n}",
        ("fit", "10 clips, 2 steps"): lambda n: (
            f"--config tiny --data.train store-{n} --trainer.max_steps {2 * n} "
            f"--trainer.default_root_dir run-{n}"
        ),
        ("generate", "3 s"): lambda n: (
            f"{model()} Hello. --min-seconds {3 * n} --max-seconds {3 * n} --out {fresh('.wav')}"
        ),
        ("generate --prompts", "4 of 1 s"): lambda n: (
            f"{inputs.file(inputs.sentences(4 * n))} {model()} {ONE_SECOND} --out {fresh()}"
        ),
        ("generate --text-file", "4 sentences of 1 s"): lambda n: (
            f"{inputs.file(inputs.sentences(4 * n))} {model()} {ONE_SECOND} --out {fresh('.mp3')}"
        ),
        ("transcribe", "2 clips"): lambda n: " ".join([model(), *inputs.clips(2 * n)]),
        ("evaluate", "1 clip"): lambda n: (
            f"{model()} {inputs.manifest(n)} --max-seconds 3 --speaker-judge none --out {fresh()}"
        ),
        ("ablate", "1 run, 10 documents"): lambda n: (
            f"--recipe tiny --seeds 1 --train store-1 --replay {text} --text {text} "
            f"--limit {10 * n} --out {fresh()}"
        ),
        ("arena", "1,000 votes"): lambda n: inputs.votes(1000 * n),
    }
    for (name, size), arguments in cases.items():
        lines = (f"stepaudio {name} {arguments(scale)}" for scale in SCALES)
        yield name, size, [measure(line.split()) for line in lines]
    serve = ["stepaudio", "serve", model(), "--port", "0"]
    yield "serve", "3 requests of 1 s", [measure(serve, ask(3 * scale)) for scale in SCALES]
