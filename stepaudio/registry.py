"""Names to classes: short names from entry points, class paths, and JSON configs."""

import inspect
import sys
from collections.abc import Collection
from contextvars import ContextVar
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from typing import Any, ClassVar, Self, TypeVar

from stepaudio.errors import ConfigError

KINDS = (
    "codec",
    "backbone",
    "adaptor",
    "predictor",
    "layout",
    "normalizer",
    "task",
    "discriminator",
    "reward",
    "judge",
)

Spec = str | dict[str, Any]
"""A short name or class path, alone or under `name` beside the component's options."""

_trusted = ContextVar("trusted", default=True)


class Component:
    """Something that a recipe can name and a saved folder can rebuild."""

    kind: ClassVar[str]
    context: ClassVar[tuple[str, ...]] = ()
    """Arguments that the model supplies, which a config therefore leaves out."""
    licence: str = "not stated"
    _arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        component = super().__new__(cls)
        component.__dict__["_arguments"] = (args, kwargs)
        return component

    def config(self) -> dict[str, Any]:
        """JSON keyword arguments that rebuild this component; by default, those it was given.

        Defaults are included, so that a later change of one leaves saved folders as they were.
        """
        args, kwargs = self._arguments
        bound = _signature(type(self)).bind(*args, **kwargs)
        bound.apply_defaults()
        options: dict[str, Any] = {}
        for name, value in bound.arguments.items():
            kind = bound.signature.parameters[name].kind
            if kind is inspect.Parameter.VAR_KEYWORD:
                options |= value
            elif kind is not inspect.Parameter.VAR_POSITIONAL:
                options[name] = value
        return {name: value for name, value in options.items() if name not in self.context}

    @classmethod
    def blank(cls, **options: Any) -> Self:
        """Build for weights that are about to be loaded. Override this to skip initialisation."""
        return cls(**options)

    def spec(self) -> dict[str, Any]:
        return {"name": name_of(type(self))} | self.config()


ComponentT = TypeVar("ComponentT", bound=Component)


def installed(kind: str) -> dict[str, EntryPoint]:
    """The short names of one kind of component. Nothing is imported."""
    return {point.name: point for point in entry_points(group=f"stepaudio.{kind}s")}


def name_of(cls: type[Component]) -> str:
    """The short name of a class if it has one, else its class path."""
    for name, point in installed(cls.kind).items():
        if point.module in sys.modules and (
            getattr(sys.modules[point.module], point.attr, None) is cls
        ):
            return name
    return f"{cls.__module__}.{cls.__qualname__}"


def resolve(base: type[ComponentT], name: str, *, trust_code: bool = True) -> type[ComponentT]:
    """Find the subclass of `base` with a short name or class path.

    Without `trust_code`, a class path may only name a module that is already imported.
    """
    known = installed(base.kind)
    if name in known:
        module, attribute = known[name].module, known[name].attr
    else:
        module, _, attribute = name.rpartition(".")
        if not module:
            raise ConfigError(
                f"There is no {base.kind} named {name!r}. Install its plugin, give a class path, "
                f"or use one of: {', '.join(sorted(known))}."
            )
        if not trust_code and module not in sys.modules:
            raise ConfigError(
                f"Loading the {base.kind} {name!r} would run the code of {module!r}. Import that "
                "module first, or pass trust_code=True (--trust-code) if you trust it."
            )
    try:
        found = getattr(import_module(module), attribute)
    except Exception as error:
        raise ConfigError(
            f"The {base.kind} {name!r} failed to load ({error!r}). Check its spelling, and that "
            "it is installed or on PYTHONPATH."
        ) from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ConfigError(f"{name!r} is not a {base.kind}: it must subclass {base.__name__}.")
    return found


def check(
    base: type[ComponentT], spec: Spec, context: Collection[str], trust_code: bool = True
) -> tuple[type[ComponentT], dict[str, Any]]:
    """The class and options of `spec`, if it suits the arguments named in `context`."""
    options = {"name": spec} if isinstance(spec, str) else dict(spec)
    if "name" not in options:
        raise ConfigError(
            f"The {base.kind} {spec} has no `name`. Write it as {{name: NAME, option: value}}."
        )
    name = options.pop("name")
    cls = resolve(base, str(name), trust_code=trust_code)
    signature = _signature(cls)
    try:
        signature.bind(**options | dict.fromkeys(context))
    except TypeError as error:
        accepted = ", ".join(p for p in signature.parameters if p not in context) or "none"
        raise ConfigError(f"The {base.kind} {name!r}: {error}. Its options: {accepted}.") from error
    for option, value in options.items():
        default = getattr(signature.parameters.get(option), "default", None)
        if isinstance(default, int | float) and isinstance(value, str | list | dict):
            raise ConfigError(f"The {base.kind} {name!r}: {option} is {value!r}. Give a number.")
    if inspect.isabstract(cls):
        missing = ", ".join(sorted(getattr(cls, "__abstractmethods__", ())))
        raise ConfigError(f"The {base.kind} {name!r} is abstract. Implement: {missing}.")
    return cls, options


def build(
    base: type[ComponentT],
    spec: Spec,
    *,
    trust_code: bool = True,
    maker: str | None = None,
    **context: Any,
) -> ComponentT:
    """Make the component that `spec` describes, with `context` as further arguments.

    `maker` names a class method to call in place of the constructor, such as `blank`.
    """
    trust_code = trust_code and _trusted.get()
    cls, options = check(base, spec, context, trust_code)
    # A component may build parts of its own from its options, and distrust must reach those too.
    token = _trusted.set(trust_code)
    try:
        return (getattr(cls, maker) if maker else cls)(**options | context)
    finally:
        _trusted.reset(token)


def _signature(cls: type) -> inspect.Signature:
    # `inspect.signature(cls)` would report `Component.__new__`.
    signature = inspect.signature(cls.__init__)  # type: ignore[misc]
    return signature.replace(parameters=list(signature.parameters.values())[1:])
