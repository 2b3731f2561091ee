"""An HTTP server in the shape of OpenAI's audio API, with a playground."""

from stepaudio.limits import Limits
from stepaudio.serve.app import make_app
from stepaudio.serve.settings import Settings

__all__ = ["Limits", "Settings", "make_app"]
