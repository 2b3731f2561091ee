"""Reading prompts into the cache, several at once, with their shared openings remembered."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from stepaudio.layers import Cache
from stepaudio.layouts import Example
from stepaudio.model import Model

POSITIONS_AT_ONCE = 512
PREFIXES_KEPT = 8


class Prefill:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._prefixes: OrderedDict[bytes, Cache] = OrderedDict()

    def __call__(self, prompts: Sequence[Example], cache: Cache, first_row: int) -> Tensor:
        """Fill a row for each prompt, from `first_row` on, and return each one's last state."""
        states = []
        for group in _groups(prompts):
            for row, prompt in enumerate(group, first_row):
                if prompt.shared:
                    cache.copy_row(row, self._prefix(prompt[: prompt.shared]), 0, prompt.shared)
                else:
                    cache.truncate(row)
            rests = [prompt[prompt.shared :] for prompt in group]
            states.append(self._read(rests, cache, first_row))
            for row, prompt in enumerate(group, first_row):
                cache.truncate(row, len(prompt))
            first_row += len(group)
        return torch.cat(states)

    def _read(self, prompts: Sequence[Example], cache: Cache, first_row: int) -> Tensor:
        tokens = pad_sequence([prompt.tokens for prompt in prompts], batch_first=True)
        codes = pad_sequence([prompt.codes for prompt in prompts], batch_first=True)
        tokens = tokens.to(cache.device)
        x = self._model.embed(tokens, codes.to(cache.device))
        rows = slice(first_row, first_row + len(prompts))
        pieces = [
            self._model.step(piece, own, cache.advance(piece.shape[1], rows))
            for piece, own in zip(
                x.split(POSITIONS_AT_ONCE, 1), tokens.split(POSITIONS_AT_ONCE, 1), strict=True
            )
        ]
        return torch.cat(pieces, 1)[range(len(prompts)), [len(prompt) - 1 for prompt in prompts]]

    def _prefix(self, prefix: Example) -> Cache:
        key = torch.cat([prefix.tokens[:, None], prefix.codes], 1).numpy().tobytes()
        if key not in self._prefixes:
            cache = Cache(1, len(prefix), self._model.device)
            self._read([prefix], cache, 0)
            self._prefixes[key] = cache
            if len(self._prefixes) > PREFIXES_KEPT:
                self._prefixes.popitem(last=False)
        self._prefixes.move_to_end(key)
        return self._prefixes[key]


def _groups(prompts: Sequence[Example]) -> Iterator[list[Example]]:
    """Neighbours that start at the same position, and are few or short enough to pad."""
    group: list[Example] = []
    for prompt in prompts:
        padded = (len(group) + 1) * max(len(p) - p.shared for p in (*group, prompt))
        if group and (prompt.shared != group[0].shared or padded > POSITIONS_AT_ONCE):
            yield group
            group = []
        group.append(prompt)
    yield group
