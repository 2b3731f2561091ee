"""Reading a long text aloud: in passages, all in one voice, and resumably."""

import hashlib
import logging
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Unpack

import torch
from tqdm.auto import tqdm

from stepaudio.audio import Audio, check_writable, read_audio, write_audio
from stepaudio.errors import PromptError, StorageError
from stepaudio.files import read_json, sole_writer, write_json
from stepaudio.generation.api import StepAudio
from stepaudio.generation.requests import Options, fresh_seed
from stepaudio.model import Profile
from stepaudio.passages import split_passages
from stepaudio.prompt import Prompt, Speaker, Words

FORMAT_VERSION = 1
USUAL_PASSAGE_BYTES = 200
PASSAGES_AT_ONCE = 16
PAUSE_SECONDS = 0.15

log = logging.getLogger(__name__)


def read_aloud(
    model: StepAudio,
    text: str,
    out: str | Path,
    *,
    speaker: str | None = None,
    seed: int | None = None,
    **options: Unpack[Options],
) -> None:
    """Write `text`, which is literal, to the audio file `out`.

    Passages wait in the folder `OUT.parts` until all are made, and the same call resumes there.
    Without a `voice` or a `speaker`, the first passage gives its voice to all the others.
    """
    out = Path(out)
    check_writable(out)
    if not text.strip():
        raise PromptError("The text is empty. Give some text to read.")
    passages = passages_of(model.profile, text)
    speaker, anchors = reader_for(model.profile, speaker)
    lead = () if speaker is None else (Speaker(speaker),)
    prompts = [Prompt((*lead, Words(passage))) for passage in passages]

    folder = out.with_name(f"{out.name}.parts")
    with sole_writer(folder / ".lock", f"Another process is writing {out}. Wait for it."):
        seed = _claim(folder, _identity(model, prompts, options), seed)
        paths = [folder / f"{number:06}.wav" for number in range(len(prompts))]
        if options.get("voice") is None and anchors:
            _make(model, prompts[:1], paths, seed, options)
            options["voice"] = model.voice(paths[0], passages[0])
        _make(model, prompts, paths, seed, options)
        write_audio(
            out, _joined(paths, model.codec.sample_rate), model.codec.sample_rate, generated=True
        )
    shutil.rmtree(folder)


def reader_for(profile: Profile, speaker: str | None) -> tuple[str | None, bool]:
    """Who reads a long text, and whether its first passage must lend the rest its voice."""
    if not profile.can("cloning"):
        return speaker or next(iter(profile.speakers), None), False
    # A number, as CSM has, tells speakers apart but is no voice.
    return speaker, speaker is None or speaker.isdigit()


def passages_of(profile: Profile, text: str) -> list[str]:
    """Cut `text` to the lengths that a model learnt to say."""
    size = (profile.passage_bytes or USUAL_PASSAGE_BYTES) * len(text) // len(text.encode())
    return split_passages(text, max(size, *map(len, _short_words(text)), 1))


def _short_words(text: str) -> Iterator[str]:
    """A model taught on single words must still get whole ones."""
    return (word for word in set(text.split()) if len(word) <= 24)


def _identity(model: StepAudio, prompts: list[Prompt], options: Options) -> str:
    settings: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if "voice" in settings:
        voice = options["voice"] = model.voice(settings["voice"])
        settings["voice"] = (voice.codes.tolist(), voice.text)
    return hashlib.sha256(
        repr((model.weights_sample, prompts, sorted(settings.items()))).encode()
    ).hexdigest()


def _claim(folder: Path, identity: str, seed: int | None) -> int:
    """Return the seed of the reading in `folder`, which must be this one or a new one."""
    path = folder / "reading.json"
    if not (path.exists() and any(folder.glob("*.wav"))):
        if any(entry.name not in (".lock", path.name) for entry in folder.iterdir()):
            raise StorageError(f"{folder} is in the way. Move it, or write to another file.")
        first_seed = fresh_seed() if seed is None else seed
        write_json(path, {"identity": identity, "seed": first_seed}, FORMAT_VERSION)
    reading = read_json(path, "reading", FORMAT_VERSION)
    if reading["identity"] != identity or seed not in (None, reading["seed"]):
        raise StorageError(
            f"{folder} holds parts of another text, model, voice or setting. Repeat the first "
            "command to finish it, or delete that folder."
        )
    return int(reading["seed"])


def _make(
    model: StepAudio, prompts: list[Prompt], paths: list[Path], seed: int, options: Options
) -> None:
    missing = [number for number in range(len(prompts)) if not paths[number].exists()]
    done = len(prompts) - len(missing)
    with tqdm(
        desc="Reading", total=len(prompts), initial=done, unit="passage", delay=3
    ) as progress:
        for start in range(0, len(missing), PASSAGES_AT_ONCE):
            numbers = missing[start : start + PASSAGES_AT_ONCE]
            seeds = [seed + number for number in numbers]
            takes = model.generate([prompts[n] for n in numbers], seed=seeds, **options)
            for number, audio in zip(numbers, takes, strict=True):
                if audio.finish_reason == "length":
                    log.warning(
                        "Passage %d reached the length limit: %s", number + 1, prompts[number]
                    )
                audio.save(paths[number])
            progress.update(len(numbers))


def _joined(paths: list[Path], sample_rate: int) -> Iterator[Audio]:
    pause = Audio(torch.zeros(round(PAUSE_SECONDS * sample_rate)), sample_rate)
    for path in paths:
        if path != paths[0]:
            yield pause
        yield Audio(read_audio(path, sample_rate), sample_rate)
