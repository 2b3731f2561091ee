"""Each public call, in one process, after a first call has warmed it."""

import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from timing.inputs import SCALES, Inputs, Measure, Row

Call = Callable[[], object]


def measure(call: Call) -> Measure:
    # This resets the process's peak of resident memory.
    Path("/proc/self/clear_refs").write_text("5")
    start = time.perf_counter()
    call()
    seconds = time.perf_counter() - start
    return seconds, int(
        re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    ) / 1024


def time_calls(inputs: Inputs) -> Iterator[Row]:
    # A process that has imported torch would hand its size on to the commands that it starts.
    import torch

    from stepaudio import Audio, Prompt, StepAudio
    from stepaudio.audio import read_audio
    from stepaudio.metrics import Bleu, CharacterErrorRate, ErrorRate

    model = StepAudio.from_pretrained(folder := inputs.model())
    yield "from_pretrained", "", [measure(partial(StepAudio.from_pretrained, folder))]
    # The model has learnt nothing, so every call suits it equally.
    model.profile.skills = None
    codec, rate = model.codec, model.codec.sample_rate
    speech = torch.cat([read_audio(clip, rate) for clip in inputs.clips(100)])

    def clip(seconds: int) -> Audio:
        return Audio(speech[: seconds * rate], rate)

    def saved(seconds: int) -> str:
        clip(seconds).save(name := inputs.fresh(".mp3"))
        return name

    def lasting(seconds: int) -> dict:
        return {"min_seconds": seconds, "max_seconds": seconds, "seed": 0}

    def words(count: int, start: int = 0) -> str:
        return " ".join(inputs.words[start : start + count])

    def pairs(count: int) -> list[list[str]]:
        return [[words(20, 20 * n + shift) for n in range(count)] for shift in (0, 3)]

    cases: dict[tuple[str, str], Callable[[int], Call]] = {
        ("generate", "2 s"): lambda n: partial(model.generate, "Hello.", **lasting(2 * n)),
        ("generate([…])", "3 of 1 s"): lambda n: partial(
            model.generate, inputs.sentences(3 * n), **lasting(1)
        ),
        ("stream", "2 s"): lambda n: partial(list, model.stream("Hello.", **lasting(2 * n))),
        ("voice", "2 s"): lambda n: partial(model.voice, clip(2 * n)),
        ("transcribe", "2 s"): lambda n: partial(model.transcribe, clip(2 * n)),
        ("translate", "2 s"): lambda n: partial(model.translate, clip(2 * n)),
        ("caption", "2 s"): lambda n: partial(model.caption, clip(2 * n)),
        ("ask", "2 s"): lambda n: partial(model.ask, clip(2 * n), "Who speaks?"),
        ("reply", "1 s in and out"): lambda n: partial(model.reply, clip(n), **lasting(n)),
        ("complete", "100 words"): lambda n: partial(model.complete, words(100 * n), seed=0),
        ("Codec.encode", "2 s"): lambda n: partial(codec.encode, clip(2 * n).waveform[None]),
        ("Codec.decode", "2 s"): lambda n: partial(
            codec.decode, codec.encode(clip(2 * n).waveform[None])
        ),
        ("Audio.save", "20 s of mp3"): lambda n: partial(saved, 20 * n),
        ("read_audio", "20 s of mp3"): lambda n: partial(read_audio, saved(20 * n), 16_000),
        ("Prompt.parse", "500 turns"): lambda n: partial(
            Prompt.parse, "SCRIPT: " + "<ann> (warmly) Hello there. [a bell] " * 500 * n
        ),
        ("ErrorRate", "100 sentences"): lambda n: partial(ErrorRate(), *pairs(100 * n)),
        ("ErrorRate", "a text of 500 words"): lambda n: partial(
            ErrorRate(), [words(500 * n)], [words(500 * n, 3)]
        ),
        ("CharacterErrorRate", "100 sentences"): lambda n: partial(
            CharacterErrorRate(), *pairs(100 * n)
        ),
        ("Bleu", "100 sentences"): lambda n: partial(Bleu(), *pairs(100 * n)),
    }
    for (name, size), make in cases.items():
        make(1)()
        yield name, size, [measure(make(scale)) for scale in SCALES]
