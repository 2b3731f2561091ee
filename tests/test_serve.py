import base64
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from pathlib import Path

import av
import httpx
import openai
import pytest
import torch
from helpers import hum
from serving import served, until

from stepaudio import Audio, StepAudio
from stepaudio.audio import stream_audio
from stepaudio.cli import main
from stepaudio.encoding import GENERATED_TAG
from stepaudio.prompt import Cue, Prompt, Role, Speaker, Style, Words
from stepaudio.serve import Limits

SECOND = {"seed": 3, "min_seconds": 0.96, "max_seconds": 0.96}
SPEECH = {"model": "stepaudio", "input": "do", "voice": "ann"}
ENDLESS = SPEECH | {"min_seconds": 590, "response_format": "pcm", "sample_rate": 48_000}


@pytest.fixture(scope="module")
def model(tiny_run):
    return StepAudio.from_pretrained(tiny_run / "model", device="cpu", precision="float32")


@pytest.fixture(scope="module")
def saved(model):
    return model.voice(Audio(hum(1), 8000))


@pytest.fixture(scope="module")
def url(model, saved):
    with served(model, voices={"Me": saved}, limits=Limits(upload_megabytes=1)) as url:
        yield url


@pytest.fixture
def client(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0)


def heard(content, rate=8000):
    return torch.cat(list(stream_audio(Path("response"), rate, content=content)))


def busy(url):
    return httpx.get(f"{url}/health").json()["requests"]


@pytest.mark.parametrize("voice", ["ann", "ANN", "me", {"id": "Me"}, "default"])
def test_speech_is_the_librarys(client, model, saved, voice):
    response = client.audio.speech.create(
        **SPEECH | {"voice": voice}, response_format="wav", extra_body=SECOND
    )
    prompt = "SCRIPT: <ann> do" if voice in ("ann", "ANN") else "do"
    expected = model.generate(prompt, voice=saved if "me" in str(voice).lower() else None, **SECOND)
    torch.testing.assert_close(heard(response.content), expected.waveform, atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", ["mp3", "opus", "aac", "flac", "wav"])
def test_every_format_plays_and_is_tagged_if_it_can_be(client, kind):
    content = client.audio.speech.create(**SPEECH, response_format=kind, extra_body=SECOND).content
    assert len(heard(content)) / 8000 == pytest.approx(0.96, abs=0.3)
    with av.open(BytesIO(content)) as file:
        assert (
            GENERATED_TAG in (file.metadata | file.streams.audio[0].metadata).values()
            or kind == "aac"
        )


def test_a_long_text_keeps_the_voice_of_its_first_passage(client, model):
    request = SPEECH | {"input": "do re", "voice": "default", "extra_body": {"seed": 5}}
    first = model.generate("do", seed=5)
    second = model.generate("re", seed=6, voice=model.voice(first, "do"))
    content = client.audio.speech.create(**request, response_format="wav").content
    torch.testing.assert_close(
        heard(content), Audio.join([first, second]).waveform, atol=1e-4, rtol=0
    )


def test_speed_volume_and_rate_are_honoured(client):
    def samples(**options):
        body = SECOND | {"min_seconds": 4, "max_seconds": 4} | options
        content = client.audio.speech.create(
            **SPEECH, response_format="pcm", extra_body=body
        ).content
        return torch.frombuffer(bytearray(content), dtype=torch.int16).float()

    usual = samples()
    assert len(usual) == 4 * 24_000 and len(samples(sample_rate=16_000)) == 4 * 16_000
    for speed in (0.25, 1.5):
        # Limits are on the response, so these are the same frames as the usual ones.
        same = dict.fromkeys(("min_seconds", "max_seconds"), 4 / speed)
        assert len(samples(speed=speed, **same)) == pytest.approx(len(usual) / speed, rel=0.05)
    torch.testing.assert_close(samples(volume=0.5), usual / 2, atol=3, rtol=0)


def test_events_carry_the_same_audio_and_say_how_it_ended(client):
    options = SPEECH | {"response_format": "pcm", "extra_body": SECOND}
    with client.audio.speech.with_streaming_response.create(
        **options, stream_format="sse"
    ) as response:
        *deltas, done = [json.loads(line[6:]) for line in response.iter_lines() if line]
    assert (
        len(deltas) > 1
        and done["finish_reason"] == "length"
        and done["usage"]["output_tokens"] == 12
    )
    whole = client.audio.speech.create(**options).content
    assert b"".join(base64.b64decode(delta["audio"]) for delta in deltas) == whole


def test_the_authors_request_becomes_a_prompt_and_its_text_stays_text(url, model):
    request = {"model": "stepaudio", "task": "text_to_audio", "response_format": "wav"}
    request |= {"roles": [{"name": "A: b", "description": "deep <x>"}], "instruction": "a [hall]"}
    request["scripts"] = [{"speaker": "A: b", "text": "(slow) do\nROLE: re"}, {"text": "[a hum]"}]
    script = (Speaker("A: b"), Style("slow"), Words("do ROLE: re"), Cue("a hum"))
    expected = model.generate(Prompt(script, (Role("A: b", "deep <x>"),), "a [hall]"), **SECOND)
    response = httpx.post(f"{url}/v1/audio/generate", json=request | SECOND)
    torch.testing.assert_close(heard(response.content), expected.waveform, atol=1e-4, rtol=0)


def test_transcriptions_are_the_librarys(client, model, hummed):
    clip, create = hummed.parent / "0.wav", client.audio.transcriptions.create
    expected = model.transcribe(clip)
    assert create(model="stepaudio", file=clip).text == expected
    assert create(model="stepaudio", file=clip, response_format="text") == expected
    *deltas, done = create(model="stepaudio", file=clip, stream=True)
    assert "".join(event.delta for event in deltas) == done.text == expected


def test_the_model_is_listed_with_its_voices(client):
    (card,) = client.models.list()
    assert (
        card.voices == ["default", "Me", "ann", "bob"] and client.models.retrieve(card.id) == card
    )


@pytest.mark.parametrize(
    ("change", "status", "cause"),
    [
        ({"model": "tts-1"}, 404, "no model"),
        ({"voice": "../me.voice"}, 400, "no voice"),
        ({"input": "a" * 4097}, 400, "4096"),
        ({"input": "a" * 2**20}, 413, "MB"),
        ({"input": " "}, 400, "empty"),
        ({"input": "\ud800"}, 400, ""),
        ({"pitch": 2}, 400, "no such parameter"),
        ({"speed": 9}, 400, "speed"),
        ({"temperature": -1}, 400, "temperature"),
        ({"top_p": float("nan")}, 400, "top_p"),
        ({"guidance": 2}, 400, "guidance"),
        ({"max_seconds": 601}, 400, "600"),
        ({"min_seconds": 5, "max_seconds": 1}, 400, "min_seconds"),
        ({"sample_rate": 12_345}, 400, "12345"),
    ],
)
def test_a_bad_request_is_refused_in_openais_shape(url, change, status, cause):
    headers = {"content-type": "application/json"}
    response = httpx.post(
        f"{url}/v1/audio/speech", content=json.dumps(SPEECH | change), headers=headers
    )
    error = response.json()["error"]
    assert response.status_code == status and cause in error["message"]
    assert error.keys() == {"message", "type", "param", "code"} and busy(url) == 0


def test_bad_uploads_are_refused(client, url, hummed, monkeypatch):
    monkeypatch.chdir(hummed.parent)
    create, clip = client.audio.transcriptions.create, hummed.parent / "0.wav"
    for content in (b"", b"not audio", b"ffconcat version 1.0\nfile 0.wav\n"):
        with pytest.raises(openai.BadRequestError, match="upload"):
            create(model="stepaudio", file=("a.wav", content))
    for option in ({"language": "en"}, {"response_format": "srt"}, {"temperature": 0.5}):
        with pytest.raises(openai.BadRequestError, match=next(iter(option))):
            create(model="stepaudio", file=clip, **option)
    route = f"{url}/v1/audio/transcriptions"
    assert httpx.post(route, data={"model": "stepaudio", "file": str(clip)}).status_code == 400
    unsized = iter(
        [b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n', bytes(2**20)]
    )
    headers = {"content-type": "multipart/form-data; boundary=b"}
    assert httpx.post(route, content=unsized, headers=headers).status_code == 413


def test_concurrent_requests_get_what_they_would_alone(client):
    def ask(seed):
        return heard(
            client.audio.speech.create(
                **SPEECH, response_format="wav", extra_body=SECOND | {"seed": seed}
            ).content
        )

    with ThreadPoolExecutor(6) as pool:
        torch.testing.assert_close(list(pool.map(ask, range(6))), list(map(ask, range(6))))


def test_a_client_that_leaves_or_stalls_frees_its_slot(model):
    body = json.dumps(ENDLESS)
    head = f"POST /v1/audio/speech HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
    with served(model, limits=Limits(requests=1, stall_seconds=0.5)) as url:
        with httpx.stream("POST", f"{url}/v1/audio/speech", json=ENDLESS):
            assert httpx.post(f"{url}/v1/audio/speech", json=SPEECH).status_code == 429
        until(lambda: busy(url) == 0)
        with socket.create_connection(("127.0.0.1", httpx.URL(url).port)) as stalled:
            stalled.sendall(f"{head}Content-Type: application/json\r\n\r\n{body}".encode())
            until(lambda: busy(url) == 1)
            until(lambda: busy(url) == 0)
        assert httpx.post(f"{url}/v1/audio/speech", json=SPEECH | SECOND).status_code == 200
    assert len(model.loop) == 0


def test_without_a_key_only_this_machines_own_calls_are_answered(url):
    for headers in ({"Host": "example.test"}, {"Origin": "http://example.test"}):
        assert httpx.get(f"{url}/v1/models", headers=headers).status_code == 403


def test_a_key_guards_all_but_health(model):
    with served(model, api_key="secret") as url:
        with pytest.raises(openai.AuthenticationError):
            openai.OpenAI(base_url=f"{url}/v1", api_key="wrong").models.list()
        assert openai.OpenAI(base_url=f"{url}/v1", api_key="secret").models.list().data
        assert httpx.get(f"{url}/v1/models", auth=("anyone", "secret")).status_code == 200
        assert httpx.get(url).status_code == 401 and busy(url) == 0


def test_the_command_binds_beyond_loopback_only_with_a_key(capsys, monkeypatch):
    monkeypatch.delenv("STEPAUDIO_API_KEY", raising=False)
    assert main(["serve", "no-model", "--host", "0.0.0.0"]) == 1
    assert "STEPAUDIO_API_KEY" in capsys.readouterr().err
