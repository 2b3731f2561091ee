"""The routes."""

import time
from importlib.metadata import version
from typing import Annotated, Any

from fastapi import FastAPI, Form, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from stepaudio.errors import ConfigError, StepAudioError
from stepaudio.generation import StepAudio
from stepaudio.serve import schemas
from stepaudio.serve.answers import Answers
from stepaudio.serve.engine import Engine
from stepaudio.serve.guard import Guard
from stepaudio.serve.orders import Orders
from stepaudio.serve.refusals import Refusal, response_for
from stepaudio.serve.settings import Settings


def make_app(model: StepAudio, settings: Settings | None = None) -> FastAPI:
    """An ASGI app that serves `model`. All requests share its batch."""
    settings = settings or Settings()
    for voice in settings.voices.values():
        model.profile.require("cloning")
        model.voice(voice)
    engine, orders = Engine(model, settings.limits.requests), Orders(model, settings)
    if {*map(str.casefold, settings.voices)} & {*map(str.casefold, model.profile.speakers)}:
        raise ConfigError("A saved voice has the name of one of the model's speakers. Rename it.")
    answers = Answers(engine, settings.limits)
    app = FastAPI(
        title="stepaudio",
        version=version("stepaudio"),
        openapi_url="/v1/openapi.json",
        docs_url=None,
        redoc_url=None,
    )
    card = {"id": settings.names[0], "object": "model", "created": int(time.time())}
    card |= {"owned_by": "stepaudio", "voices": orders.voices, "skills": model.profile.skills}

    @app.get("/health")
    async def health() -> dict[str, Any]:
        return {"status": "ok", "requests": engine.requests}

    @app.get("/v1/models")
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [card]}

    @app.get("/v1/models/{name:path}")
    async def one_model(name: str) -> dict[str, Any]:
        orders.check_model(name)
        return card

    @app.post("/v1/audio/speech")
    async def speech(request: schemas.Speech) -> Response:
        return answers.sound(orders.speech(request))

    @app.post("/v1/audio/generate")
    async def generate(request: schemas.Generation) -> Response:
        return answers.sound(orders.generation(request))

    @app.post("/v1/audio/transcriptions")
    async def transcriptions(request: Annotated[schemas.Transcription, Form()]) -> Response:
        orders.check_model(request.model)
        for hint in ("language", "prompt"):
            if getattr(request, hint):
                raise Refusal(f"This model takes no {hint} as a hint. Leave it out.", hint)
        return answers.text(request, await request.file.read())

    @app.api_route(
        "/v1/{_:path}", methods=["GET", "POST", "PUT", "PATCH", "DELETE"], include_in_schema=False
    )
    async def elsewhere() -> None:
        raise Refusal("There is no such route, or it takes another method.", status=404)

    async def refuse(_: Request, error: Exception) -> Response:
        return response_for(error)

    for kind in (HTTPException, RequestValidationError, StepAudioError):
        app.add_exception_handler(kind, refuse)
    if settings.playground:
        # Gradio takes seconds to import.
        from stepaudio.serve.playground import Playground

        Playground(engine, orders, answers, settings).mount(app)
    app.add_middleware(Guard, settings)
    return app
