import logging
from collections.abc import Sequence

import torch
from torch import Tensor

from stepaudio.errors import PromptError
from stepaudio.layouts import Example, Layout, Reference
from stepaudio.prompt import Prompt, Speaker, Words
from stepaudio.tokenizer import TextTokenizer

log = logging.getLogger(__name__)


class CsmLayout(Layout):
    """Turns of `[speaker]text`, each followed by its frames and a closing frame of one value.

    Args:
        table_size: The rows of each table, which has a few more than the codec has codes.
        end_code: The value of the closing frame.
    """

    has_c0_rows = False
    ties_to_codec = False

    def __init__(
        self,
        tokenizer: TextTokenizer,
        text_size: int,
        num_codebooks: int,
        codebook_size: int,
        table_size: int = 2051,
        end_code: int = 0,
    ) -> None:
        super().__init__(tokenizer, text_size, num_codebooks, codebook_size)
        self.table_size = table_size
        self.end_code = end_code

    def speak(
        self,
        prompt: Prompt,
        codes: Tensor | None = None,
        references: Sequence[Reference] = (),
        ended: bool = True,
    ) -> Example:
        speakers = {event.name for event in prompt.script if isinstance(event, Speaker)}
        words = [event.text for event in prompt.script if isinstance(event, Words)]
        if codes is None:
            _require_plain(prompt, speakers, references)
        # The voices that a request gives are numbered, so any name can call them.
        labels = {reference.speaker: str(number) for number, reference in enumerate(references)}
        parts = []
        for reference in references:
            parts += [self._turn(labels[reference.speaker], reference.text or "")]
            parts += [self.frames(reference.codes), self._closing(supervised=False)]
        shared = sum(map(len, parts))
        speaker = next(iter(speakers), None)
        parts.append(
            self._turn(labels.get(speaker) or labels.get(None) or speaker or "0", " ".join(words))
        )
        if codes is not None:
            parts.append(self.frames(codes, supervised=True))
            parts += [self._closing(supervised=True)] if ended else []
        return Example.join(parts, shared)

    def ends(self, token: int, frame: Sequence[int]) -> bool:
        # As in transformers, the last code may be anything.
        return all(code == self.end_code for code in frame[:-1])

    def _turn(self, speaker: str, text: str) -> Example:
        ids = self.tokenizer.encode(f"[{speaker}]{text}")
        return self.tokens([*self.tokenizer.opening, *ids, self.tokenizer.end])

    def _closing(self, supervised: bool) -> Example:
        return self.frames(torch.full((1, self.num_codebooks), self.end_code), supervised)


def _require_plain(prompt: Prompt, speakers: set[str], references: Sequence[Reference]) -> None:
    """Training leaves out what CSM has no place for. A request that asks for it is refused."""
    if (
        prompt.roles
        or prompt.director
        or not all(isinstance(e, Speaker | Words) for e in prompt.script)
    ):
        raise PromptError("CSM takes no ROLE, DIRECTOR, (style) or [sound]. Give it words alone.")
    if len(speakers) > 1:
        raise PromptError("CSM says one speaker's turn at a time. Generate each by itself.")
    if not all(reference.text for reference in references):
        log.warning("CSM was trained on clips with their words. Give the voice its `text`.")
