"""What a person watches: progress and speed in the terminal, and sound in TensorBoard."""

import sys
import time
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import TensorBoardLogger
from tqdm.auto import tqdm

from stepaudio.generation import AudioSteps, DecodeLoop, Request, for_decoding
from stepaudio.generation.requests import guided


class Progress(ProgressBar):
    """One bar for the whole run."""

    def __init__(self) -> None:
        super().__init__()
        self._hidden = False

    def disable(self) -> None:
        self._hidden = True

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._bar = tqdm(
            total=trainer.max_steps,
            initial=trainer.global_step,
            unit="step",
            disable=self._hidden,
            mininterval=0.5 if sys.stderr.isatty() else 15,
            smoothing=0.05,
        )

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        shown, figures = pl_module.headlines, trainer.callback_metrics
        values = {label: f"{figures[key]:.2f}" for label, key in shown.items() if key in figures}
        self._bar.set_description(pl_module.phase, refresh=False)
        self._bar.set_postfix(values, refresh=False)
        self._bar.update()

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._bar.close()


class Throughput(Callback):
    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        self._started = time.perf_counter()

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, *_: Any) -> None:
        speed = outputs["positions"] / (time.perf_counter() - self._started)
        pl_module.log("speed/tokens_per_second", speed, batch_size=1)


class AudioSamples(Callback):
    """At each validation, generates one held-out prompt of each task of the stage that speaks."""

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        boards = [logger for logger in trainer.loggers if isinstance(logger, TensorBoardLogger)]
        if not (boards and (requests := self._requests(pl_module))):
            return
        model = pl_module.plain_model()
        if not trainer.is_global_zero:
            return
        # Sharded weights come back on the CPU, and they may not fit whole beside the run.
        device = next(model.parameters()).device
        loop = DecodeLoop(AudioSteps(for_decoding(model, device=device)))
        codec = pl_module.codec
        for name, job in zip(requests, loop.run(requests.values()), strict=True):
            waveform = codec.decode(job.codes[None]).clamp(-1, 1)
            boards[0].experiment.add_audio(
                f"generated/{name}", waveform, trainer.global_step, codec.sample_rate
            )

    def _requests(self, module: Any) -> dict[str, Request]:
        data, model = module.data, module.model
        requests = {}
        # With too few records to hold any out, training prompts are better than silence.
        for number, slot in dict(
            [*data.mixture.slots(module.global_step - 1), *data.held_out]
        ).items():
            name, example = data.mixture.names[number], slot.make()
            frames = (example.supervised & (example.tokens >= model.layout.first_code)).nonzero()
            if len(frames) and name in module.moment.stage.mixture:
                steps = min(2 * len(frames), round(10 * module.codec.frame_rate))
                prompt = example[: int(frames[0])]
                request = Request(prompt, model.profile.sampling, 0, steps, min_steps=1)
                requests[name] = guided(request, model.layout, model.profile.guidance)
        return requests
