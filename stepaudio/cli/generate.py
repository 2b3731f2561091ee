"""`stepaudio generate`: to a file, to a pipe, or a batch to a folder."""

import sys
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

from tqdm.auto import tqdm

from stepaudio.audio import Audio, check_writable
from stepaudio.data.prompts import read_prompts, read_text
from stepaudio.encoding import Encoder
from stepaudio.errors import AudioError, ConfigError
from stepaudio.files import require_vacant
from stepaudio.generation import StepAudio, read_aloud
from stepaudio.generation.requests import Options, check_options, fresh_seed
from stepaudio.prompt import Prompt

PROMPTS_AT_ONCE = 128


def generate(
    model: str,
    prompt: str | None,
    prompts: Path | None,
    text_file: Path | None,
    out: str,
    voice: list[str],
    voice_text: str | None,
    speaker: str | None,
    seed: int | None,
    precision: str,
    device: str | None,
    trust_code: bool,
    **options: Any,
) -> None:
    # Whatever can be wrong without the model is found before it loads.
    book = None if text_file is None else read_text(text_file)
    parsed = [] if prompts is None else list(read_prompts(prompts))
    parsed += [] if prompt is None else [Prompt.parse(prompt)]
    check_options(cast(Options, options))
    voices = _name_voices(voice, voice_text)
    _check_destination(out, batch=prompts is not None, streams=prompt is not None)
    if speaker is not None and book is None:
        raise ConfigError('--speaker goes with --text-file. In a prompt, write "SCRIPT: <name>".')
    if book is not None and (options["continue_from"] or voices.keys() - {None}):
        raise ConfigError("--text-file takes one --voice with no name, and no --continue-from.")
    for clip in (*voices.values(), options["continue_from"]):
        if clip is not None and not clip.is_file():
            raise AudioError(f"There is no clip or saved voice at {clip}. Check the path.")

    loaded = StepAudio.from_pretrained(
        model, device=device, precision=precision, trust_code=trust_code
    )
    taken = {name: loaded.voice(clip, voice_text) for name, clip in voices.items()}
    options["voice"] = taken.get(None, taken or None)
    if book is not None:
        read_aloud(loaded, book, out, speaker=speaker, seed=seed, **options)
        print(f"Wrote {out}")
    elif prompts is not None:
        _write_batch(loaded, parsed, Path(out), fresh_seed() if seed is None else seed, options)
    elif out == "-":
        _pipe(loaded.stream(parsed[0], seed=seed, **options), loaded.codec.sample_rate)
    else:
        _write_one(loaded.stream(parsed[0], seed=seed, **options), Path(out))


def _name_voices(given: list[str], text: str | None) -> dict[str | None, Path]:
    voices: dict[str | None, Path] = {}
    for entry in given:
        name, named, clip = entry.partition("=")
        voices |= {name: Path(clip)} if named and not Path(entry).exists() else {None: Path(entry)}
    if len(voices) < len(given) or (None in voices and len(voices) > 1):
        raise ConfigError("Several voices each need their own speaker: --voice NAME=FILE.")
    if text is not None and len(voices) != 1:
        raise ConfigError("--voice-text goes with exactly one --voice.")
    return voices


def _check_destination(out: str, batch: bool, streams: bool) -> None:
    if out == "-" and not streams:
        raise ConfigError("Only a single prompt can stream to standard output. Give --out a path.")
    if batch:
        require_vacant(Path(out), "Give --out a new folder.")
    elif out != "-":
        check_writable(out)
    elif sys.stdout.isatty():
        raise ConfigError("--out - writes WAV data. Pipe it into a player, or name a file.")


def _write_one(chunks: Iterator[Audio], path: Path) -> None:
    made = []
    with tqdm(bar_format="Generating: {n:.1f} s of audio", delay=3) as progress:
        for chunk in chunks:
            made.append(chunk)
            progress.update(chunk.seconds)
    _save(Audio.join(made), path)


def _write_batch(
    model: StepAudio, prompts: list[Prompt], folder: Path, seed: int, options: dict[str, Any]
) -> None:
    # A prompt that the model refuses must stop the batch before any file is written.
    for prompt in prompts:
        model.sound_request(prompt, **options | {"continue_from": None})
    with tqdm(desc="Generating", total=len(prompts), unit="clip") as progress:
        for start in range(0, len(prompts), PROMPTS_AT_ONCE):
            part = prompts[start : start + PROMPTS_AT_ONCE]
            requests = model.sound_requests(part, seed=seed + start, **options)
            for number, job in enumerate([*map(model.loop.submit, requests)], start + 1):
                _save(model.sound_of(job), folder / f"{number:05}.wav")
                progress.update()


def _pipe(chunks: Iterator[Audio], sample_rate: int) -> None:
    pipe = sys.stdout.buffer
    pieces: list[bytes] = []
    encoder = Encoder(SimpleNamespace(write=pieces.append), "wav", sample_rate, generated=True)
    for chunk in chunks:
        encoder.write(chunk.pcm(), sample_rate)
        pipe.write(b"".join(pieces))
        pipe.flush()
        pieces.clear()
        _warn_if_cut(chunk, "The stream")


def _save(audio: Audio, path: Path) -> None:
    audio.save(path)
    tqdm.write(f"Wrote {path} ({audio.seconds:.1f} s)")
    _warn_if_cut(audio, str(path))


def _warn_if_cut(audio: Audio, name: str) -> None:
    if audio.finish_reason == "length":
        advice = "reached the length limit before the model ended it. See --max-seconds."
        print(f"stepaudio: warning: {name} {advice}", file=sys.stderr)
