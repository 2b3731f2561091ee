from typing import Any

import torch
from torch import Tensor

from stepaudio.codecs import CodecStream

CONTEXT = 8
"""More frames than the convolutions before the LSTM, or those after it, look back on."""


class EncodecStream(CodecStream):
    """Carries the LSTM's state, and runs the convolutions again over the last few frames.

    EnCodec pads a clip's start with its mirror image, so the first sound has to wait.
    """

    def __init__(self, model: Any, device: torch.device) -> None:
        self._quantizer, self._device = model.quantizer, device
        self._entry, recurrent, *_ = model.decoder.model
        self._lstm, self._rest = recurrent.lstm, model.decoder.model[2:]
        self._waiting: list[Tensor] = []
        self._state: tuple[Tensor, Tensor] | None = None
        self._past: dict[str, Tensor] = {}

    def decode(self, codes: Tensor) -> Tensor:
        self._waiting.append(codes.to(self._device))
        if self._state is None and sum(map(len, self._waiting)) < CONTEXT:
            return torch.zeros(0, device=self._device)
        return self.flush()

    @torch.no_grad()
    def flush(self) -> Tensor:
        if not (frames := sum(map(len, self._waiting))):
            return torch.zeros(0, device=self._device)
        codes, self._waiting = torch.cat(self._waiting), []
        with torch.autocast(self._device.type, enabled=False):
            latents = self._after_past("latents", self._quantizer.decode(codes.T[:, None]))
            x = self._entry(latents)[..., -frames:].permute(2, 0, 1)
            remembered, self._state = self._lstm(x, self._state)
            x = self._after_past("states", (x + remembered).permute(1, 2, 0))
            return self._rest(x).view(x.shape[-1], -1)[-frames:].flatten()

    def _after_past(self, name: str, x: Tensor) -> Tensor:
        x = torch.cat([self._past[name], x], -1) if name in self._past else x
        self._past[name] = x[..., -CONTEXT:]
        return x
