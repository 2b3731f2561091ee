from collections.abc import Sequence

import torch
from transformers import AutoModelForCTC, AutoProcessor

from stepaudio.audio import Audio
from stepaudio.judges.base import Recogniser
from stepaudio.judges.local import Pretrained

# The model misses sounds at the very edges of its input.
MARGIN_SECONDS = 0.125


class CTC(Recogniser):
    """wav2vec 2.0 and its like. It knows one language, and its cost follows a clip's length."""

    def __init__(
        self,
        pretrained: str = "facebook/wav2vec2-base-960h",
        device: str | torch.device | None = None,
    ) -> None:
        self._own = Pretrained(AutoModelForCTC, AutoProcessor, pretrained, device)

    @torch.inference_mode()
    def transcribe(self, clips: Sequence[Audio], language: str | None = None) -> list[str]:
        # Padding would change what these models hear, so clips go one by one.
        own = self._own
        logits = (own.model(**own.features([clip], MARGIN_SECONDS)).logits[0] for clip in clips)
        return [own.processor.decode(row.argmax(-1)).lower() for row in logits]
