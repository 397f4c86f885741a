"""Pydantic's models as structured values, and back. Nothing is coerced."""

import collections
import functools
import itertools
import json
import math
import re
import sys
import typing
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from ._kinds import Misfit, SetItems, below, expect

# What may be a number that no payload holds.
_WIDE = re.compile(r"\d{19}|Infinity|NaN")
_COERCIONS = {"int_type", "float_type", "bool_type", "string_type"}


def is_model(kind: Any) -> bool:
    pydantic = sys.modules.get("pydantic")
    return pydantic is not None and isinstance(kind, type) and issubclass(kind, pydantic.BaseModel)


def dump_model(model: Any) -> Any:
    own = _dump(model, "python")
    try:
        dumped = _dump(model, "json")
    except ValueError:
        # Its JSON has no room for bytes that are not UTF-8.
        if not _has_bytes(own):
            raise
        return _keeping_bytes(own)
    if _WIDE.search(model.model_dump_json(warnings=False)):
        spelt = _spell_wide(dumped)
        if spelt != dumped and repr(_read_back(model, spelt)) == repr(own):
            return _mark_sets(spelt, [_shape(own)])
    if dumped == own:
        return dumped
    # A model need not be able to read what it writes.
    back = _read_back(model, dumped) or own
    return _mark_sets(_unmask(dumped, own, back), [_shape(own)])


def _dump(model: Any, mode: str) -> Any:
    return model.model_dump(mode=mode, by_alias=True, round_trip=True, warnings="error")


def _read_back(model: Any, value: Any) -> Any:
    try:
        return _dump(build_model(type(model), value), "python")
    except Exception:
        return None


def _has_bytes(value: Any) -> bool:
    if isinstance(value, dict | list | tuple | set | frozenset):
        return any(map(_has_bytes, value.values() if isinstance(value, dict) else value))
    return isinstance(value, bytes | bytearray)


def _keeping_bytes(own: Any) -> Any:
    to_json = sys.modules["pydantic_core"].to_jsonable_python
    if isinstance(own, dict):
        return dict(
            zip(to_json(dict.fromkeys(own)), map(_keeping_bytes, own.values()), strict=True)
        )
    if isinstance(own, list | tuple | set | frozenset):
        return (SetItems if isinstance(own, set | frozenset) else list)(map(_keeping_bytes, own))
    is_kept = isinstance(own, bytes | bytearray | float) or hasattr(own, "get_secret_value")
    return own if is_kept else to_json(own)


def _spell_wide(dumped: Any) -> Any:
    """With text in place of each integer beyond 64 bits, and each float that is not finite."""
    if isinstance(dumped, dict):
        return {key: _spell_wide(item) for key, item in dumped.items()}
    if isinstance(dumped, list):
        return list(map(_spell_wide, dumped))
    is_wide = type(dumped) is int and not -(2**63) <= dumped < 2**64
    is_endless = type(dumped) is float and not math.isfinite(dumped)
    return json.dumps(dumped) if is_wide or is_endless else dumped


def _unmask(dumped: Any, own: Any, back: Any) -> Any:
    """Put back what Pydantic's JSON loses in silence, for the encoder to carry or refuse.

    `back` is what the model makes of `dumped`. Where a field's type is `Any`, that is not `own`.
    """
    if isinstance(dumped, dict) and isinstance(own, dict):
        back = back if isinstance(back, dict) and len(back) == len(own) else own
        if len(dumped) < len(own) or own.keys() != back.keys() == dumped.keys():
            return own
        items = map(_unmask, dumped.values(), own.values(), back.values())
        return dumped | dict(zip(dumped, items, strict=False))
    if isinstance(dumped, list) and isinstance(own, list | tuple) and len(dumped) == len(own):
        back = back if isinstance(back, list | tuple) and len(back) == len(own) else own
        return list(map(_unmask, dumped, own, back))
    if isinstance(own, bytes) and not isinstance(back, bytes) and back == dumped:
        return own
    is_nulled = dumped is None and isinstance(own, float) and not math.isfinite(own)
    is_starred = dumped == "**********" and hasattr(own, "get_secret_value")
    return own if is_nulled or is_starred else dumped


def _shape(own: Any) -> Any:
    """Where the sets are: a frozenset of shapes for a set, and a tuple for what has an order."""
    if isinstance(own, set | frozenset):
        return frozenset(map(_shape, own))
    if isinstance(own, dict):
        return tuple(map(_shape, own.values()))
    if isinstance(own, list | tuple | collections.deque):
        return tuple(map(_shape, own))
    return None


def _mark_sets(dumped: Any, shapes: Collection[Any]) -> Any:
    """Turn each list that Pydantic made of a set into `SetItems`.

    `dumped` has one of `shapes`. Within a set there may be several, as no position tells which.
    """
    if type(dumped) not in (list, dict):
        return dumped
    sets = [shape for shape in shapes if isinstance(shape, frozenset)]
    ordered = [shape for shape in shapes if isinstance(shape, tuple) and len(shape) == len(dumped)]
    if isinstance(dumped, dict):
        entries = enumerate(dumped.items())
        return {key: _mark_sets(item, [it[n] for it in ordered]) for n, (key, item) in entries}
    if not sets:
        return [_mark_sets(item, [it[n] for it in ordered]) for n, item in enumerate(dumped)]
    if ordered:
        raise TypeError("a set that holds both sets and tuples has no one order; use a list")
    inner = frozenset().union(*sets)
    return SetItems(_mark_sets(item, inner) for item in dumped)


def build_model(model: Any, value: Any) -> Any:
    if isinstance(value, bytes):
        raise Misfit("expected a structured value, not bytes")
    failure = sys.modules["pydantic"].ValidationError
    readable = _readable(model, value) if _has_aliases(model) else value
    try:
        text = json.dumps(readable)
    except TypeError:
        text = None
    validate, given = (
        (model.model_validate, readable) if text is None else (model.model_validate_json, text)
    )
    try:
        # Lax rules would turn "5" into 5 after the grant's constraints had seen text.
        built = validate(given, strict=True)
    except failure as strict:
        # After a `before` validator, or beside bytes, strict rules take no date as text either.
        errors = strict.errors(include_url=False)
        try:
            built = validate(given, strict=False)
        except failure as lax:
            places = {error["loc"] for error in errors}
            own = [error for error in lax.errors(include_url=False) if error["loc"] in places]
            first = errors[0] if errors[0]["type"] in _COERCIONS or not own else own[0]
            raise Misfit(first["msg"], first["loc"]) from None
        written = _keeping_bytes(_dump(built, "python")) if text is None else _dump(built, "json")
        doubted = {step for it in errors if it["type"] in _COERCIONS for step in it["loc"]}
        try:
            _check_uncoerced(doubted, _spell_wide(written), value)
        except Misfit as misfit:
            known = (error["msg"] for error in errors if list(error["loc"]) == misfit.path)
            raise Misfit(next(known, misfit.reason), misfit.path) from None
    _check_kept(built, value)
    return built


def _check_uncoerced(doubted: Collection[Any], written: Any, value: Any) -> None:
    """`written` is what the model makes of `value`. Strict rules refused a scalar at `doubted`."""
    kinds = {type(written), type(value)}
    if isinstance(value, dict) and isinstance(written, dict):
        for key, item in value.items():
            if key in written:
                below(key, functools.partial(_check_uncoerced, doubted, written[key]), item)
            elif key in doubted:
                raise Misfit("it is of another type", [key])
    elif isinstance(value, list) and isinstance(written, list):
        # A set comes back in another order.
        if {*map(type, value)} == {*map(type, written)} <= {str, int, float, bytes}:
            return
        for index, (item, other) in enumerate(zip(value, written, strict=False)):
            below(index, functools.partial(_check_uncoerced, doubted, other), item)
    elif len(kinds) > 1 and (type(value), type(written)) not in ((int, float), (str, bytes)):
        raise Misfit("it is of another type")


@functools.lru_cache(1024)
def _has_aliases(model: Any) -> bool:
    return "_alias'" in repr(model.__pydantic_core_schema__)


def _readable(declared: Any, value: Any) -> Any:
    """`value`, with each name that a model writes replaced by the one that it reads."""
    if is_model(declared) and declared.__pydantic_root_model__:
        return _readable(declared.model_fields["root"].annotation, value)
    if is_model(declared) and isinstance(value, dict):
        renamed = {}
        for name, field in declared.model_fields.items():
            written, read = field.serialization_alias or name, field.validation_alias or name
            if written in value:
                key = read if isinstance(read, str) else written
                renamed[written] = key, _readable(field.annotation, value[written])
        result: dict[str, Any] = {}
        for given, item in value.items():
            key, item = renamed.get(given, (given, item))
            if key in result:
                raise Misfit("its field is given under two names", [given])
            result[key] = item
        return result
    origin, parts = typing.get_origin(declared), typing.get_args(declared)
    is_container = isinstance(origin, type) and issubclass(origin, Iterable)
    for part in parts:
        if not is_container:
            value = _readable(part, value)
        elif isinstance(value, list):
            value = [_readable(part, item) for item in value]
        elif isinstance(value, dict) and issubclass(origin, Mapping):
            value = {key: _readable(part, item) for key, item in value.items()}
    return value


def _check_kept(built: Any, value: Any) -> None:
    """Pydantic rounds integers, and passes over a name that it writes but does not read."""
    if type(value) is int and type(built) is float and abs(value) > 2**53:
        expect(float, value)
    if not isinstance(value, list | dict):
        return
    items: Iterable[tuple[str | int, Any, Any]] = ()
    if is_model(type(built)) and type(built).__pydantic_root_model__:
        _check_kept(built.root, value)
    elif is_model(type(built)) and isinstance(value, dict):
        for name, field in type(built).model_fields.items():
            key = field.serialization_alias or name
            if key not in value:
                continue
            if name not in built.model_fields_set and (field.validation_alias or name) != key:
                raise Misfit("the model does not read this name; give the field an `alias`", [key])
            below(key, functools.partial(_check_kept, getattr(built, name)), value[key])
    elif isinstance(built, dict) and isinstance(value, dict):
        items = zip(value, built.values(), value.values(), strict=False)
    elif isinstance(built, list | tuple) and isinstance(value, list):
        items = zip(itertools.count(), built, value)
    for step, built_item, item in items:
        below(step, functools.partial(_check_kept, built_item), item)
