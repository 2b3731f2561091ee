"""`stepaudio plan`: what a recipe would do, worked out from shapes and counts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from stepaudio.codecs.base import FORMAT_VERSION, INFO_FILE
from stepaudio.curriculum import TEXT, Stage
from stepaudio.data.text import TextCorpus
from stepaudio.errors import ConfigError
from stepaudio.files import read_json
from stepaudio.layers import Codebooks
from stepaudio.model import Model
from stepaudio.model.folder import find_model
from stepaudio.training import FSDP2Strategy, Pretraining
from stepaudio.training.memory import Load, Setting, count, peak_bytes
from stepaudio.training.optimizers import parameter_groups
from stepaudio.training.usage import usage_of, usual_usage
from stepaudio.workflows.pages import columns
from stepaudio.workflows.recipe_cli import RecipeCLI

MIMI = {"num_codebooks": 16, "codebook_size": 2048, "vector_width": 256}


@dataclass
class StagePlan:
    stage: Stage
    steps: int | None
    """None if the budget is in passes, and there is no store to pass over."""
    trainable: int
    gigabytes: float
    passes: dict[str, float]


@dataclass
class Plan:
    parameters: int
    setting: Setting
    stages: list[StagePlan]
    has_data: bool

    def __str__(self) -> str:
        sources = list(dict.fromkeys(name for stage in self.stages for name in stage.passes))
        rows = [
            ["", *(plan.stage.name for plan in self.stages)],
            ["Steps", *("?" if p.steps is None else f"{p.steps:,}" for p in self.stages)],
            ["Tokens per step", *(f"{p.stage.tokens_per_step:,}" for p in self.stages)],
            ["Length", *(f"{p.stage.length:,}" for p in self.stages)],
            ["Trainable parameters", *(f"{p.trainable:,}" for p in self.stages)],
            *(
                [f"Passes over {name}", *(f"{p.passes.get(name, 0):,.2f}" for p in self.stages)]
                for name in sources
            ),
            ["Memory per device, GB", *(f"{p.gigabytes:.1f}" for p in self.stages)],
        ]
        ranks = self.setting.ranks
        way = "FSDP2" if self.setting.sharded else "DDP"
        devices = "one device" if ranks == 1 else f"{ranks} devices with {way}"
        precision = "bf16-mixed" if self.setting.mixed else "float32"
        lines = [
            f"{self.parameters:,} parameters, on {devices}, in {precision}.",
            "",
            columns(rows),
        ]
        if not self.has_data:
            lines += [
                "",
                "This assumes codes like Mimi's. Give --data.train STORE to count passes.",
            ]
        return "\n".join(lines)


def plan(arguments: Sequence[str]) -> Plan:
    """Plan the run of `stepaudio fit ARGUMENTS`. No weights are read, and no device is needed."""
    cli = _PlanCLI("plan", arguments)
    module, data, options = cli.model, cli.datamodule, cli.config.data
    # Stores of 0.1.0 do not record the width of their codec's vectors.
    geometry = MIMI | (data.corpus.stores[0].geometry if data else _codec_options(module.init_from))
    shape = [geometry[name] for name in MIMI]
    vectors = torch.empty(shape, device="meta") if shape[-1] else None
    model = module.outline(Codebooks(shape[0], shape[1], vectors))
    setting = _setting(cli.config.trainer, module)
    if min(setting.ranks, options.micro_batch_tokens) < 1:
        raise ConfigError("Give 1 or more trainer.devices and data.micro_batch_tokens.")
    text = None
    if data:
        data.lay_out(model)
        if data.text_files and TEXT in data.mixture.names:
            # In the run's own cache, so that `fit` need not tokenise it again.
            cache = Path(cli.config.trainer.default_root_dir) / "text"
            text = TextCorpus(data.text_files, model.layout.tokenizer, cache)

    plans, parts = [], module.learning_parts()
    moments, stateful = _moments_kept(module, model), set()
    for index, stage in enumerate(cli.stages):
        use = usage_of(data, index, text) if data else usual_usage(stage)
        learning = module.learning_in(stage)
        # The predictor gets no gradient from a stage that only listens.
        moving = learning - set(() if use.frames else parts.get("predictor", ()))
        stateful |= moving
        own = stage.tokens_per_step / setting.ranks
        batches = math.ceil(own / options.micro_batch_tokens)
        positions = max(own / batches, use.longest / stage.sharing(setting.ranks))
        load = Load(
            count(moving),
            sum(moments[p] * p.numel() for p in stateful),
            positions,
            positions * use.targets,
            positions * use.frames * options.predictor_share,
            batches > 1,
        )
        gigabytes = peak_bytes(model, setting, load) / 1e9
        plans.append(StagePlan(stage, use.steps, count(learning), gigabytes, use.passes))
    return Plan(count(model.parameters()), setting, plans, data is not None)


class _PlanCLI(RecipeCLI):
    def instantiate_classes(self) -> None:
        """Leave out the trainer, which would look for its devices."""
        if not issubclass(self.module_class, Pretraining):
            raise ConfigError("`plan` reads recipes with a curriculum. This one has none.")
        built = self.parser.instantiate(self.config.clone(), instantiate_groups=False)
        self.model: Any = built.model
        self.stages = [
            s if isinstance(s, Stage) else Stage(**dict(s)) for s in built.data.curriculum
        ]
        options = vars(built.data) | {"curriculum": self.stages}
        self.datamodule: Any = self.module_class.data_class(**options) if options["train"] else None


def _codec_options(model: str | None) -> dict[str, Any]:
    if model is None:
        return {}
    return read_json(find_model(model) / "codec" / INFO_FILE, "codec", FORMAT_VERSION)["spec"]


def _setting(trainer: Any, module: Pretraining) -> Setting:
    devices = trainer.devices
    if isinstance(devices, list):
        devices = len(devices)
    elif str(devices) in ("auto", "-1"):
        devices = max(torch.accelerator.device_count(), 1)
    elif not str(devices).isdigit():
        devices = len(devices.strip(",").split(","))
    name = getattr(trainer.strategy, "class_path", trainer.strategy)
    sharded = name == FSDP2Strategy.strategy_name or name.endswith(FSDP2Strategy.__name__)
    mixed = str(trainer.precision).startswith("bf16")
    return Setting(
        mixed,
        module.recomputes,
        int(devices) * trainer.num_nodes,
        sharded,
        module.narrows(mixed, sharded),
    )


def _moments_kept(module: Pretraining, model: Model) -> dict[torch.Tensor, int]:
    """AdamW keeps two numbers for each of a parameter's, and Muon one."""
    groups = parameter_groups(model, module.weight_decay, module.muon)
    return {
        p: kept for kept, own in zip((2, 1), groups, strict=True) for g in own for p in g["params"]
    }
