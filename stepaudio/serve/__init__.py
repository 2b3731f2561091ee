"""An HTTP server in the shape of OpenAI's audio API, with a playground."""

from stepaudio.serve.app import make_app
from stepaudio.serve.settings import Limits, Settings

__all__ = ["Limits", "Settings", "make_app"]
