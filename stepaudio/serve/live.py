"""A response that is made while it is sent, and is given up with its client."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

import anyio
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from stepaudio.errors import StepAudioError
from stepaudio.serve.refusals import Refusal, response_for


class Live(StreamingResponse):
    """The status waits for the first piece, so whatever `pieces` refuses before it is a 4xx."""

    def __init__(
        self, pieces: AsyncGenerator[bytes], media_type: str, stall_seconds: float
    ) -> None:
        super().__init__(pieces, headers={"Cache-Control": "no-store"}, media_type=media_type)
        self._pieces = pieces
        self._stall_seconds = stall_seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with anyio.create_task_group() as group:

            async def watch() -> None:
                await self.listen_for_disconnect(receive)
                group.cancel_scope.cancel()

            group.start_soon(watch)
            async with aclosing(self._pieces):
                if refusal := await self._pour(send):
                    await refusal(scope, receive, send)
            group.cancel_scope.cancel()

    async def _pour(self, send: Send) -> Response | None:
        try:
            piece = await anext(self._pieces, None)
        except (Refusal, StepAudioError) as error:
            return response_for(error)
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        while piece is not None:
            with anyio.move_on_after(self._stall_seconds) as patience:
                await send({"type": "http.response.body", "body": piece, "more_body": True})
            if patience.cancelled_caught:
                return None
            piece = await anext(self._pieces, None)
        await send({"type": "http.response.body"})
        return None
