"""The bodies of the responses. Each holds a slot of the engine for as long as it runs."""

import base64
import json
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from stepaudio.audio import Audio, stream_audio
from stepaudio.errors import AudioError
from stepaudio.generation import Request
from stepaudio.generation.requests import fresh_seed, usual_limit
from stepaudio.limits import Limits
from stepaudio.serve.engine import Engine
from stepaudio.serve.live import Live
from stepaudio.serve.orders import Order
from stepaudio.serve.refusals import Refusal
from stepaudio.serve.rendering import MEDIA_TYPES, Renderer
from stepaudio.serve.schemas import Transcription

EVENTS = "text/event-stream"


class Answers:
    def __init__(self, engine: Engine, limits: Limits) -> None:
        self._engine, self._model, self._limits = engine, engine.model, limits

    def sound(self, order: Order) -> Live:
        output = order.output
        kind = EVENTS if output.stream_format == "sse" else MEDIA_TYPES[output.response_format]
        return Live(self._sound(order), kind, self._limits.stall_seconds)

    def text(self, request: Transcription, content: bytes) -> Live:
        kinds = {"json": "application/json", "text": "text/plain"}
        kind = EVENTS if request.stream else kinds[request.response_format]
        return Live(self._text(request, content), kind, self._limits.stall_seconds)

    def read(self, content: bytes) -> Audio:
        rate, most = self._model.codec.sample_rate, self._limits.seconds
        blocks = stream_audio(Path("The upload"), rate, duration=most + 1, content=content)
        if (audio := Audio(torch.cat(list(blocks)), rate)).seconds > most:
            raise Refusal(f"The audio is over {most:g} s long. Send it in parts.", "file")
        return audio

    def request(self, order: Order, number: int, seed: int, seconds: float) -> Request:
        """For one of an order's prompts, with `seconds` left of its time."""
        output, prompt = order.output, order.prompts[number]
        shortest = output.min_seconds * output.speed
        if output.max_seconds is None:
            seconds = min(seconds, usual_limit(shortest, prompt.spoken_characters))
        options = output.model_dump(include={"temperature", "top_k", "top_p", "guidance"})
        options |= {"voice": order.voice, "min_seconds": shortest, "max_seconds": seconds}
        return self._model.sound_request(prompt, seed=seed + number, **options)

    async def _sound(self, order: Order) -> AsyncGenerator[bytes]:
        output, engine = order.output, self._engine
        usage = {"input_tokens": 0, "output_tokens": 0}
        with engine.slot():
            renderer = Renderer(output, self._model.codec.sample_rate)
            ended = True
            async with aclosing(self._chunks(order, usage)) as chunks:
                async for chunk in chunks:
                    ended &= chunk.finish_reason != "length"
                    if piece := await engine.work(renderer.feed, chunk):
                        yield _framed(piece, output.stream_format)
            if piece := await engine.work(renderer.finish):
                yield _framed(piece, output.stream_format)
        if output.stream_format == "sse":
            usage["total_tokens"] = sum(usage.values())
            yield _event(
                "speech.audio.done", usage=usage, finish_reason="end" if ended else "length"
            )

    async def _chunks(self, order: Order, usage: dict[str, int]) -> AsyncGenerator[Audio]:
        seed = fresh_seed() if order.output.seed is None else order.output.seed
        # The limits are on what the client gets, after the change of speed.
        left = (order.output.max_seconds or self._limits.seconds) * order.output.speed
        rate = self._model.codec.frame_rate
        for number in range(len(order.prompts)):
            if number and left * rate < 1:
                yield Audio(torch.zeros(0), self._model.codec.sample_rate, "length")
                return
            request = self.request(order, number, seed, left)
            usage["input_tokens"] += len(request.prompt)
            heard = []
            async with aclosing(self._engine.sound(request)) as chunks:
                async for chunk in chunks:
                    left -= chunk.seconds
                    usage["output_tokens"] += round(chunk.seconds * rate)
                    heard += [chunk] if order.anchor else []
                    yield chunk
            if order.anchor:
                with suppress(AudioError):
                    voice = await self._engine.take_in(
                        self._model.voice, Audio.join(heard), order.anchor
                    )
                    order = replace(order, voice=voice)
                order = replace(order, anchor=None)

    async def _text(self, asked: Transcription, content: bytes) -> AsyncGenerator[bytes]:
        engine, text = self._engine, ""
        with engine.slot():
            audio = await engine.take_in(self.read, content)
            request = await engine.take_in(self._model.text_request, audio)
            async with aclosing(engine.text(request)) as deltas:
                async for delta in deltas:
                    text += delta
                    if asked.stream:
                        yield _event("transcript.text.delta", delta=delta)
        if asked.stream:
            yield _event("transcript.text.done", text=text)
        else:
            yield (json.dumps({"text": text}) if asked.response_format == "json" else text).encode()


def _framed(piece: bytes, stream_format: str) -> bytes:
    if stream_format == "sse":
        return _event("speech.audio.delta", audio=base64.b64encode(piece).decode())
    return piece


def _event(kind: str, **fields: Any) -> bytes:
    return f"data: {json.dumps({'type': kind} | fields)}\n\n".encode()
