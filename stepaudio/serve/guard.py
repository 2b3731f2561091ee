"""What a request must pass before any route sees it."""

import base64
import ipaddress
import re
import secrets
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stepaudio.serve.refusals import Refusal, response_for
from stepaudio.serve.settings import Settings

JSON_BYTES = 2**20
UPLOADS = ("/v1/audio/transcriptions", "/gradio_api/upload")
# Gradio has many more routes, and some of them fetch URLs.
ROUTES = re.compile(
    r"/(v1/.*|health|playground/\w+|config|theme\.css|favicon\.ico|manifest\.json"
    r"|(assets|static|svelte)/.*|gradio_api/(queue/(join|data)|run/predict|upload(_progress)?"
    r"|info|heartbeat/\w+|file=(?!\w\w+:).*))?"
)


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class Guard:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._key = settings.api_key
        self._upload_bytes = round(settings.limits.upload_megabytes * 2**20)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        headers, path, received = Headers(scope=scope), scope["path"], 0
        limit = self._upload_bytes if path in UPLOADS else JSON_BYTES
        too_large = Refusal(f"The request is over {limit / 2**20:g} MB. Send less.", status=413)

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise too_large
            return message

        try:
            if path != "/health":
                self._check_sender(headers)
            if not ROUTES.fullmatch(path):
                raise Refusal("There is nothing at this path.", status=404)
            if int(headers.get("content-length", 0)) > limit:
                raise too_large
        except Refusal as refusal:
            return await response_for(refusal)(scope, receive, send)
        return await self._app(scope, counted, send)

    def _check_sender(self, headers: Headers) -> None:
        host, origin = headers.get("host", ""), headers.get("origin")
        # Any web page can make a browser post to loopback, or point a name of its own at it.
        if origin is not None and origin.partition("://")[2] != host:
            raise Refusal("Pages of other sites may not call this server.", status=403)
        if self._key is None:
            if not is_loopback(_name_in(host)):
                raise Refusal("Call this server as localhost, or give it an API key.", status=403)
        elif not secrets.compare_digest(_key_in(headers), self._key.encode()):
            fix = "Send it as `Authorization: Bearer KEY`, or as a browser's password."
            raise Refusal(f"The API key is wrong or missing. {fix}", None, 401, "invalid_api_key")


def _name_in(host: str) -> str | None:
    with suppress(ValueError):
        return urlsplit(f"//{host}").hostname
    return None


def _key_in(headers: Headers) -> bytes:
    scheme, _, value = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    return value.encode("latin-1") if scheme.lower() == "bearer" else b""
