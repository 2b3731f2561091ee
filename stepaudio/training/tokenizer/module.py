"""The LightningModule that trains the report's tokenizer."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch
from lightning import Callback
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import AdamW, Optimizer

from stepaudio.codecs import Codec, load_codec
from stepaudio.codecs.paper import StepAudioCodec
from stepaudio.codecs.paper.quantizer import Quantized
from stepaudio.curriculum import cosine_rate
from stepaudio.errors import ConfigError
from stepaudio.files import atomic
from stepaudio.layers import Linear
from stepaudio.layers.spectra import MelDistance
from stepaudio.metrics import CodebookUse
from stepaudio.registry import Spec, build
from stepaudio.training.gradients import clip_by_part
from stepaudio.training.module import Training
from stepaudio.training.muon import Muon
from stepaudio.training.optimizers import MUON_GAIN
from stepaudio.training.tokenizer.callbacks import DecoderOnly, Reconstructions
from stepaudio.training.tokenizer.data import ExcerptData, Excerpts
from stepaudio.training.tokenizer.discriminators import Discriminator, contest


@dataclass
class LossWeights:
    mel: float = 45.0
    commitment: float = 1.0
    distillation: float = 5.0
    adversarial: float = 1.0
    feature: float = 2.0
    discriminator: float = 1.0


class TokenizerTraining(Training):
    """Trains a `StepAudioCodec`, and writes it to the run's folder `codec`.

    Args:
        codec: `{name: stepaudio, ...}` with its options, or a subclass.
        init_from: Instead, a codec folder to go on from.
        discriminators: Short names or class paths, each alone or under `name` beside its options.
        weights: Of the losses.
        steps: The length of the run.
        learning_rate: Its peak. A cosine takes it to a twentieth.
        warmup: The share of the run in which it rises.
        muon: Train the decoder's hidden matrices with Muon, which learns faster in short runs.
        quantizer_dropout: The share of excerpts that are decoded from a random number of codebooks.
        adversarial_from: The share of the run after which the discriminators take part.
        adversarial_share: The share of each batch that they see.
        decoder_only_from: The share of the run after which only the decoder learns.
        max_gradient_norm: Where the codec's gradient, and the discriminators', is clipped.
        trust_code: Import the class that `init_from` names, even if it is not installed.
    """

    data_class = ExcerptData
    product = "codec"
    headlines: ClassVar = {"mel": "loss/mel", "held out": "held_out/mel", "c0": "perplexity/00"}

    def __init__(
        self,
        codec: Spec | None = None,
        init_from: str | None = None,
        discriminators: tuple[Spec, ...] = ("multi_period", "multi_resolution"),
        weights: LossWeights | None = None,
        steps: int = 400_000,
        learning_rate: float = 2e-4,
        warmup: float = 0.01,
        muon: bool = False,
        quantizer_dropout: float = 0.5,
        adversarial_from: float = 0.0,
        adversarial_share: float = 1.0,
        decoder_only_from: float = 0.8,
        max_gradient_norm: float = 10.0,
        trust_code: bool = False,
    ) -> None:
        super().__init__()
        if codec is None and init_from is None:
            raise ConfigError("Give the model a `codec`, or --model.init_from FOLDER.")
        shares = (warmup, quantizer_dropout, adversarial_from, adversarial_share, decoder_only_from)
        if not (0 <= min(shares) <= max(shares) <= 1 and steps > 0 and learning_rate > 0):
            raise ConfigError("The model's shares must be 0 to 1, and its steps and rate above 0.")
        self.codec_spec = codec
        self.init_from = init_from
        self.discriminator_specs = list(discriminators)
        self.weights = weights or LossWeights()
        self.steps = steps
        self.learning_rate = learning_rate
        self.warmup = warmup
        self.muon = muon
        self.quantizer_dropout = quantizer_dropout
        self.adversarial_from = adversarial_from
        self.adversarial_share = adversarial_share
        self.decoder_only_from = decoder_only_from
        self.max_gradient_norm = max_gradient_norm
        self.trust_code = trust_code
        self.decoder_only = False

    @property
    def phase(self) -> str:
        return "Decoder only" if self.decoder_only else "Tokenizer"

    def setup(self, stage: str) -> None:
        data: ExcerptData = self.trainer.datamodule  # type: ignore[attr-defined]
        self.allow_only_ddp()
        torch.manual_seed(data.seed)
        if self.init_from is None:
            codec = build(Codec, self.codec_spec or "")
        else:
            codec = load_codec(Path(self.init_from), trust_code=self.trust_code)
        if not isinstance(codec, StepAudioCodec):
            raise ConfigError(
                f"Only the codec `stepaudio` trains here, not {type(codec).__name__}."
            )
        self.codec = codec
        width = codec.quantizer.up.shape[-1]
        self.distillation = nn.Sequential(
            nn.Linear(width, width), nn.GELU(), nn.Linear(width, codec.stride * codec.ssl.width)
        )
        self.discriminators = nn.ModuleList(
            build(Discriminator, s) for s in self.discriminator_specs
        )
        self.mel_distance = MelDistance(codec.sample_rate)
        data.attach(codec, self.trainer.strategy.root_device, self.product_dtype)
        self.plan_steps(self.steps)

    def configure_callbacks(self) -> list[Callback]:
        return [DecoderOnly(self.decoder_only_from), Reconstructions()]

    def configure_optimizers(self) -> list[Optimizer]:
        layers = self.codec.decoder.modules() if self.muon else ()
        hidden = [layer.weight for layer in layers if isinstance(layer, Linear)]
        others = [p for p in self.parameters() if p.requires_grad and p not in set(hidden)]
        optimizers: list[Optimizer] = [AdamW(others, betas=(0.8, 0.99), weight_decay=0, fused=True)]
        if hidden:
            group = {"params": hidden, "gain": MUON_GAIN}
            optimizers.append(Muon([group], weight_decay=0.01))
        return optimizers

    def training_step(self, excerpts: Excerpts) -> None:
        real, (dropped, depth) = excerpts.waveform, excerpts.dice.T
        count = self.codec.num_codebooks
        depths = (1 + (depth * count).long()).where(dropped < self.quantizer_dropout, count)
        with torch.set_grad_enabled(not self.decoder_only):
            quantized, features = self._quantize(excerpts, depths[:, None])
        made = self._decode(quantized.latents)

        losses = {"mel": self.mel_distance(made, real).mean()}
        if not self.decoder_only:
            regressed = self.distillation(quantized.latents).view_as(features)
            losses["distillation"] = F.mse_loss(regressed.float(), features)
            losses["commitment"] = self.codec.quantizer.commitment(quantized)
        if len(self.discriminators) and self.global_step >= self.adversarial_from * self.steps:
            seen = max(round(self.adversarial_share * len(real)), 1)
            losses |= contest(self.discriminators, made[:seen], real[:seen])._asdict()
        weighted = [getattr(self.weights, name) * loss for name, loss in losses.items()]
        self.manual_backward(torch.stack(weighted).sum())

        means = (
            self.sum_over_ranks(torch.stack([*losses.values()]).detach()) / self.trainer.world_size
        )
        figures = {f"loss/{name}": mean for name, mean in zip(losses, means.tolist(), strict=True)}
        with torch.autocast(self.device.type, enabled=False):
            self.log_dict(figures | self._update(quantized, sum(figures.values())), batch_size=1)

    def validation_step(self, excerpts: Excerpts) -> Tensor:
        codec, real = self.codec, excerpts.waveform
        codes = self._quantize(excerpts, None)[0].codes
        figures = {}
        for depth in sorted({1, min(4, codec.num_codebooks), codec.num_codebooks}):
            made = self._decode(codec.quantizer.latents_of(codes[..., :depth]))
            name = "held_out/mel" if depth == codec.num_codebooks else f"held_out/mel_of_{depth}"
            figures[name] = self.mel_distance(made, real).mean()
        use = CodebookUse(codec.num_codebooks, codec.codebook_size).to(self.device)
        for name, values in use(codes).items():
            figures |= {f"{name}/{level:02}": value for level, value in enumerate(values)}
        self.log_dict(figures, batch_size=1)
        return made

    def export(self, folder: Path) -> None:
        if self.trainer.is_global_zero:
            with atomic(folder) as draft:
                self.codec.save(draft)

    def identity(self) -> dict[str, Any]:
        codec = self.init_from or self.codec_spec
        return {"codec": codec, "discriminators": self.discriminator_specs, "muon": self.muon}

    def _quantize(self, excerpts: Excerpts, depths: Tensor | None) -> tuple[Quantized, Tensor]:
        codec, features = self.codec, excerpts.features
        if features is None:
            features = codec.ssl(excerpts.waveform, codec.sample_rate)
        return codec.quantizer(codec.encoder(excerpts.waveform, features), depths), features

    def _decode(self, latents: Tensor) -> Tensor:
        return self.codec.decoder(latents, self.codec.decoder.start())

    def _update(self, quantized: Quantized, loss: float) -> dict[str, float]:
        sides = [
            [*self.codec.parameters(), *self.distillation.parameters()],
            [*self.discriminators.parameters()],
        ]
        norm = clip_by_part(sides, self.max_gradient_norm)
        if not math.isfinite(norm + loss):
            raise self.stop_as_not_finite()
        step, peak = self.global_step, self.learning_rate
        rate = cosine_rate(peak, peak / 20, self.warmup, step, self.steps)
        self.set_rates(rate)
        self.step_optimizers()
        figures = {"optimizer/gradient_norm": norm, "optimizer/learning_rate": rate}
        if not self.decoder_only:
            # In the order of the whole step, so that every rank makes the same update.
            queries, codes = (
                self._of_all_ranks(x) for x in (quantized.queries.detach(), quantized.codes)
            )
            random = torch.Generator().manual_seed(step)
            figures["codes_revived"] = float(self.codec.quantizer.update(queries, codes, random))
        return figures

    def _of_all_ranks(self, x: Tensor) -> Tensor:
        if self.trainer.world_size > 1:
            x = self.trainer.strategy.all_gather(x).transpose(0, 1).flatten(0, 1)
        return x.flatten(0, 1)
