from collections.abc import Sequence

import torch

from stepaudio.audio import Audio, is_silent
from stepaudio.generation.api import StepAudio
from stepaudio.judges import Captioner, Recogniser


class ModelJudge(Recogniser, Captioner):
    """A stepaudio model that has learnt to listen, from a folder or the hub."""

    def __init__(self, pretrained: str, device: str | torch.device | None = None) -> None:
        self._model = StepAudio.from_pretrained(pretrained, device=device)

    def transcribe(self, clips: Sequence[Audio], language: str | None = None) -> list[str]:
        audible = [clip for clip in clips if not is_silent(clip.waveform)]
        heard = dict(zip(audible, self._model.transcribe(audible), strict=True))
        return [heard.get(clip, "") for clip in clips]

    def caption(self, clips: Sequence[Audio]) -> list[str]:
        return ["silence" if is_silent(c.waveform) else self._model.caption(c) for c in clips]
