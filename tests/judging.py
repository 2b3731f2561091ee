"""Judges and rewards whose verdicts the tests can foretell, and a judge's server on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import torch

from stepaudio.judges import Recogniser, TextEmbedder
from stepaudio.metrics.rewards import Reward


class Parrot(Recogniser):
    """Hears the same words in every clip."""

    def __init__(self, words="do", device=None):
        self.words = words

    def transcribe(self, clips, language=None):
        return [self.words] * len(clips)


class Spectrum(TextEmbedder):
    def embed(self, clip):
        waveform = clip.resampled(8000).waveform
        return torch.stack([band.mean() for band in torch.fft.rfft(waveform).abs().tensor_split(6)])

    def embed_text(self, text):
        return torch.ones(6)


class Brevity(Reward):
    def __call__(self, samples):
        return [0.1 / sample.audio.seconds for sample in samples]


class Scripted(Reward):
    """Does to each sample what its prompt's word says."""

    def __call__(self, samples):
        return [self._one(sample) for sample in samples]

    def _one(self, sample):
        if sample.prompt.words == "raise":
            raise RuntimeError("the judge is down")
        loudness = float(sample.audio.waveform.abs().mean()) * 1000 % 1
        some = loudness if loudness < 0.7 else None
        verdicts = {"nan": torch.nan, "flat": 0.5, "text": "good", "some": some}
        return verdicts.get(sample.prompt.words, loudness)


@contextmanager
def judge_server(respond):
    """`respond(path, body)` gives a status and JSON. Yields the URL, and the requests so far."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            body = json.loads(body) if "json" in self.headers["Content-Type"] else body
            seen.append((self.path, self.headers.get("Authorization"), body))
            status, answer = respond(self.path, body)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", seen
        finally:
            server.shutdown()


def said(text):
    return 200, {"choices": [{"message": {"role": "assistant", "content": text}}]}
