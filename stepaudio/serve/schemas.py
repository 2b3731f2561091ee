"""The requests. A field that is not here is refused."""

from typing import Annotated, Literal

from fastapi import UploadFile
from pydantic import BaseModel, ConfigDict, Field

Name = Annotated[str, Field(min_length=1, max_length=200)]
Text = Annotated[str, Field(min_length=1)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Output(Strict):
    """How sound is drawn and delivered."""

    model: Name
    response_format: Literal["mp3", "opus", "aac", "flac", "wav", "pcm"] = "mp3"
    stream_format: Literal["audio", "sse"] = "audio"
    sample_rate: int | None = Field(default=None, ge=8000, le=48_000)
    speed: float = Field(default=1.0, ge=0.25, le=4)
    volume: float = Field(default=1.0, gt=0, le=4)
    seed: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    guidance: float | None = None
    min_seconds: float = Field(default=0.0, ge=0)
    max_seconds: float | None = Field(default=None, gt=0)


class VoiceId(Strict):
    id: Name


class Speech(Output):
    input: Text
    voice: Name | VoiceId
    instructions: str | None = None


class Role(Strict):
    name: Name
    description: Text


class Line(Strict):
    speaker: Name | None = None
    text: Text


class Generation(Output):
    task: Literal["text_to_audio"] = "text_to_audio"
    roles: list[Role] = []
    scripts: list[Line] = []
    instruction: str | None = None


class Transcription(Strict):
    file: UploadFile
    model: Name
    response_format: Literal["json", "text"] = "json"
    stream: bool = False
    temperature: float = Field(default=0.0, ge=0, le=0)
    language: str | None = None
    prompt: str | None = None
