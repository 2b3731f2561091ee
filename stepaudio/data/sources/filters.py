"""Conditions on a source's rows, such as `up_votes>=2`."""

import operator
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from stepaudio.data.lines import column_name
from stepaudio.errors import ConfigError, DataError
from stepaudio.prompt import tidy

_ORDERS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_TESTS: dict[str, Callable[[Any, Any], bool]] = _ORDERS | {
    "!=": operator.ne,
    "==": operator.eq,
    "=": operator.eq,
}
_CONDITION = re.compile(rf"(.+?)({'|'.join(_TESTS)})(.*)")


@dataclass(frozen=True)
class Filter:
    column: str
    sign: str
    value: float | str

    @classmethod
    def parse(cls, condition: str) -> Self:
        parts = _CONDITION.fullmatch(condition)
        if not parts or (parts[2] in _ORDERS and isinstance(_comparable(parts[3]), str)):
            raise ConfigError(
                f"{condition!r} is no condition. Write one such as language=en, speaker!=ann or "
                "up_votes>=2."
            )
        return cls(column_name(parts[1]), parts[2], _comparable(parts[3]))

    def accepts(self, values: Mapping[str, Any]) -> bool:
        found = _comparable(values.get(self.column, ""))
        if self.sign in _ORDERS and isinstance(found, str):
            if found:
                raise DataError(f"`{self.column}` is {found!r}. Give a number, such as 1.5.")
            return False
        return _TESTS[self.sign](found, self.value)


def _comparable(value: object) -> float | str:
    with suppress(ValueError):
        return float(str(value))
    return tidy(str(value)).casefold()
