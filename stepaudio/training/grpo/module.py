"""The LightningModule of GRPO."""

import math
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any, ClassVar

import torch
from lightning.pytorch.utilities import rank_zero_warn
from torch import Tensor

from stepaudio.curriculum import PARTS, cosine_rate
from stepaudio.devices import has_fast_bfloat16
from stepaudio.errors import ConfigError, JudgeError
from stepaudio.layers import Sampling
from stepaudio.metrics.rewards import Product, Reward
from stepaudio.model import Model, load_model, save_model
from stepaudio.registry import Spec, build, check
from stepaudio.training.gradients import clip_by_part
from stepaudio.training.grpo.data import PromptData
from stepaudio.training.grpo.groups import COUNTS, Groups
from stepaudio.training.grpo.objective import SUMS, Objective
from stepaudio.training.grpo.rollouts import Replay, Rollout
from stepaudio.training.module import Training
from stepaudio.training.optimizers import make_optimizers, muon_parts


class Reinforcement(Training):
    """GRPO on the model folder `init_from`, whose weights are also the frozen reference.

    Args:
        rewards: The factors of the reward, each a short name or class path, alone or under
            `name` beside its options. By default, `error_penalty` alone.
        steps: How many times to roll out and learn.
        groups: The prompts of one step, over all devices.
        group_size: The takes of each prompt.
        least_spread: A group whose rewards have a smaller standard deviation is dropped.
        refills: How many more prompts may be tried in place of a dropped group.
        updates: Optimizer steps on each step's takes. Clipping acts from the second.
        clip: How far from 1 a code's ratio of probabilities still earns a gradient.
        kl_weight: Of the divergence from the reference.
        residual_weight: Of each residual code beside `c0`.
        train: The parts that learn, each with its multiple of the learning rate; by default all.
        muon: The parts whose hidden matrices train with Muon rather than AdamW.
        sampling: How takes are drawn; by default as the model does. Its default stays as it is.
        max_seconds: The longest take. By default twice a record's clip, or as for `generate`.
        micro_batch_tokens: Positions in one device's pass. It changes memory, not the result.
    """

    data_class = PromptData
    headlines: ClassVar = {"reward": "reward/mean", "KL": "policy/kl", "flat": "groups/flat"}

    def __init__(
        self,
        init_from: str | None = None,
        rewards: list[Spec] | None = None,
        steps: int = 100,
        groups: int = 4,
        group_size: int = 16,
        least_spread: float = 0.02,
        refills: int = 2,
        updates: int = 1,
        clip: float = 0.2,
        kl_weight: float = 0.01,
        residual_weight: float = 1.0,
        learning_rate: float = 1e-6,
        final_learning_rate: float = 1e-7,
        warmup: float = 0.0,
        train: dict[str, float] | None = None,
        muon: list[str] | None = None,
        sampling: Sampling | None = None,
        max_seconds: float | None = None,
        micro_batch_tokens: int = 512,
        max_gradient_norm: float = 1.0,
        trust_code: bool = False,
    ) -> None:
        super().__init__()
        if init_from is None:
            raise ConfigError("Give --model.init_from MODEL, the model folder to reinforce.")
        positive = (steps, groups, group_size - 1, least_spread, updates, clip, learning_rate)
        if min(positive) <= 0 or min(refills, kl_weight, residual_weight) < 0:
            raise ConfigError(
                "Give a group_size of 2 or more; steps, groups, least_spread, updates, clip and "
                "learning_rate above 0; and no negative refills or weight."
            )
        self.rates = train or dict.fromkeys(PARTS, 1.0)
        if self.rates.keys() - set(PARTS) or max(self.rates.values()) <= 0:
            raise ConfigError(f"model.train needs a positive rate for some of: {', '.join(PARTS)}.")
        self.init_from, self.trust_code = init_from, trust_code
        self.rewards = rewards or ["error_penalty"]
        for spec in self.rewards:
            check(Reward, spec, Reward.context)
        self.steps, self.updates = steps, updates
        self.weights = (clip, kl_weight, residual_weight)
        self.needs_reference = kl_weight > 0
        self.schedule = (learning_rate, final_learning_rate, warmup)
        self.muon = muon_parts(muon)
        self.sampling = sampling
        self.grouping = (group_size, groups, refills, least_spread, max_seconds)
        self.micro_batch_tokens, self.max_gradient_norm = micro_batch_tokens, max_gradient_norm

    def setup(self, stage: str) -> None:
        self.allow_only_ddp()
        data: PromptData = self.trainer.datamodule  # type: ignore[attr-defined]
        device = self.trainer.strategy.root_device
        self.model, codec = load_model(self.init_from, trust_code=self.trust_code)
        for store in data.corpus.stores:
            store.require_codec(codec, self.init_from)
        sampling = self.sampling or self.model.profile.sampling
        if not sampling.temperature or sampling.top_k == 1:
            raise ConfigError("Greedy takes are all alike. Give --model.sampling.temperature 0.7.")
        data.attach(self.model, codec)
        reward = Product([build(Reward, spec, device=device) for spec in self.rewards])
        if has_fast_bfloat16(device):
            codec.set_decoder_dtype(self.product_dtype)
        self.groups = Groups(data, codec.to(device), reward, sampling, *self.grouping)
        # Outside the module tree, the reference stays out of checkpoints and DDP.
        frozen = deepcopy(self.model).to(device).eval() if self.needs_reference else None
        self.__dict__["reference"] = frozen
        self.reference: Model | None
        for part, parameters in self.model.parts().items():
            for parameter in parameters:
                parameter.requires_grad_(self.rates.get(part, 0) > 0)
        # It cancels among audio ids, so its gradient is rounding, which Adam would magnify.
        self.model.output_rows.common.requires_grad_(False)
        self.plan_steps(self.steps)

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        return make_optimizers(self.model, 0.0, self.muon)

    def training_step(self, step: int) -> None:
        # Dropout would make the policy differ from the one that drew the takes.
        self.model.eval()
        rollouts, figures = self._roll_out(step)
        temperature = self.groups.sampling.temperature
        replays = [Replay(part, temperature, self.device) for part in self._packed(rollouts)]
        objective = Objective(self.reference, *self.weights)
        drawn = self.sum_over_ranks(self._tensor(sum(len(r.first.choices) for r in rollouts)))
        rate = cosine_rate(*self.schedule, step, self.steps)
        self.set_rates(rate, self.rates)
        updates = [
            self._update(objective, replays, drawn, is_last=number == self.updates)
            for number in range(1, self.updates + 1)
        ]
        clipped = {name: mean for name, mean in updates[-1].items() if name == "policy/clipped"}
        figures |= updates[0] | clipped | {"optimizer/learning_rate": rate}
        self.log_dict(figures, batch_size=1)

    def export(self, folder: Path) -> None:
        if self.trainer.is_global_zero:
            save_model(self.model, self.groups.codec, folder, replace=True)

    def identity(self) -> dict[str, Any]:
        return {"init_from": self.init_from, "muon": self.muon}

    def _roll_out(self, step: int) -> tuple[list[Rollout], dict[str, float]]:
        places = range(self.global_rank, self.groups.per_step, self.trainer.world_size)
        precision = "bfloat16" if self.product_dtype == torch.bfloat16 else "float32"
        with torch.autocast(self.device.type, enabled=False):
            rollouts, own = self.groups.make(self.model, precision, step, places)
        totals = self.sum_over_ranks(self._tensor([own[name] for name in COUNTS])).tolist()
        counts = dict(zip(COUNTS, totals, strict=True))
        judged = counts["samples"] - counts["failed"]
        if counts["failed"] and not counts["reward"]:
            raise JudgeError(
                f"No take of step {step} got a reward, and some got no verdict. Mend the judges, "
                "as the warnings above say, and resume."
            )
        kept = counts["groups"] - counts["flat"] - counts["unjudged"]
        if not kept:
            cause = "has the same reward" if counts["reward"] else "has a reward of 0"
            rank_zero_warn(
                f"A step learnt nothing: each take of a prompt {cause}. Try other prompts."
            )
        return rollouts, {
            "reward/mean": counts["reward"] / judged,
            "groups/kept": kept,
            **{f"groups/{name}": counts[name] for name in ("flat", "unjudged")},
            **{f"samples/{name}": counts[name] for name in ("failed", "unfinished")},
        }

    def _update(
        self, objective: Objective, replays: list[Replay], drawn: Tensor, is_last: bool
    ) -> dict[str, float]:
        totals = self._tensor([0.0] * len(SUMS))
        for replay in replays:
            loss, sums = objective(self.model, replay)
            totals += sums
            with self.gradient_sync(False):
                self.manual_backward(loss * self.trainer.world_size / drawn)
        # Ranks keep different numbers of groups, so they meet in a pass of its own.
        touched = [p.flatten()[0] for p in self.model.parameters() if p.requires_grad]
        self.manual_backward(0 * torch.stack(touched).sum())
        torch.clear_autocast_cache()
        with torch.autocast(self.device.type, enabled=False):
            norm = clip_by_part(self.model.parts().values(), self.max_gradient_norm)
            if not math.isfinite(norm):
                raise self.stop_as_not_finite()
            self.step_optimizers(counted=is_last)
        codes, *rest = self.sum_over_ranks(totals).tolist()
        means = zip(SUMS[1:], rest, strict=True) if codes else ()
        return {"optimizer/gradient_norm": norm} | {f"policy/{k}": v / codes for k, v in means}

    def _packed(self, rollouts: list[Rollout]) -> Iterator[list[Rollout]]:
        part: list[Rollout] = []
        for rollout in rollouts:
            if part and sum(len(r.example) for r in (*part, rollout)) > self.micro_batch_tokens:
                yield part
                part = []
            part.append(rollout)
        if part:
            yield part

    def _tensor(self, values: Any) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.device)
