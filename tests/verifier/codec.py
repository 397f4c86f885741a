"""The one encoding: CBOR read into annotated types, structured values, and text forms."""

import base64
import math
import re
from collections.abc import Callable, Iterable, Sequence, Sized
from functools import cache
from itertools import pairwise
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin

import cbor2

T = TypeVar("T")
Value = bool | int | float | str | bytes | list["Value"] | dict[str, "Value"] | None
U64_MAX = 2**64 - 1


class Invalid(Exception):
    """Something does not hold. `code` is a frame's verdict for it."""

    def __init__(self, reason: str, code: str = "malformed") -> None:
        super().__init__(reason)
        self.code = code


def require(condition: object, reason: str, code: str = "malformed") -> None:
    if not condition:
        raise Invalid(reason, code)


def sized(least: int, most: int = U64_MAX) -> Callable[[Sized], bool]:
    return lambda item: least <= len(item.encode() if isinstance(item, str) else item) <= most


def between(least: int, most: int) -> Callable[[int], bool]:
    return lambda number: least <= number <= most


def is_rising(items: Iterable[Any]) -> bool:
    return all(a < b for a, b in pairwise(items))


def encode(item: object) -> bytes:
    return cbor2.dumps(_trimmed(item), canonical=True)


def decode(kind: type[T], data: bytes) -> T:
    """A record is a NamedTuple, a plain int is a uint, and Annotated adds a predicate."""
    name = getattr(kind, "__name__", "a record")
    record = _read(kind, _parse(data), name)
    # This also refuses trailing bytes, and the tags that cbor2 resolves without a word.
    require(encode(record) == data, f"{name} is not in the one encoding")
    return cast(T, record)


def check_version(data: bytes, depth: int) -> None:
    """Reads the number that `depth` arrays open with, before their fields are counted."""
    for _ in range(depth):
        require(data and 0x81 <= data[0] <= 0x9B, "no version")
        data = data[1 if data[0] < 0x98 else 1 + 2 ** (data[0] - 0x98) :]
    version = _read(int, _parse(data[:9]), "version")
    require(version == 1, f"version {version} is not supported", "unsupported_version")


def decode_value(data: bytes, with_bytes: bool = True) -> Value:
    value = _parse(data)
    require(_count_items(value, 0, with_bytes) <= 2**23, "a value has too many items")
    require(encode(value) == data, "a value is not in the one encoding")
    return cast(Value, value)


def normal_form(value: Value) -> Value:
    if isinstance(value, list):
        return list(map(normal_form, value))
    if isinstance(value, dict):
        return {key: normal_form(item) for key, item in value.items()}
    if isinstance(value, float) and value.is_integer() and -(2**63) <= value <= U64_MAX:
        return int(value)
    return value


def from_text(label: str, text: str) -> bytes:
    """The bytes of `label:base64url`."""
    found, _, body = re.sub(r"[\s\ufeff]", "", text).partition(":")
    require(found.lower() == label, f"the text does not start with `{label}:`")
    require(re.fullmatch(r"[\w-]+", body, re.ASCII) and len(body) % 4 != 1, "not base64url")
    data = base64.urlsafe_b64decode(body + "==")
    require(base64.urlsafe_b64encode(data).decode().rstrip("=") == body, "not base64url")
    return data


def _trimmed(item: object) -> object:
    """A record with no extensions has no item for them."""
    if not isinstance(item, list | tuple):
        return item
    return list(map(_trimmed, item if getattr(item, "extensions", True) else item[:-1]))


def _parse(data: bytes) -> object:
    try:
        return cbor2.loads(data, strict_hashable_types=True, value_sharing=False)
    except cbor2.CBORDecodeError as error:
        raise Invalid(f"not CBOR: {error}") from error


def _count_items(value: object, depth: int, with_bytes: bool) -> int:
    if isinstance(value, list | dict):
        require(depth < 64, "a value is nested too deep")
        if isinstance(value, dict):
            require(all(isinstance(key, str) for key in value), "a key is not text")
            value = [*value, *value.values()]
        return 1 + sum(_count_items(item, depth + 1, with_bytes) for item in value)
    if isinstance(value, float):
        require(math.isfinite(value), "a float is not finite")
    elif isinstance(value, bytes):
        require(with_bytes and depth > 0, "bytes are a whole value, or in a literal")
    elif isinstance(value, int):
        require(-(2**63) <= value <= U64_MAX, "an integer is out of range")
    else:
        require(value is None or isinstance(value, str), "a value is of no JSON type")
    return 1


@cache
def _parts(kind: Any) -> tuple[Any, tuple[Any, ...]]:
    return get_origin(kind), get_args(kind)


def _read(kind: Any, item: Any, name: str) -> Any:
    origin, arguments = _parts(kind)
    if origin is Annotated:
        item = _read(arguments[0], item, name)
        require(all(holds(item) for holds in arguments[1:]), f"{name} is out of bounds")
    elif origin is Literal:
        require(type(item) is int and item in arguments, f"{name} is an unknown number")
    elif origin in (Union, UnionType):
        for variant in arguments:
            try:
                return _read(variant, item, name)
            except Invalid:
                continue
        raise Invalid(f"{name} is none of its variants")
    elif origin in (list, Sequence):
        require(type(item) is list, f"{name} is not an array")
        return [_read(arguments[0], each, name) for each in item]
    elif origin is tuple:
        require(type(item) is list and len(item) == len(arguments), f"{name} has other fields")
        return tuple(_read(*field, name) for field in zip(arguments, item, strict=True))
    elif issubclass(kind, tuple):
        fields = kind.__annotations__
        lengths = len(fields), len(fields) - ("extensions" in fields)
        require(type(item) is list and len(item) in lengths, f"{name} has other fields")
        return kind(*map(_read, fields.values(), item, fields))
    else:
        require(type(item) is kind, f"{name} has the wrong type")
        require(kind is not int or 0 <= item <= U64_MAX, f"{name} is not a uint")
    return item
