"""Fresh codes for a small corpus: delayed by a part of a frame, a sound gets other codes."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from stepaudio.codecs import Codec
from stepaudio.data.corpus import Corpus
from stepaudio.devices import has_fast_bfloat16

MOST_COPIES = 7
INAUDIBLE = 1e-3
"""The share of a clip's energy under which a delayed end gets no frame of its own."""


@torch.no_grad()
def shifted_copies(corpus: Corpus, codec: Codec, frames: int) -> list[dict[int, Tensor]]:
    """As many copies of the members' codes as fit in `frames`, each delayed by its own amount."""
    members = np.flatnonzero(corpus.members).tolist()
    count = min(frames // int(corpus.column("frames")[members].sum()), MOST_COPIES)
    if not count:
        return []
    sounds = [codec.decode(corpus.codes(index)[None])[0] for index in members]
    dtype = torch.bfloat16 if has_fast_bfloat16(codec.device) else torch.float32
    copies = []
    for number in range(1, count + 1):
        delay = max(round(codec.sample_rate / codec.frame_rate * number / (count + 1)), 1)
        clips = [codec.whole_frames(_delayed(sound, delay)) for sound in sounds]
        codes = (own.cpu() for own in codec.encode_many(clips, dtype))
        copies.append(dict(zip(members, codes, strict=True)))
    return copies


def _delayed(sound: Tensor, samples: int) -> Tensor:
    spills = sound[-samples:].square().sum() > INAUDIBLE * sound.square().sum()
    return F.pad(sound, (samples, 0 if spills else -samples))
