"""`stepaudio serve`: its arguments, and the call."""

import os
import socket
from argparse import ArgumentParser
from dataclasses import fields
from pathlib import Path
from typing import Any

from stepaudio.allocator import limit_kernel_cache
from stepaudio.errors import ConfigError, needing_extra
from stepaudio.limits import Limits

KEY_VARIABLE = "STEPAUDIO_API_KEY"


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="any but loopback needs an API key")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--api-key", help=f"better given as the variable {KEY_VARIABLE}")
    parser.add_argument("--name", help="the model's name in requests (default: its folder's)")
    parser.add_argument("--voices", type=Path, metavar="DIR", help="a folder of .voice files")
    parser.add_argument("--no-playground", dest="playground", action="store_false")
    for limit in fields(Limits):
        parser.add_argument(
            f"--max-{limit.name.replace('_', '-')}",
            dest=limit.name,
            type=int if limit.type is int else float,
            default=limit.default,
            metavar="N",
            help=f"{limit.metadata['of']} (default: %(default)s)",
        )


def serve(
    model: str,
    host: str,
    port: int,
    api_key: str | None,
    name: str | None,
    voices: Path | None,
    playground: bool,
    **options: Any,
) -> None:
    limit_kernel_cache()
    with needing_extra("serve"):
        import uvicorn

        from stepaudio.serve import Settings, make_app
        from stepaudio.serve.guard import is_loopback
    from stepaudio.generation import StepAudio, Voice

    api_key = api_key or os.environ.get(KEY_VARIABLE) or None
    if api_key is None and not is_loopback(host):
        raise ConfigError(
            f"Other machines could reach {host}. Set {KEY_VARIABLE}, or leave --host out."
        )
    saved = (
        {path.stem: Voice.load(path) for path in sorted(voices.glob("*.voice"))} if voices else {}
    )
    if voices and not saved:
        raise ConfigError(f"{voices} holds no .voice file. Save one with `model.voice(clip).save`.")
    limits = Limits(**{limit.name: options.pop(limit.name) for limit in fields(Limits)})
    folder = Path(model).resolve()
    names = (
        name or (folder.parent.name if folder.name == "model" else folder.name),
        model,
        "stepaudio",
    )

    with _listen(host, port) as listener:
        loaded = StepAudio.from_pretrained(model, **options)
        with needing_extra("serve"):
            app = make_app(loaded, Settings(names, saved, api_key, limits, playground))
        address = f"[{host}]" if ":" in host else host
        print(f"Serving {names[0]!r} at http://{address}:{listener.getsockname()[1]}", flush=True)
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=5)
        uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, OverflowError) as error:
        raise ConfigError(
            f"Cannot listen on {host}, port {port} ({error}). Choose another --port."
        ) from error
