"""A judge behind an OpenAI-compatible server."""

import logging
import os
import time
from base64 import b64encode
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from io import BytesIO
from typing import Any

import httpx
import torch

from stepaudio.audio import Audio
from stepaudio.encoding import Encoder
from stepaudio.errors import ConfigError
from stepaudio.hub import loading
from stepaudio.judges.base import Captioner, Chat, ItemT, Recogniser

KEY_VARIABLE = "STEPAUDIO_JUDGE_KEY"
DESCRIBE = (
    "Describe this recording in a few sentences: each voice, how it speaks or sings, the other "
    "sounds and their order, and the place."
)
FIRST_WAIT_SECONDS = 0.5

log = logging.getLogger(__name__)


class Endpoint(Recogniser, Captioner, Chat):
    """Sends texts and clips to `url`, and nowhere else. The key is never part of a recipe.

    Args:
        url: The base, such as `http://localhost:8000/v1`.
        model: The name under which the server knows the model.
        key_variable: The environment variable that holds the API key, if one is needed.
        hears: Whether the chat model takes audio.
        at_once: How many requests run together.
        retries: How often a request is repeated after a lost connection, a 429 or a 5xx.
    """

    def __init__(
        self,
        url: str,
        model: str,
        key_variable: str = KEY_VARIABLE,
        hears: bool = True,
        at_once: int = 8,
        retries: int = 2,
        timeout_seconds: float = 120,
        device: str | torch.device | None = None,
    ) -> None:
        if not url.startswith(("http://", "https://")) or at_once < 1 or retries < 0:
            raise ConfigError(
                "Give the endpoint a `url` such as http://localhost:8000/v1, `at_once` of 1 or "
                "more and `retries` of 0 or more."
            )
        key = os.environ.get(key_variable, "").strip()
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        with loading("the judge's `url`"):
            self._client = httpx.Client(base_url=url, headers=headers, timeout=timeout_seconds)
        self.model, self.hears = model, hears
        self._at_once, self._retries = at_once, retries
        self._told: set[str] = set()

    def transcribe(self, clips: Sequence[Audio], language: str | None = None) -> list[str | None]:
        hint = {"language": language.partition("-")[0].lower()} if language else {}

        def ask(clip: Audio) -> str:
            files = {"file": ("clip.wav", _wav(clip), "audio/wav")}
            return self._post(
                "audio/transcriptions", data={"model": self.model} | hint, files=files
            )["text"]

        return self._each(ask, clips)

    def caption(self, clips: Sequence[Audio]) -> list[str | None]:
        return self.answer([(DESCRIBE, clip) for clip in clips])

    def answer(
        self, questions: Sequence[tuple[str, Audio | None]], seed: int = 0
    ) -> list[str | None]:
        def ask(question: tuple[str, Audio | None]) -> str:
            text, clip = question
            content: Any = text
            if clip is not None:
                audio = {"data": b64encode(_wav(clip)).decode(), "format": "wav"}
                content = [
                    {"type": "text", "text": text},
                    {"type": "input_audio", "input_audio": audio},
                ]
            messages = [{"role": "user", "content": content}]
            body = {"model": self.model, "messages": messages, "seed": seed}
            return self._post("chat/completions", json=body)["choices"][0]["message"]["content"]

        return self._each(ask, questions)

    def _each(self, ask: Callable[[ItemT], str], items: Sequence[ItemT]) -> list[str | None]:
        unanswered: list[ItemT] = []

        def attempt(item: ItemT) -> str | None:
            # A server that has stalled would otherwise cost every item its full timeouts.
            if len(unanswered) >= self._at_once:
                return None
            try:
                if isinstance(answer := ask(item), str):
                    return answer
                cause = "an answer with no text"
            except httpx.HTTPStatusError as error:
                cause = f"HTTP {error.response.status_code}"
            except (httpx.HTTPError, ValueError, LookupError, TypeError) as error:
                cause = type(error).__name__
                unanswered.extend([item] * isinstance(error, httpx.TransportError))
            if cause not in self._told:
                self._told.add(cause)
                log.warning(
                    "The judge %r failed (%s). Check its URL, name and key.", self.model, cause
                )
            return None

        with ThreadPoolExecutor(self._at_once) as pool:
            return list(pool.map(attempt, items))

    def _post(self, route: str, **request: Any) -> Any:
        for attempt in range(self._retries):
            with suppress(httpx.TransportError):
                response = self._client.post(route, **request)
                if not (response.is_server_error or response.status_code == 429):
                    return response.raise_for_status().json()
            time.sleep(FIRST_WAIT_SECONDS * 4**attempt)
        return self._client.post(route, **request).raise_for_status().json()


def _wav(clip: Audio) -> bytes:
    # Untagged, so that the judge is not told what is generated.
    with Encoder(file := BytesIO(), "wav", clip.sample_rate, generated=False) as encoder:
        encoder.write(clip.pcm(), clip.sample_rate)
        encoder.finish()
    return file.getvalue()
