"""A real server on loopback, in a thread."""

import socket
import threading
import time
from contextlib import contextmanager

import uvicorn

from stepaudio.serve import Settings, make_app


@contextmanager
def served(model, **settings):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        # A small buffer lets a client that stops reading hold the server up at once.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 8192)
        app = make_app(model, Settings(**{"playground": False} | settings))
        server = uvicorn.Server(
            uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1)
        )
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            until(lambda: server.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
