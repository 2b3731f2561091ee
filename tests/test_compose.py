import json
from itertools import groupby

import numpy as np
import pytest
import torch

from stepaudio.audio import Audio, read_audio
from stepaudio.cli import main
from stepaudio.data.compose import Options, compose
from stepaudio.data.sources import open_source
from stepaudio.errors import ConfigError, DataError, StorageError
from stepaudio.prompt import Cue, Prompt, Role, Speaker, Words

RATE = 8000
# Every word of every speaker, and every sound, is a tone of its own.
PITCHES = {
    ("ann", "do"): 300,
    ("ann", "re"): 400,
    ("ann", "mi"): 520,
    ("bob", "do"): 680,
    ("bob", "re"): 880,
    ("bob", "mi"): 1150,
    (None, "a hum"): 1600,
    (None, "a [beep]"): 2200,
}


def write_source(folder, ids=None):
    """Tones with a second of silence at each end. `ids` stand in for the speakers' names."""
    records = []
    for (speaker, label), pitch in PITCHES.items():
        tone = torch.sin(2 * torch.pi * pitch * torch.arange(1600 if speaker else 20_000) / RATE)
        padded = torch.nn.functional.pad(tone * pitch / 4000, (RATE, RATE))
        Audio(padded, RATE).save(folder / f"{pitch}.wav")
        speech = {"text": label, "speaker": (ids or {}).get(speaker, speaker)}
        fields = speech | {"voice": f"like {speaker}"} if speaker else {"caption": label}
        records.append({"audio": f"{pitch}.wav"} | fields)
    (folder / "source.jsonl").write_text("\n".join(map(json.dumps, records)))
    return folder / "source.jsonl"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_source(tmp_path_factory.mktemp("source"))


@pytest.fixture(scope="module")
def scenes(source, tmp_path_factory):
    return compose([source], tmp_path_factory.mktemp("scenes"), 80)


def records(manifest):
    return [entry.record for entry in open_source(manifest)]


def spectra(path):
    """The strength of each tone in each 50 ms."""
    spectrum = torch.stft(
        read_audio(path, RATE), 400, window=torch.hann_window(400), return_complex=True
    ).abs()
    bands = [spectrum[round(0.94 * p / 20) : round(1.06 * p / 20) + 1] for p in PITCHES.values()]
    return np.stack([band.max(0).values for band in bands], 1)


def events(prompt):
    speaker = None
    for event in prompt.script:
        match event:
            case Speaker(name):
                speaker = name
            case Words(text):
                yield from ((speaker, word) for word in text.split())
            case Cue(text):
                yield None, text


def test_the_audio_is_what_the_prompt_says(scenes):
    assert set(scenes.kinds) == {"speech", "dialogue", "cue", "ambience", "sounds"}
    tones = list(PITCHES)
    for record in records(scenes.manifest):
        prompt, strengths = (
            Prompt.parse(record.prompt),
            spectra(scenes.manifest.parent / record.audio),
        )
        if prompt.director:
            ambience = strengths[:, tones.index((None, prompt.director))]
            assert 0.03 < np.median(ambience) / strengths.max() < 0.4
            ambience[:] = 0
        loud = strengths[strengths.max(1) > 0.25 * strengths.max()]
        assert [tones[n] for n, _ in groupby(loud.argmax(1))] == list(events(prompt))


def test_silence_is_trimmed_and_frames_are_whole(scenes):
    for record in records(scenes.manifest):
        parts = list(events(Prompt.parse(record.prompt)))
        longest = 0.2 + sum(0.55 if speaker else 1.5 for speaker, _ in parts)
        samples = len(read_audio(scenes.manifest.parent / record.audio, 24_000))
        assert samples < longest * 24_000
        assert samples % 1920 == 0


def test_only_plain_speech_has_ordinary_fields(scenes):
    for record in records(scenes.manifest):
        prompt = Prompt.parse(record.prompt)
        match prompt.script:
            case (Speaker(name), Words(text)):
                expected = (text, name, f"like {name}", prompt.director)
            case _:
                expected = (None,) * 4
        assert (record.text, record.speaker, record.voice, record.caption) == expected


def test_the_seed_fixes_every_byte(source, tmp_path):
    def contents(name, seed):
        compose([source], tmp_path / name, 4, seed)
        return [path.read_bytes() for path in sorted((tmp_path / name).rglob("*.*"))]

    assert contents("a", 1) == contents("b", 1) != contents("c", 2)


def test_opaque_speakers_are_described(tmp_path):
    source = write_source(tmp_path, {"ann": "19", "bob": "p225"})
    summary = compose([source], tmp_path / "out", 12, 0, Options({"speech": 1, "dialogue": 1}))
    for record in records(summary.manifest):
        prompt = Prompt.parse(record.prompt)
        if record.text:
            assert prompt == Prompt((Words(record.text),), (Role(None, record.voice),))
        else:
            assert [role.name for role in prompt.roles] == ["SPK_1", "SPK_2"]
            assert {role.description for role in prompt.roles} == {"like ann", "like bob"}


def test_the_command_keeps_excluded_words_out_even_across_speakers(source, tmp_path, capsys):
    (tmp_path / "held.txt").write_text("Do, re!\n\n")
    options = f"--scenes 40 --weights dialogue=1 --exclude {tmp_path / 'held.txt'}"
    assert main(["compose", str(source), "--out", str(tmp_path / "out"), *options.split()]) == 0
    assert "40 dialogue" in capsys.readouterr().out
    prompts = [Prompt.parse(r.prompt) for r in records(tmp_path / "out/manifest.jsonl")]
    said = [" ".join(word for _, word in events(prompt)) for prompt in prompts]
    assert any("re do" in text for text in said)
    assert not any("do re" in text for text in said)


def test_a_failure_leaves_nothing(source, tmp_path):
    with pytest.raises(DataError, match="Exclude less"):
        compose([source], tmp_path / "out", options=Options({"cue": 1}, exclude=["do", "re", "mi"]))
    assert not list(tmp_path.iterdir())


def test_nothing_is_overwritten(source, scenes):
    with pytest.raises(StorageError, match="already exists"):
        compose([source], scenes.manifest.parent)


def test_bad_records_are_reported_and_kinds_follow_the_data(tmp_path, caplog):
    source = write_source(tmp_path)
    lines = [*source.read_text().splitlines()[:3], '{"audio": "gone.wav", "text": "fa"}']
    source.write_text("\n".join(lines))
    assert compose([source], tmp_path / "out", 5).kinds == {"speech": 5}
    assert "gone.wav" in caplog.text
    with pytest.raises(DataError, match="two speakers"):
        compose([source], tmp_path / "other", options=Options({"dialogue": 1}))


@pytest.mark.parametrize(
    "options",
    [{"weights": {"song": 1}}, {"weights": {"cue": 0}}, {"cue_seconds": (2, 1)}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(ConfigError):
        Options(**options)
