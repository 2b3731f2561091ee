import math
import wave

import av
import pytest
import torch

from stepaudio.audio import Audio, check_writable, level, read_audio
from stepaudio.encoding import GENERATED_TAG, Encoder
from stepaudio.errors import AudioError

RATE = 24_000
SUFFIXES = [".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".webm", ".WAV"]


def sweep(seconds, rate=RATE):
    """A rising tone, so that a shift in time or a wrong rate shows."""
    time = torch.arange(round(seconds * rate), dtype=torch.float64) / rate
    return (0.5 * torch.sin(2 * math.pi * (100 + 20 * time) * time)).float()


def rms(waveform):
    return waveform.square().mean().sqrt().item()


def write_wav(path, channels, rate):
    with wave.open(str(path), "wb") as file:
        file.setparams((len(channels), 2, rate, 0, "NONE", ""))
        file.writeframes(Audio(torch.stack(channels, dim=1).flatten(), rate).pcm())
    return path


@pytest.mark.parametrize("rate", [22_050, RATE])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_saved_clip_reads_back_whole_and_in_part(tmp_path, suffix, rate):
    path = tmp_path / "new" / f"clip{suffix}"
    Audio(sweep(4, rate), rate).save(path)
    assert list(path.parent.iterdir()) == [path]

    whole = read_audio(path, RATE)
    assert len(whole) == pytest.approx(4 * RATE, abs=0.05 * RATE)
    assert rms(whole[: 3 * RATE] - sweep(3)) < 0.05
    # WebM's timestamps are whole milliseconds.
    shifts = range(-24, 25) if suffix == ".webm" else [0]
    for start in (0.5, 2.5):
        part = read_audio(path, RATE, start, duration=1)
        first = round(start * RATE)
        assert min(rms(part - whole[first + shift :][:RATE]) for shift in shifts) < 0.02


@pytest.mark.parametrize("rate", [8000, 16_000, 22_050, 44_100, 48_000])
@pytest.mark.parametrize("gains", [[1], [1.5, 0.5], [0, 2] * 4])
def test_any_rate_and_channel_count_gives_the_same_clip(tmp_path, rate, gains):
    path = write_wav(tmp_path / "a.wav", [0.9 * gain * sweep(1, rate) for gain in gains], rate)
    waveform = read_audio(path, RATE)
    assert waveform.dtype == torch.float32
    assert rms(waveform - 0.9 * sweep(1)) < 0.002


@pytest.mark.parametrize("rate", [8000, RATE, 44_100])
def test_resampling_in_memory(rate):
    audio = Audio(sweep(1, rate), rate, "end").resampled(RATE)
    assert (audio.sample_rate, audio.finish_reason) == (RATE, "end")
    assert rms(audio.waveform - sweep(1)) < 0.002


def test_joined_chunks_finish_as_the_last_does():
    first, last = sweep(1).split(20_000)
    audio = Audio.join([Audio(first, RATE), Audio(last, RATE, "length")])
    assert torch.equal(audio.waveform, sweep(1))
    assert audio.finish_reason == "length"
    with pytest.raises(AudioError, match="same sample rate"):
        Audio.join([audio, Audio(last, 8000)])


def test_a_colon_in_a_relative_name_is_no_protocol(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Audio(sweep(1), RATE).save("take:1.wav")
    assert len(read_audio("take:1.wav", RATE)) == RATE


def test_loud_samples_clip_and_never_wrap():
    audio = Audio(torch.tensor([2.0, 1.0, -2.0, 0.5]), 8)
    assert audio.pcm() == bytes.fromhex("ff7f ff7f 0080 0040")
    assert audio.seconds == 0.5


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3", "ogg", "opus", "m4a", "webm"])
@pytest.mark.parametrize("generated", [True, False])
def test_only_generated_audio_is_tagged(tmp_path, suffix, generated):
    Audio(sweep(1), RATE, generated=generated).resampled(16_000).save(tmp_path / f"a.{suffix}")
    with av.open(tmp_path / f"a.{suffix}") as file:
        tags = file.metadata | file.streams.audio[0].metadata
    assert (GENERATED_TAG in tags.values()) == generated


def test_a_file_may_change_its_rate_midway(tmp_path):
    with (tmp_path / "joined.aac").open("wb") as file:
        for rate in (16_000, 44_100):
            with Encoder(file, "aac", rate, generated=False) as encoder:
                encoder.write(Audio(sweep(1), RATE).pcm(), RATE)
                encoder.finish()
    assert len(read_audio(tmp_path / "joined.aac", RATE)) / RATE == pytest.approx(2, abs=0.3)


def test_bad_destinations_are_refused(tmp_path):
    with pytest.raises(AudioError, match=r"one of: \.wav"):
        Audio(sweep(1), RATE).save(tmp_path / "a.txt")
    with pytest.raises(AudioError, match="is a folder"):
        check_writable(tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(AudioError, match="is not a folder"):
        check_writable(tmp_path / "file" / "deeper" / "a.wav")


@pytest.mark.parametrize("waveform", [torch.tensor([0.1, math.nan]), torch.zeros(0)])
def test_a_failed_save_keeps_the_old_file(tmp_path, waveform):
    path = tmp_path / "a.wav"
    path.write_text("old")
    with pytest.raises(AudioError):
        Audio(waveform, RATE).save(path)
    assert path.read_text() == "old"


def test_unusable_files_name_the_cause(tmp_path):
    (tmp_path / "text.wav").write_text("not sound")
    (tmp_path / "nothing.mp3").touch()
    write_wav(tmp_path / "empty.wav", [torch.zeros(0)], RATE)
    causes = {
        "missing.wav": "no audio file",
        "text.wav": "cannot be read",
        "nothing.mp3": "cannot be read",
        "empty.wav": "is empty",
    }
    for name, cause in causes.items():
        with pytest.raises(AudioError, match=cause):
            read_audio(tmp_path / name, RATE)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_start_past_the_end_is_an_error(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    Audio(sweep(1), RATE).save(path)
    with pytest.raises(AudioError, match="is empty from 5 s"):
        read_audio(path, RATE, start=5)


@pytest.mark.parametrize("gain", [0.001, 1, 30_000])
@pytest.mark.parametrize("silence", [0, 10])
def test_level_ignores_gain_and_silence(gain, silence):
    waveform = torch.cat([gain * sweep(1), torch.zeros(silence * RATE)])
    assert rms(level(waveform, RATE)[:RATE]) == pytest.approx(0.1, rel=0.01)


def test_level_lowers_the_gain_rather_than_clip():
    waveform = 0.02 * sweep(1)
    waveform[100] = 1
    torch.testing.assert_close(level(waveform, RATE), 0.95 * waveform)


@pytest.mark.parametrize(
    ("samples", "cause"),
    [([], "empty"), ([0.0] * 9, "silent"), ([0.3] * 9, "silent"), ([0.1, math.nan], "NaN")],
)
def test_level_refuses_unusable_audio(samples, cause):
    with pytest.raises(AudioError, match=cause):
        level(torch.tensor(samples), RATE)


def test_a_tag_that_is_not_utf8_does_no_harm(tmp_path):
    Audio(torch.ones(800) / 2, 8000, generated=True).save(path := tmp_path / "tagged.wav")
    path.write_bytes(path.read_bytes().replace(b"generated", b"g\xe9n\xe9rated"))
    assert len(read_audio(path, 8000)) == 800
