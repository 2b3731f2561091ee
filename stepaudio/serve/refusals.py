"""Errors in the shape of OpenAI's."""

import json

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

KINDS = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
LONGEST_MESSAGE = 1000


class Refusal(HTTPException):
    def __init__(
        self, message: str, param: str | None = None, status: int = 400, code: str | None = None
    ) -> None:
        super().__init__(status, message)
        self.param = param
        self.code = code


def response_for(error: Exception) -> Response:
    """For a `Refusal`, one of the framework's errors, or one of the library's."""
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        param = ".".join(map(str, first["loc"][1:])) if first["type"] != "json_invalid" else ""
        problem = (
            "This server has no such parameter"
            if first["type"] == "extra_forbidden"
            else first["msg"]
        )
        error = Refusal(f"{param or 'The body'}: {problem}.", param or None)
    elif not isinstance(error, HTTPException):
        error = Refusal(str(error))
    body = {
        "message": error.detail[:LONGEST_MESSAGE],
        "type": KINDS.get(error.status_code, "invalid_request_error"),
        "param": getattr(error, "param", None),
        "code": getattr(error, "code", None),
    }
    extra = {401: {"WWW-Authenticate": 'Basic realm="stepaudio"'}, 429: {"Retry-After": "1"}}
    headers = extra.get(error.status_code, error.headers)
    return Response(json.dumps({"error": body}), error.status_code, headers, "application/json")
