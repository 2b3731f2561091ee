"""LightningCLI, with bundled recipes, repeatable options and errors of one line."""

import json
import pkgutil
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import yaml
from jsonargparse import ArgumentError
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.strategies import StrategyRegistry
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from stepaudio.devices import choose_device, has_fast_bfloat16
from stepaudio.errors import ConfigError, StepAudioError
from stepaudio.training import Pretraining, Training
from stepaudio.workflows.recipes import find_recipe

REPEATABLE = ("--data.train", "--data.validation", "--data.text")
TRAINER_DEFAULTS = {
    "devices": 1,
    "max_epochs": -1,
    "check_val_every_n_epoch": None,
    "val_check_interval": 100,
    "num_sanity_val_steps": 0,
    "log_every_n_steps": 1,
    "enable_model_summary": False,
    "default_root_dir": "run",
}


class RecipeCLI(LightningCLI):
    """Reads the arguments of `stepaudio COMMAND`. The recipe's model decides what its data is."""

    def __init__(self, command: str, arguments: Sequence[str]) -> None:
        recipes, options = _arrange(arguments)
        self.module_class = _module_of(recipes)
        with _explained(command), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "LightningCLI's args parameter")
            super().__init__(
                self.module_class,
                self.module_class.data_class,
                subclass_mode_model=True,
                args=[*(f"--config={path}" for path in recipes), *options],
                run=False,
                trainer_defaults=TRAINER_DEFAULTS,
                seed_everything_default=False,
                save_config_callback=None,
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,
                parser_kwargs={"prog": f"stepaudio {command}", "exit_on_error": False},
            )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument(
            "--ckpt_path", type=str | None, help="A checkpoint to resume, or `last` for the run's."
        )
        parser.add_argument(
            "--checkpoint_minutes", type=float, default=5.0, help="Time between checkpoints."
        )

    def before_instantiate_classes(self) -> None:
        trainer = self.config.trainer
        if trainer.accumulate_grad_batches != 1 or trainer.gradient_clip_val:
            raise ConfigError(
                "The trainer neither accumulates nor clips here. Set a stage's `tokens_per_step`, "
                "or --model.max_gradient_norm."
            )
        if self.config.seed_everything is not False:
            raise ConfigError("Give the seed as --data.seed. It fixes the weights and the data.")
        if trainer.strategy in StrategyRegistry.available_strategies() and not (
            trainer.strategy.startswith(("ddp", "single", "fsdp2"))
        ):
            raise ConfigError(
                f"trainer.strategy {trainer.strategy} is not supported. Use ddp or fsdp2."
            )
        if trainer.precision is None:
            device = choose_device("cpu" if trainer.accelerator == "cpu" else None)
            trainer.precision = "bf16-mixed" if has_fast_bfloat16(device) else "32-true"
        if str(trainer.precision) not in ("32", "32-true", "bf16", "bf16-mixed"):
            raise ConfigError(
                f"trainer.precision {trainer.precision} loses small updates. "
                "Use 32-true or bf16-mixed."
            )

    def _parse_ckpt_path(self) -> None:
        """The user's recipe stands; Lightning would put the checkpoint's settings over it."""


@contextmanager
def _explained(command: str) -> Iterator[None]:
    try:
        yield
    except (ArgumentError, ValueError, MisconfigurationException) as error:
        if isinstance(cause := error.__cause__ or error, StepAudioError):
            raise cause from None
        raise ConfigError(f"{error} See `stepaudio {command} --help`.") from error


def _module_of(recipes: Sequence[Path]) -> type[Training]:
    """The most general class that takes the same data as the recipes' model."""
    found: type[Training] = Pretraining
    for path in recipes:
        try:
            named = pkgutil.resolve_name(yaml.safe_load(path.read_bytes())["model"]["class_path"])
        except (yaml.YAMLError, KeyError, TypeError, ValueError, ImportError, AttributeError):
            # The parser reports what is wrong, and where.
            continue
        if isinstance(named, type) and issubclass(named, Training):
            found = next(cls for cls in named.__mro__ if "data_class" in vars(cls))
    return found


def _arrange(arguments: Sequence[str]) -> tuple[list[Path], list[str]]:
    """Take recipes out, so that every option overrides them, and gather repeated options."""
    gathered: dict[str, list[str]] = {option: [] for option in ("--config", *REPEATABLE)}
    others = []
    words = iter(arguments)
    for word in words:
        option, joined, value = word.partition("=")
        option = "--config" if option == "-c" else option
        if option not in gathered:
            others.append(word)
        elif value := value if joined else next(words, ""):
            gathered[option].append(value)
        else:
            raise ConfigError(f"{option} needs a value.")
    recipes = [find_recipe(name) for name in gathered.pop("--config")]
    if not recipes and not {"-h", "--help"} & set(others):
        raise ConfigError("Give --config RECIPE. `stepaudio recipes` lists the bundled ones.")
    lists = [f"{option}={json.dumps(values)}" for option, values in gathered.items() if values]
    return recipes, [*lists, *others]
