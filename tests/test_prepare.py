import errno
import json
import signal
import subprocess
import sys

import av
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stepaudio.audio import Audio, level, read_audio
from stepaudio.cli import main
from stepaudio.codecs.toy import ToyCodec
from stepaudio.data.preparation.pauses import cut_at_pauses
from stepaudio.data.prepare import prepare
from stepaudio.data.store import TokenStore
from stepaudio.errors import CodecMismatchError, DataError, StorageError

RATE = 8000
GOOD = {"audio": "good.wav"}
# A known codec, so only loading it fails.
UNLOADABLE = "mimi:/no/such/weights"


def write_clip(path, seconds, gain=0.1):
    noise = torch.randn(round(seconds * RATE), generator=torch.Generator().manual_seed(0))
    Audio(gain * noise * torch.linspace(0.2, 1, len(noise)), RATE).save(path)


def encode_alone(path, **part):
    return ToyCodec().encode(level(read_audio(path, RATE, **part), RATE)[None])[0]


@pytest.fixture
def manifest(tmp_path):
    write_clip(tmp_path / "good.wav", 1)

    def manifest(*rows):
        path = tmp_path / "manifest.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    return manifest


@pytest.fixture
def out(tmp_path):
    return tmp_path / "stores" / "store"


def codec_that(action):
    """A toy codec that runs `action` in the middle of `prepare`."""
    codec = ToyCodec()
    encode = codec.encode

    def interrupted(*arguments):
        action()
        return encode(*arguments)

    codec.encode = interrupted
    return codec


def test_batched_codes_are_those_of_each_clip_alone_in_manifest_order(tmp_path, manifest, out):
    lengths = [0.31, 7.77, 0.01, 210.3, 3.333, 0.08, 9.1]
    for i, seconds in enumerate(lengths):
        write_clip(tmp_path / f"{i}.wav", seconds, gain=0.2 / (1 + i))
    rows = [{"audio": f"{i}.wav", "text": str(i)} for i in range(len(lengths))]
    rows[1] |= {"reference": "good.wav"}

    summary = prepare(manifest(*rows), out, "toy", device="cpu")

    store = TokenStore(out)
    for i in range(len(lengths)):
        assert store.record(i).text == str(i)
        assert torch.equal(store.codes(i), encode_alone(tmp_path / f"{i}.wav"))
    assert torch.equal(store.reference_codes(1), encode_alone(tmp_path / "good.wav"))
    assert (summary.records, summary.frames, summary.skipped) == (7, store.frames.sum(), 0)
    assert summary.seconds == pytest.approx(sum(lengths), abs=0.5)
    assert str(summary).startswith("7 records, 2,889 frames, 0:03:51 of audio; 0 skipped\n")
    assert list(out.parent.iterdir()) == [out]


def test_start_and_duration_select_a_part(tmp_path, manifest, out):
    part = {"start": 0.5, "duration": 0.25}
    prepare(manifest(GOOD | part), out, "toy", device="cpu")
    assert torch.equal(TokenStore(out).codes(0), encode_alone(tmp_path / "good.wav", **part))


def test_bad_records_are_listed_with_line_and_reason(tmp_path, manifest, out, caplog, monkeypatch):
    monkeypatch.setattr("stepaudio.data.preparation.encoder.MAX_CLIP_SECONDS", 2)
    write_clip(tmp_path / "silent.wav", 1, gain=0)
    write_clip(tmp_path / "long.wav", 5)
    bad = {
        "no audio file at gone.wav": {"audio": "gone.wav"},
        "silent.wav: The audio is silent": GOOD | {"reference": "silent.wav"},
        "longer than 2 s": {"audio": "long.wav", "text": "hi"},
        "never closed": GOOD | {"prompt": "SCRIPT: <ann"},
        "duration above 0": GOOD | {"duration": 0},
    }
    prepare(manifest(*bad.values(), *[GOOD | {"txet": "hi"}] * 5), out, "toy")

    listed = [json.loads(line) for line in (out / "skipped.jsonl").read_text().splitlines()]
    for line, (entry, reason) in enumerate(zip(listed, bad, strict=True), start=1):
        assert entry["line"] == line
        assert reason in entry["reason"]
        assert reason in caplog.text
    assert "ignoring the keys txet" in caplog.text
    info = json.loads((out / "info.json").read_text())
    assert (info["records"], info["frames"], info["skipped"]) == (5, 65, 5)


def test_a_store_holds_no_absolute_paths(tmp_path, manifest, out):
    good = str(tmp_path / "good.wav")
    prepare(manifest({"audio": good, "reference": good}, {"audio": f"{good}x"}), out, "toy")
    for file in filter(lambda path: path.is_file(), out.rglob("*")):
        assert str(tmp_path).encode() not in file.read_bytes()


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([], "has no records"),
        ([GOOD, {"clip": "a"}, {"clip": "b"}], "Most records.*line 2: There is no `audio`"),
        ([GOOD, {"audio": "a"}, {"audio": "b"}], "Most records.*line 2: There is no audio file"),
    ],
)
def test_a_bad_source_fails_before_the_codec_loads(manifest, out, rows, cause):
    with pytest.raises(DataError, match=cause):
        prepare(manifest(*rows), out, UNLOADABLE)


def test_a_missing_source_fails_before_the_codec_loads(tmp_path, out):
    with pytest.raises(DataError, match="no manifest"):
        prepare(tmp_path / "gone.jsonl", out, UNLOADABLE)


def test_mostly_undecodable_audio_fails_and_is_not_trainable(tmp_path, manifest, out):
    (tmp_path / "bad.wav").write_text("not sound")
    with pytest.raises(DataError, match=r"Most records.*line 2"):
        prepare(manifest(GOOD, {"audio": "bad.wav"}, {"audio": "bad.wav"}), out, "toy")
    with pytest.raises(StorageError, match="unfinished"):
        TokenStore(out)


def test_an_existing_store_is_never_overwritten(manifest, out):
    out.mkdir(parents=True)
    prepare(manifest(GOOD), out, "toy")
    with pytest.raises(StorageError, match="already exists"):
        prepare(manifest(GOOD | {"text": "edited"}), out, UNLOADABLE)
    assert len(TokenStore(out)) == 1


def test_a_folder_of_other_files_is_left_alone(manifest, out):
    (out / "mine").mkdir(parents=True)
    with pytest.raises(StorageError, match="already exists"):
        prepare(manifest(GOOD), out, "toy")
    assert list(out.iterdir()) == [out / "mine"]


def test_a_second_writer_is_refused_and_the_first_finishes(manifest, out):
    source = manifest(GOOD)

    def write_too():
        with pytest.raises(StorageError, match="Another `prepare`"):
            prepare(source, out, "toy")

    prepare(source, out, codec_that(write_too))
    assert len(TokenStore(out)) == 1


def numbered(count):
    return [GOOD | {"text": str(n), "duration": 0.1 + n / 200} for n in range(count)]


def failing_on_call(number, error):
    calls = iter(range(number - 1))

    def action():
        if next(calls, None) is None:
            raise error

    return codec_that(action)


def counting(clips):
    codec = ToyCodec()
    encode_many = codec.encode_many
    codec.encode_many = lambda new, dtype: clips.extend(new) or encode_many(new, dtype)
    return codec


def clean_digest(source):
    prepare(source, source.parent / "clean", "toy")
    return TokenStore(source.parent / "clean").digest


@pytest.mark.parametrize(
    ("error", "reported"),
    [(OSError(errno.ENOSPC, "No space left"), StorageError), (MemoryError(), MemoryError)],
)
def test_a_full_disk_or_memory_loses_no_finished_batch(manifest, out, error, reported):
    source, encoded = manifest(*numbered(70)), []
    with pytest.raises(reported):
        prepare(source, out, failing_on_call(3, error))
    prepare(source, out, counting(encoded))
    assert len(encoded) == 6
    assert TokenStore(out).digest == clean_digest(source)


KILLED = """
import os, signal, sys
from stepaudio.codecs.toy import ToyCodec
from stepaudio.data.prepare import prepare

codec = ToyCodec()
encode_many = codec.encode_many
codec.encode_many = lambda clips, dtype: (
    encode_many(clips, dtype) if len(clips) > 6 else os.kill(os.getpid(), signal.SIGKILL)
)
prepare(*sys.argv[1:], codec)
"""


def test_a_killed_run_resumes_with_the_edits_made_since(tmp_path, manifest, out):
    write_clip(tmp_path / "other.wav", 1)
    rows, encoded = [{"audio": "other.wav"}, *numbered(69)], []
    killed = subprocess.run([sys.executable, "-c", KILLED, manifest(*rows), out], timeout=120)
    assert killed.returncode == -signal.SIGKILL
    with pytest.raises(StorageError, match="unfinished"):
        TokenStore(out)
    with pytest.raises(CodecMismatchError):
        prepare(manifest(*rows), out, ToyCodec(num_codebooks=2))

    write_clip(tmp_path / "other.wav", 1, gain=0.2)
    rows[1]["text"] = "edited"
    del rows[2]
    prepare(manifest(*rows), out, counting(encoded))
    assert len(encoded) == 6 + 2
    assert TokenStore(out).digest == clean_digest(manifest(*rows))


def test_new_records_are_added_and_old_ones_not_redone(manifest, out):
    rows, encoded = numbered(3), []
    prepare(manifest(*rows[1:]), out, "toy")
    with pytest.raises(CodecMismatchError, match="another codec"):
        prepare(manifest(*rows), out, ToyCodec(num_codebooks=2))
    with pytest.raises(KeyboardInterrupt):
        prepare(manifest(*rows), out, failing_on_call(1, KeyboardInterrupt()))
    assert len(TokenStore(out)) == 2

    assert prepare(manifest(*rows, rows[1]), out, counting(encoded)).added == 2
    assert prepare(manifest(*rows, rows[1]), out, counting(encoded)).added == 0
    assert len(encoded) == 2
    assert [TokenStore(out).record(n).text for n in range(4)] == ["1", "2", "0", "1"]


def test_workers_make_the_same_store(manifest, out):
    source = manifest(*numbered(140), GOOD | {"start": 9})
    assert prepare(source, out, "toy", workers=2).skipped == 1
    assert TokenStore(out).digest == clean_digest(source)


def write_floats(path, samples, rate=RATE, layout="mono"):
    with av.open(path, "w") as file:
        stream = file.add_stream("pcm_f32le", rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(np.float32(samples).reshape(1, -1), "flt", layout)
        frame.sample_rate = rate
        file.mux(stream.encode(frame) + stream.encode(None))


def test_empty_silent_and_nan_clips_and_references_are_listed(tmp_path, manifest, out):
    (tmp_path / "empty.wav").touch()
    write_floats(tmp_path / "silent.wav", np.zeros(800))
    write_floats(tmp_path / "nan.wav", np.full(800, np.nan))
    causes = {"empty.wav": "cannot be read", "silent.wav": "is silent", "nan.wav": "NaN"}
    bad = [GOOD | {field: name} for field in ("audio", "reference") for name in causes]
    assert prepare(manifest(*bad, *[GOOD] * 6), out, "toy").records == 6
    listed = (out / "skipped.jsonl").read_text().splitlines()
    assert all(cause in line for cause, line in zip([*causes.values()] * 2, listed, strict=True))


def test_rate_channels_and_level_do_not_change_the_codes(tmp_path, manifest, out):
    rows = []
    for rate in (8000, 16000, 22050, 44100, 48000):
        time = np.arange(rate) / rate
        tone = np.sin(2 * np.pi * (100 + 1400 * time) * time)
        write_floats(tmp_path / f"{rate}m.wav", tone * 0.9, rate)
        write_floats(tmp_path / f"{rate}s.wav", tone.repeat(2) / 100, rate, "stereo")
        rows += [{"audio": f"{rate}{kind}.wav"} for kind in "ms"]
    prepare(manifest(*rows), out, "toy")
    first = torch.stack([TokenStore(out).codes(n)[:, 0] for n in range(10)])
    assert len(first[0].unique()) > 2
    assert ((first == first[0]).float().mean(dim=1) > 0.9).all()


@pytest.fixture
def talk(tmp_path):
    """Twelve seconds, which pause in the last half second of every three."""
    noise = np.random.default_rng(0).normal(0, 0.1, 12 * RATE)
    write_floats(tmp_path / "talk.wav", noise * (np.arange(len(noise)) / RATE % 3 < 2.5))
    return tmp_path / "talk.wav"


def test_long_speech_is_cut_at_its_pauses(talk, out):
    assert prepare(talk, out, "toy", max_seconds=4).records == 4
    store = TokenStore(out)
    for n in range(1, 4):
        part = {name: getattr(store.record(n), name) for name in ("start", "duration")}
        assert 3 * n - 0.5 < part["start"] < 3 * n
        assert torch.equal(store.codes(n), encode_alone(talk, **part))


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 900), min_size=1, max_size=20))
def test_cutting_loses_nothing_and_reads_little_ahead(sizes):
    whole = torch.randn(sum(sizes), generator=torch.Generator().manual_seed(0))
    read, pieces = [], []
    for piece in cut_at_pauses((read.append(b) or b for b in whole.split(sizes)), 200, 2):
        assert 0 < len(piece) <= 400
        assert sum(map(len, read)) - sum(map(len, pieces)) <= 400 + max(sizes)
        pieces.append(piece)
    assert torch.equal(torch.cat(pieces), whole)


def test_only_missing_texts_are_transcribed_and_marked(talk, manifest, out, monkeypatch):
    class Recogniser:
        def __init__(self, pretrained, device):
            pass

        def transcribe(self, clips, language):
            return [f"{language} {clip.seconds:.0f}" for clip in clips]

    monkeypatch.setattr("stepaudio.judges.whisper.Whisper", Recogniser)
    rows = GOOD | {"text": "mine"}, GOOD | {"tags": "rain"}, {"audio": talk.name, "lang": "fr"}
    (ear := talk.with_name("ear")).mkdir()
    summary = prepare(manifest(*rows), out, "toy", transcribe=str(ear), max_seconds=4)
    records = [TokenStore(out).record(n) for n in range(summary.records)]
    assert [record.text for record in records] == ["mine", None, *["fr 3"] * 4]
    assert [record.text_origin for record in records] == [None] * 2 + ["model-labelled (ear)"] * 4
    assert summary.model_labelled == 4


def test_the_command_maps_sets_filters_and_sums_up(manifest, out, capsys):
    source = manifest(*[GOOD | {"said": "hi", "votes": votes} for votes in (1, 2, 10)])
    options = ["--column", "text=said", "--set", "speaker=ann", "--where", "votes>=2"]
    assert main(["prepare", str(source), "--out", str(out), "--codec", "toy", *options]) == 0
    printed = capsys.readouterr().out
    for part in ("2 records", "Speakers: 1", "median 1.0 s", "cloning (2)", "--where: 1"):
        assert part in printed
    assert "sound (" not in printed
