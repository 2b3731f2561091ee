"""Several `fit` runs in one launch, since starting a rank costs more than a tiny run does.

    torchrun --nproc-per-node N ranks.py RUNS.json

Each run's error, or null, goes to RUNS.json.RANK.
"""

import json
import os
import signal
import sys
from pathlib import Path

import torch
from lightning import Callback

from stepaudio import StepAudioError
from stepaudio import metrics as m
from stepaudio.workflows.fit import fit


class SignalOneRank(Callback):
    def __init__(self, step: int):
        self.step = step

    def on_before_backward(self, trainer, *_):
        if trainer.global_step == self.step - 1 and trainer.global_rank == 1:
            os.kill(os.getpid(), signal.SIGTERM)


class PoisonOneRank(Callback):
    def on_train_batch_end(self, trainer, module, *_):
        if trainer.global_rank == 1:
            module.model.input_scale.fill_(torch.nan)


class CompareRanks(Callback):
    def on_train_batch_end(self, trainer, module, *_):
        own = torch.nn.utils.parameters_to_vector(module.model.parameters()).detach()
        assert torch.equal(*module.all_gather(own)[[0, -1]])


class CompareMetrics(Callback):
    """Each rank gives every metric its own part, and gets the value of the whole."""

    def on_train_start(self, trainer, module):
        vectors = torch.randn(2, 2, 5, 3, generator=torch.Generator().manual_seed(0))
        texts = [(["a b c d x"], ["a b c d e"]), (["a b c d e f g"], ["a b c d e f h i j"])]
        cases = [
            *((metric, texts) for metric in (m.ErrorRate, m.CharacterErrorRate, m.Bleu)),
            *((metric, vectors) for metric in (m.Similarity, m.FrechetDistance)),
            (m.Share, [([True],), ([False, False, True],)]),
            (m.InstructionScore, [("APS", [True, False]), ("RP", [True])]),
            (lambda: m.Arena("xyz"), [("x", "y"), ("z", "x", True)]),
        ]
        for make, parts in cases:
            shared, alone = make(), make()
            alone.distributed_available_fn = lambda: False
            shared.update(*parts[trainer.global_rank])
            for part in parts:
                alone.update(*part)
            torch.testing.assert_close(shared.compute(), alone.compute())


if __name__ == "__main__":
    errors = {}
    for name, arguments in json.loads(Path(sys.argv[1]).read_text()).items():
        try:
            fit(arguments)
            errors[name] = None
        except StepAudioError as error:
            errors[name] = str(error)
        torch.distributed.barrier()
    Path(f"{sys.argv[1]}.{os.environ['RANK']}").write_text(json.dumps(errors))
    torch.distributed.destroy_process_group()
