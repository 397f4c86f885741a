"""Conditions on a call's arguments. Work is not counted."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Literal, NamedTuple

from . import texts
from .codec import Value, decode_value, sized

MISSING = object()
UNLISTED = "(unlisted)"


def _is_number(value: object) -> bool:
    return type(value) in (int, float)


Step = str | None
Field = Annotated[list[Step], sized(1, 8), lambda field: field[0] is not None]
# Fields, and whether each is listed with all that it holds.
Listed = list[tuple[Field, bool]]
EncodedValue = Annotated[bytes, lambda data: decode_value(data, False) is not MISSING]
Bound = tuple[Annotated[bytes, lambda data: _is_number(decode_value(data))], bool]


class Equals(NamedTuple):
    tag: Literal[1]
    literal: EncodedValue


class Among(NamedTuple):
    """One of (2), or a subset of (5)."""

    tag: Literal[2, 5]
    literals: list[EncodedValue]


class Range(NamedTuple):
    tag: Literal[3]
    low: Bound | None
    high: Bound | None


class Length(NamedTuple):
    tag: Literal[4]
    least: int
    most: int | None


class Places(NamedTuple):
    tag: Literal[6, 7, 8]
    places: Annotated[list[str], sized(1)]


class Matcher(NamedTuple):
    tag: Literal[9, 10]
    source: str


Bounded = Annotated[Range, lambda bounds: bounds.low or bounds.high]
Constraint = Literal[0] | Equals | Among | Bounded | Length | Places | Matcher
TEXT_CHECKS: dict[int, Callable[[str, str], bool]] = {
    6: texts.is_under_path,
    7: texts.is_under_url,
    8: texts.is_within,
    9: texts.matches_glob,
    10: texts.matches_regex,
}


class Arguments(NamedTuple):
    conditions: Annotated[list[tuple[Field, Constraint]], sized(0, 64)]
    is_open: bool

    def failing_field(self, value: Value | bytes, budget: Field | None) -> str | None:
        """`value` is bytes for an opaque payload."""
        if value is not None and not isinstance(value, dict):
            return "(payload)"
        for field, constraint in self.conditions:
            if not all(_admits(constraint, found) for found in select(value, field)):
                return field_name(field)
        listed = [(field, not isinstance(each, Length)) for field, each in self.conditions]
        listed += [(budget, True)] if budget else []
        return _find_unlisted(value, [], listed, self.is_open)


def field_name(field: Field) -> str:
    name = ""
    for key in field:
        if key is None:
            name += "[]"
        else:
            is_bare = re.fullmatch(r"[\w$@-]+", key)
            name += "." + (key if is_bare else json.dumps(key, ensure_ascii=False))
    return name[1:] if len(name[1:].encode()) <= 256 else UNLISTED


def select(value: object, field: list[Step]) -> Iterator[object]:
    """All that the field names, with MISSING where the way ends."""
    if not field:
        yield value
    elif field[0] is None and isinstance(value, list):
        for item in value:
            yield from select(item, field[1:])
    elif isinstance(value, dict) and field[0] in value:
        yield from select(value[field[0]], field[1:])
    else:
        yield MISSING


def _admits(constraint: Constraint, value: object) -> bool:
    match constraint:
        case Equals(_, literal):
            return _equal(value, decode_value(literal))
        case Among(tag, literals):
            items, allowed = [value] if tag == 2 else value, list(map(decode_value, literals))
            return isinstance(items, list) and all(
                any(_equal(item, each) for each in allowed) for item in items
            )
        case Range(_, low, high):
            return _is_inside(value, low, 1) and _is_inside(value, high, -1)
        case Length(_, least, most):
            if not isinstance(value, str | bytes | list | dict):
                return False
            return least <= len(value) and (most is None or len(value) <= most)
        case Places(tag, places):
            return isinstance(value, str) and any(TEXT_CHECKS[tag](value, p) for p in places)
        case Matcher(tag, source):
            fits = len(source.encode()) <= 1024
            return fits and isinstance(value, str) and TEXT_CHECKS[tag](value, source)
    return True


def _is_inside(value: object, bound: Bound | None, side: int) -> bool:
    if bound is None:
        return True
    limit, is_inclusive = decode_value(bound[0]), bound[1]
    assert isinstance(limit, int | float)
    if isinstance(value, bool) or not isinstance(value, int | float):
        return False
    return side * value > side * limit or (is_inclusive and value == limit)


def _equal(a: object, b: object) -> bool:
    """As `==`, except that True is not 1."""
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_equal, a, b))
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_equal(a[key], b[key]) for key in a)
    return a == b and _is_number(a) == _is_number(b)


def _find_unlisted(value: Value, at: Field, listed: Listed, is_open: bool) -> str | None:
    """`listed` has only the fields that start with `at`."""
    here = [is_whole for field, is_whole in listed if field == at]
    steps = {field[len(at)] for field, _ in listed if field != at}
    is_open = is_open or any(here) or bool(here and not steps)
    items: Iterable[tuple[Step, Value]]
    if isinstance(value, dict):
        items = value.items()
    elif isinstance(value, list) and None in steps:
        items = ((None, item) for item in value)
    elif value is None or is_open:
        return None
    else:
        return field_name(at) if here else UNLISTED
    folded = {_fold(step) for step in steps if step is not None}
    for step, item in items:
        if step in steps:
            inside = [each for each in listed if each[0][: len(at) + 1] == [*at, step]]
            if found := _find_unlisted(item, [*at, step], inside, is_open):
                return found
        elif not is_open or _fold(step or "") in folded:
            return UNLISTED
    return None


def _fold(key: str) -> str:
    return "".join(upper.lower() for upper in key.partition("\0")[0].upper())
