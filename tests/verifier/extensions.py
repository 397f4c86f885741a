"""The numbered extensions that a record may end in."""

from collections.abc import Callable, Collection, Sequence
from typing import Annotated, Any, TypeVar

from .codec import decode, is_rising, sized

T = TypeVar("T")
Extension = tuple[int, bytes]
Extensions = Annotated[
    Sequence[Extension], sized(1, 32), lambda found: is_rising(number for number, _ in found)
]
Skipped = Annotated[Extension, lambda extension: extension[0] % 2 == 0]


def known(number: int, kind: Any) -> Callable[[Extensions], bool]:
    """The extension with that number, if there is one, is exactly a `kind`."""

    def holds(extensions: Extensions) -> bool:
        find(extensions, number, kind)
        return True

    return holds


def critical_only(*numbers: int) -> Callable[[Extensions], bool]:
    return lambda extensions: not has_unknown_critical(extensions, numbers)


def find(extensions: Extensions, number: int, kind: type[T]) -> T | None:
    value = dict(extensions).get(number)
    return None if value is None else decode(kind, value)


def has_unknown_critical(extensions: Extensions, understood: Collection[int] = ()) -> bool:
    return any(number % 2 == 1 and number not in understood for number, _ in extensions)
