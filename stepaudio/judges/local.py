"""What the judges that run on transformers have in common."""

from typing import Any

import torch
from torch.nn import functional as F

from stepaudio.audio import Audio
from stepaudio.devices import choose_device, has_fast_bfloat16
from stepaudio.hub import from_hub, load_pretrained, loading


class Pretrained:
    """A published model and its `processor`, in bfloat16 where that is fast and `narrow`."""

    def __init__(
        self,
        model_class: Any,
        processor_class: Any,
        pretrained: str,
        device: str | torch.device | None,
        narrow: bool = True,
    ) -> None:
        self.device = choose_device(device)
        self.dtype = torch.bfloat16 if narrow and has_fast_bfloat16(self.device) else torch.float32
        with loading(what := f"the judge {pretrained!r}"):
            self.processor = from_hub(processor_class.from_pretrained, pretrained)
        self.model = load_pretrained(model_class, pretrained, what, dtype=self.dtype)
        self.model.to(self.device)

    def features(self, clips: list[Audio], margin: float = 0.0, **options: Any) -> Any:
        """The model's inputs, with `margin` seconds of silence around each clip."""
        extractor = getattr(self.processor, "feature_extractor", self.processor)
        rate = extractor.sampling_rate
        silence = (round(margin * rate),) * 2
        waveforms = [F.pad(clip.resampled(rate).waveform, silence).numpy() for clip in clips]
        inputs = extractor(waveforms, sampling_rate=rate, return_tensors="pt", **options)
        return inputs.to(device=self.device, dtype=self.dtype)
