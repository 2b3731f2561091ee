"""The LightningModule that takes an LLM through a curriculum."""

import math
import zlib
from pathlib import Path
from typing import Any, ClassVar

import torch
from lightning import Callback
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor, distributed, nn

from stepaudio.adaptors import Adaptor
from stepaudio.codecs import Codec
from stepaudio.curriculum import Moment, Stage
from stepaudio.data.packing import Step
from stepaudio.errors import ConfigError
from stepaudio.generation.requests import check_guidance
from stepaudio.layers import Codebooks, Sampling
from stepaudio.layouts import Batch, Layout
from stepaudio.model import Model, compute_losses, load_model, outline_model, save_model
from stepaudio.predictors import Predictor
from stepaudio.registry import Spec, check
from stepaudio.training.data import CurriculumData
from stepaudio.training.fsdp import FSDP2Strategy
from stepaudio.training.gradients import clip_by_part
from stepaudio.training.module import Training
from stepaudio.training.monitors import AudioSamples, Throughput
from stepaudio.training.optimizers import make_optimizers, muon_parts
from stepaudio.training.runner import Runner
from stepaudio.training.stages import Detach, Freeze, LearningRate, ResidualWeight
from stepaudio.training.tally import Tally


class Pretraining(Training):
    """Minimises `L_tok + λ·L_sp` over the stages of a `CurriculumData`, whose codec it takes.

    A component is a short name or class path, alone or under `name` beside its options.

    Args:
        backbone: The language model.
        adaptor: What maps a frame's summed embeddings into the backbone.
        predictor: What predicts the residual codes.
        layout: How prompts and audio become positions.
        free_rows: Give each code rows of its own, beside those tied to the codec's vectors.
        init_from: A model folder to take components, layout, tokenizer and weights from.
        sampling: The trained model's default sampling.
        muon: The parts whose hidden matrices train with Muon rather than AdamW.
        weight_decay: For the backbone's matrices. New modules have none.
        max_gradient_norm: Where each part's gradient is clipped.
        trust_code: Import the classes that `init_from` names, even if they are not installed.
        recompute: Keep only each block's input, and run it again in the backward pass.
        compile: Run the blocks through `torch.compile`. On a CPU this needs a C++ compiler.
        guidance: The trained model's default guidance. Unless it is 1, a task that speaks and has
            no `drop_prompt` above 0 leaves out a tenth of its prompts.
    """

    data_class = CurriculumData
    headlines: ClassVar = {
        "L_tok": "loss/token",
        "L_sp": "loss/residual",
        "text": "held_out_task/text",
    }

    def __init__(
        self,
        backbone: Spec | None = None,
        adaptor: Spec = "rvq",
        predictor: Spec = "depth",
        layout: Spec = "script",
        free_rows: bool = True,
        init_from: str | None = None,
        sampling: Sampling | None = None,
        muon: list[str] | None = None,
        weight_decay: float = 0.01,
        max_gradient_norm: float = 1.0,
        trust_code: bool = False,
        recompute: bool = False,
        compile: bool = False,
        guidance: float | None = None,
    ) -> None:
        super().__init__()
        if backbone is None and init_from is None:
            raise ConfigError("Give the model a `backbone`, or --model.init_from MODEL.")
        for base, spec in ((Adaptor, adaptor), (Predictor, predictor), (Layout, layout)):
            # A mistake in these must not wait for the LLM to load.
            check(base, spec, base.context)
        check_guidance(guidance)
        self.components: dict[str, Any] = {
            "backbone": backbone,
            "adaptor": adaptor,
            "predictor": predictor,
            "layout": layout,
            "free_rows": free_rows,
        }
        self.init_from = init_from
        self.sampling = sampling
        self.guidance = guidance
        self.muon = muon_parts(muon)
        self.weight_decay = weight_decay
        self.max_gradient_norm = max_gradient_norm
        self.trust_code = trust_code
        self.recomputes = recompute
        self.compiles = compile
        self.held_out_at_start: dict[str, float] = {}
        self.detach = False
        self.residual_weight = 1.0

    @property
    def data(self) -> CurriculumData:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    @property
    def moment(self) -> Moment:
        """The step that is about to be taken, or the last one."""
        return self.data.schedule[min(self.global_step, len(self.data.schedule) - 1)]

    @property
    def phase(self) -> str:
        moment = self.data.schedule[self.global_step - 1]
        return f"Stage {moment.index + 1} {moment.stage.name}"

    def narrows(self, mixed: bool, sharded: bool) -> bool:
        """Whether the large matrices of `init_from` never train, and may be held in bfloat16."""
        return False

    def setup(self, stage: str) -> None:
        torch.manual_seed(self.data.seed)
        sharded = isinstance(self.trainer.strategy, FSDP2Strategy)
        self._narrow = self.narrows(self.product_dtype == torch.bfloat16, sharded)
        self.model, codec = self._build()
        # Outside the module tree, the codec stays out of checkpoints, DDP and train mode.
        self.__dict__["codec"] = codec
        self.codec: Codec
        profile = self.model.profile
        self._set_guidance()
        self.data.attach(self.model, codec)
        if self.init_from is None:
            profile.skills = []
        profile.sampling = self.sampling or profile.sampling
        self.data.describe(profile)
        self.plan_steps(len(self.data.schedule))
        self._groups = self._context_groups()

    def outline(self, codes: Codebooks) -> Model:
        """Build the model with shapes and no weights, in place of `setup`."""
        if self.init_from is None:
            self.model = Model.outline(codes, **self.components)
        else:
            self.model = outline_model(self.init_from, codes, trust_code=self.trust_code)
        self._set_guidance()
        self.adapt(self.model)
        return self.model

    def adapt(self, model: Model) -> None:
        """Add what only training needs, before the model is sharded or compiled."""

    def configure_model(self) -> None:
        self.__dict__["runner"] = Runner(self.model)
        self.runner: Runner
        self.adapt(self.model)
        if self.recomputes:
            self.runner.recompute_blocks()
        if self.compiles:
            self.runner.compile_blocks()
        if isinstance(strategy := self.trainer.strategy, FSDP2Strategy):
            self.runner.shard(strategy.mesh, self.product_dtype)

    def configure_callbacks(self) -> list[Callback]:
        return [Freeze(), Detach(), ResidualWeight(), LearningRate(), Throughput(), AudioSamples()]

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        return make_optimizers(self.model, self.weight_decay, self.muon)

    def training_step(self, step: Step) -> dict[str, int]:
        moment, tally = self.moment, self._tally()
        counts = self.sum_over_ranks(step.counts()) // step.sharing
        # Dropout depends on the step alone, so a resumed run repeats an unbroken one.
        torch.manual_seed(hash((self.data.seed, self.global_step, self.global_rank)))
        for batch in step.batches:
            loss = self.runner(self._loss, batch, step.sharing, tally, counts)
            with self.gradient_sync(batch is step.batches[-1]):
                # Both strategies average the ranks' gradients, but each is a part of the mean.
                self.manual_backward(loss * self.trainer.world_size)
        figures = tally.means(self.sum_over_ranks)
        # The weights' bfloat16 copies can make room for the optimizer.
        torch.clear_autocast_cache()
        with torch.autocast(self.device.type, enabled=False):
            norm = clip_by_part(self.model.parts().values(), self.max_gradient_norm)
            # Every rank has the same figures, so all stop together.
            if not math.isfinite(norm + sum(figures.values())):
                raise self.stop_as_not_finite()
            self.step_optimizers()
        figures |= {"optimizer/gradient_norm": norm, "schedule/stage": moment.index + 1.0}
        self.log_dict(figures, batch_size=1)
        return {"positions": int(counts[0])}

    def validation_step(self, step: Step) -> None:
        self.log_dict(self._held_out_losses(step), batch_size=1)

    def on_train_start(self) -> None:
        # A checkpoint brings back its own settings of the optimizers, but the recipe's stand.
        for optimizer, asked in zip(
            self.trainer.optimizers, self.configure_optimizers(), strict=True
        ):
            for group, settings in zip(optimizer.param_groups, asked.param_groups, strict=True):
                group.update(settings)
        # Before anything is frozen, even on a resume: FSDP2 notes what trains in its first pass.
        self.eval()
        with torch.no_grad(), self.trainer.precision_plugin.val_step_context():
            step = move_data_to_device(self.data.held_out_step(), self.device)
            figures = self._held_out_losses(step)
        if self.global_step == 0:
            # The original LLM's text loss is the line that later values are read against.
            self.held_out_at_start = figures
            for logger in self.loggers:
                logger.log_metrics(self.held_out_at_start, 0)
        self.train()

    def learning_parts(self) -> dict[str, list[nn.Parameter]]:
        """The parameters that a stage's `train` can reach, by part."""
        return self.model.parts()

    def learning_in(self, stage: Stage) -> set[nn.Parameter]:
        parts = self.learning_parts()
        return {p for part in parts if stage.train.get(part) for p in parts[part]}

    def plain_model(self) -> Model:
        """The model as users load it, whole on rank 0. Every rank must call this."""
        return self.runner.plain(keep=self.trainer.is_global_zero)

    def export(self, folder: Path) -> None:
        model = self.plain_model()
        if self.trainer.is_global_zero:
            model.profile.steps = self.global_step
            save_model(model, self.codec, folder, replace=True)

    def identity(self) -> dict[str, Any]:
        return self.model.components() | {
            # As the recipe gives it: a library's full config of a model differs between releases.
            "backbone": self.init_from or self.components["backbone"],
            "tokenizer": zlib.crc32(self.model.layout.tokenizer.backend.to_str().encode()),
            "codec": self.data.corpus.stores[0].fingerprint,
            "muon": self.muon,
        }

    def _loss(
        self, model: Model, batch: Batch, sharing: int, tally: Tally, counts: Tensor
    ) -> Tensor:
        """This batch's part of the step's `L_tok + λ·L_sp`."""
        leading = self.data.leading_codebooks
        losses = compute_losses(model, batch, self.detach, self._groups.get(sharing), leading)
        tally.add(losses)
        _, targets, frames = counts.clamp(min=1)
        if leading:
            # Every code that is scored counts alike, so the later codebooks count for less.
            frames = frames / self.data.predictor_share
        residual = (losses.residual.sum() + losses.leading.sum()) / frames
        return losses.token.sum() / targets + self.residual_weight * residual

    def _held_out_losses(self, step: Step) -> dict[str, float]:
        tally, counts = self._tally(), step.counts()
        for batch in step.batches:
            self.runner(self._loss, batch, step.sharing, tally, counts)
        self.runner.rest()
        return {f"held_out_{k}": mean for k, mean in tally.means(self.sum_over_ranks).items()}

    def _context_groups(self) -> dict[int, distributed.ProcessGroup]:
        """For each number of ranks that share sequences in some stage, this rank's group."""
        sizes = {stage.sharing(self.trainer.world_size) for stage in self.data.stages} - {1}
        if sizes and not self.model.backbone.takes_attention:
            raise ConfigError(
                "This backbone mixes positions in its own way, so devices cannot share a "
                "sequence. Set every stage's `context_ranks` to 1."
            )
        return {size: distributed.new_subgroups(size)[0] for size in sorted(sizes)}

    def _build(self) -> tuple[Model, Codec]:
        if self.init_from is None:
            codec = self.data.load_codec()
            return Model.assemble(codec, **self.components), codec
        model, codec = load_model(self.init_from, trust_code=self.trust_code, narrow=self._narrow)
        self.data.corpus.stores[0].require_codec(codec, self.init_from)
        return model, codec

    def _set_guidance(self) -> None:
        if self.guidance is not None:
            self.model.profile.guidance = self.guidance

    def _tally(self) -> Tally:
        return Tally(self.data.mixture.names, self.codec.num_codebooks, self.device)
