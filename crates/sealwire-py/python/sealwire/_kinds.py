"""The kinds of structured value, and a value that is not of the kind that was declared."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

Builder: TypeAlias = Callable[[Any], Any]

KINDS = {
    type(None): "null",
    bool: "a boolean",
    int: "an integer",
    float: "a number",
    str: "text",
    bytes: "bytes",
    list: "a list",
    dict: "a map",
}


class SetItems(list[Any]):
    """The items of a set, which the encoder sorts."""


class Misfit(Exception):
    def __init__(self, reason: str, path: Iterable[str | int] = ()) -> None:
        self.reason, self.path = reason, list(path)


def expect(kind: type, value: Any) -> Any:
    if type(value) is kind:
        return value
    if kind is float and type(value) is int and float(value) == value:
        return float(value)
    raise Misfit(f"expected {KINDS[kind]}, not {KINDS[type(value)]}")


def below(step: str | int, build: Builder, value: Any) -> Any:
    try:
        return build(value)
    except Misfit as misfit:
        misfit.path.insert(0, step)
        raise
