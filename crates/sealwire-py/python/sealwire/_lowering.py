"""From a program's objects to the built-in types that the encoder takes."""

import dataclasses
import enum
import functools
import sys
from collections.abc import Mapping
from typing import Any

from ._kinds import KINDS, SetItems
from ._models import dump_model, is_model
from ._scalars import SCALARS


def lower(value: Any) -> Any:
    """The outermost layer of `value` as a built-in type. The encoder adds the field to an error."""
    if isinstance(value, enum.Enum):
        return lower(value.value) if type(value.value) not in KINDS else value.value
    if is_model(type(value)):
        return dump_model(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in fields_of(type(value))}
    # A subclass's own `__str__` and the like must not decide what is sent.
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int.__int__(value)
    if isinstance(value, float):
        return float.__float__(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return SetItems(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return memoryview(value).tobytes()
    for kind, scalar in SCALARS.items():
        if isinstance(value, kind):
            return scalar.write(value)
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(value, numpy.generic):
        return _lower_numpy(value)
    raise TypeError(f"a {type(value).__name__} has no JSON form; convert it first")


def _lower_numpy(value: Any) -> Any:
    code = value.dtype.kind
    # `item` gives a bare integer for a time in nanoseconds, and a long double as it is.
    plain = value.astype(f"{code}8[us]") if code in "Mm" and type(value.item()) is int else value
    item = float(plain) if code == "f" else plain.item()
    if code in "Mm" and (plain != value or item is None or type(item) is int):
        raise TypeError(f"Python's own times cannot hold {value!r}; convert it first")
    return item


@functools.lru_cache(1024)
def fields_of(kind: Any) -> tuple[dataclasses.Field[Any], ...]:
    return dataclasses.fields(kind)
