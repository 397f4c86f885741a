"""Between structured values and the classes that users declare. Nothing is coerced."""

import collections
import dataclasses
import enum
import functools
import itertools
import json
import math
import sys
import types
import typing
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

from ._errors import PayloadError

Builder: TypeAlias = Callable[[Any], Any]

_KINDS = {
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
    """The items of a model's set, which the encoder sorts."""


def lower(value: Any) -> Any:
    """The outermost layer of `value` as a built-in type. The encoder adds the field to an error."""
    if isinstance(value, enum.Enum):
        return lower(value.value) if type(value.value) not in _KINDS else value.value
    if _is_model(type(value)):
        dumped, own = _dump(value, "json"), _dump(value, "python")
        if dumped == own:
            return dumped
        try:
            back = _dump(_read_model(type(value), dumped), "python")
        except Exception:
            # A model need not be able to read what it writes.
            back = own
        return _mark_sets(_unmask(dumped, own, back), [_shape(own)])
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in _fields(type(value))}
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
    if isinstance(value, bytes | bytearray | memoryview):
        raise TypeError("bytes can be a whole payload but no part of one; send them as base64 text")
    raise TypeError(f"a {type(value).__name__} has no JSON form; convert it first")


def _is_model(kind: Any) -> bool:
    pydantic = sys.modules.get("pydantic")
    return pydantic is not None and isinstance(kind, type) and issubclass(kind, pydantic.BaseModel)


@functools.lru_cache(1024)
def _fields(kind: Any) -> tuple[dataclasses.Field[Any], ...]:
    return dataclasses.fields(kind)


def _dump(model: Any, mode: str) -> Any:
    return model.model_dump(mode=mode, by_alias=True, round_trip=True, warnings="error")


def _read_model(model: Any, value: Any) -> Any:
    # Lax rules would turn "5" into 5 after the grant's constraints had seen text.
    return model.model_validate_json(json.dumps(value), strict=True)


def _unmask(dumped: Any, own: Any, back: Any) -> Any:
    """Put back what Pydantic's JSON loses in silence, for the encoder to refuse by its field.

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
    is_retyped = type(own) not in _KINDS or isinstance(own, bytes)
    if is_retyped and type(back) is type(dumped) and back == dumped:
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


class _Misfit(Exception):
    def __init__(self, reason: str, path: Iterable[str | int] = ()) -> None:
        self.reason, self.path = reason, list(path)


@functools.lru_cache(1024)
def builder_for(declared: Any) -> Builder:
    """What makes a `declared` of a payload. A type that none could fit is a `TypeError` now."""
    build = _plan(declared, {})

    def build_or_explain(value: Any) -> Any:
        try:
            return build(value)
        except _Misfit as misfit:
            steps = (f"[{step}]" if isinstance(step, int) else _key(step) for step in misfit.path)
            field = "".join(steps).removeprefix(".")
            error = PayloadError(f"field `{field}`: {misfit.reason}" if field else misfit.reason)
            error.field = field
            raise error from None

    return build if build is _as_it_is else build_or_explain


def _key(key: str) -> str:
    return "." + (key if key.isidentifier() and len(key) <= 256 else json.dumps(key[:256]))


def _as_it_is(value: Any) -> Any:
    return value


def _expect(kind: type, value: Any) -> Any:
    if type(value) is kind:
        return value
    if kind is float and type(value) is int and float(value) == value:
        return float(value)
    raise _Misfit(f"expected {_KINDS[kind]}, not {_KINDS[type(value)]}")


def _below(step: str | int, build: Builder, value: Any) -> Any:
    try:
        return build(value)
    except _Misfit as misfit:
        misfit.path.insert(0, step)
        raise


def _plan(declared: Any, records: dict[Any, Builder]) -> Builder:
    """`records` holds the classes that are being planned, since they may contain themselves."""
    origin, parts = typing.get_origin(declared) or declared, typing.get_args(declared)
    if declared is Any or declared is object or isinstance(declared, typing.TypeVar):
        return _as_it_is
    if origin in (list, Sequence, tuple):
        return _plan_list(origin, parts, records)
    if origin in (dict, Mapping) and parts[:1] in ((), (str,), (Any,)):
        item = _plan(parts[1] if parts else Any, records)
        return lambda value: {k: _below(k, item, v) for k, v in _expect(dict, value).items()}
    if declared is None or declared in _KINDS:
        return functools.partial(_expect, declared or type(None))
    if origin in (typing.Union, types.UnionType):
        return _plan_union(parts, records)
    if origin is Literal:
        return functools.partial(_one_of, [(getattr(it, "value", it), it) for it in parts])
    if isinstance(declared, enum.EnumType):
        members: Iterable[enum.Enum] = declared
        return functools.partial(_one_of, [(member.value, member) for member in members])
    if _is_model(declared):
        return functools.partial(_validate, declared)
    if dataclasses.is_dataclass(declared) or typing.is_typeddict(declared):
        return records.get(declared) or _plan_record(declared, records)
    if origin is typing.Annotated:
        refuse_limits(declared, repr(declared))
        return _plan(parts[0], records)
    if isinstance(declared, typing.NewType):
        return _plan(declared.__supertype__, records)
    if type(declared).__name__ == "TypeAliasType":
        if declared not in records:
            records[declared] = lambda value: build(value)
            build = _plan(declared.__value__, records)
        return records[declared]
    raise TypeError(f"no payload can be a {declared!r}; use JSON's types, or a Pydantic model")


def refuse_limits(hint: Any, where: str) -> None:
    """Only Pydantic's classes check limits such as `Field(gt=0)`. Other notes may be ignored."""
    # A `Field` keeps its limits, as against its description, in `metadata`.
    for note in getattr(hint, "metadata", [hint]) if _is_from_checker(hint) else ():
        if _is_from_checker(note):
            raise TypeError(f"nothing would check {note!r} in {where}; put it in a Pydantic model")
    for part in typing.get_args(hint):
        refuse_limits(part, where)


def _is_from_checker(note: Any) -> bool:
    packages = {kind.__module__.partition(".")[0] for kind in type(note).__mro__}
    return not isinstance(note, type) and bool(
        packages & {"annotated_types", "msgspec", "pydantic"}
    )


def _plan_list(origin: Any, parts: tuple[Any, ...], records: dict[Any, Builder]) -> Builder:
    collect = tuple if origin is tuple else list
    builders = [_plan(part, records) for part in parts if part is not ...] or [_as_it_is]
    is_fixed = origin is tuple and parts and parts[-1] is not ...

    def build(value: Any) -> Any:
        items = _expect(list, value)
        if is_fixed and len(items) != len(builders):
            raise _Misfit(f"expected {len(builders)} items, not {len(items)}")
        return collect(_below(n, builders[n if is_fixed else 0], it) for n, it in enumerate(items))

    return build


def _plan_record(declared: Any, records: dict[Any, Builder]) -> Builder:
    hints, computed = typing.get_type_hints(declared), set()
    if not hasattr(declared, "__pydantic_validator__"):
        for name, hint in typing.get_type_hints(declared, include_extras=True).items():
            for written in (hint, getattr(declared, name, None)):
                refuse_limits(written, f"{declared.__name__}.{name}")
    if typing.is_typeddict(declared):
        names, required = list(hints), sorted(declared.__required_keys__)
    else:
        fields, missing = _fields(declared), dataclasses.MISSING
        names, computed = [f.name for f in fields], {f.name for f in fields if not f.init}
        required = [f.name for f in fields if f.init and f.default is f.default_factory is missing]

    def build(value: Any) -> Any:
        given = _expect(dict, value)
        for name in given:
            if name not in builders:
                raise _Misfit(f"{declared.__name__} has no such field", [name])
        for name in required:
            if name not in given:
                raise _Misfit("it is missing", [name])
        # Scalars first: unless a union's tag fails early, each level of nesting doubles the time.
        order = sorted(given, key=lambda name: type(given[name]) in (list, dict))
        built = {name: _below(name, builders[name], given[name]) for name in order}
        # The sender does not get to set what the class works out for itself.
        claimed = {name: built.pop(name) for name in computed if name in built}
        try:
            record = declared(**built)
        except ValueError as error:
            raise _Misfit(str(error)) from None
        for name, item in claimed.items():
            if getattr(record, name, None) != item:
                raise _Misfit(f"{declared.__name__} works out another value for it", [name])
        return record

    records[declared] = build
    builders = {name: _plan(hints[name], records) for name in names}
    return build


def _written_fields(kind: Any) -> dict[str, Any]:
    """The type under each name that a dataclass or model writes."""
    if _is_model(kind):
        return {f.serialization_alias or n: f.annotation for n, f in kind.model_fields.items()}
    if not hasattr(kind, "__dataclass_fields__"):
        return {}
    hints = typing.get_type_hints(kind)
    return {field.name: hints[field.name] for field in _fields(kind)}


def _plan_union(parts: tuple[Any, ...], records: dict[Any, Builder]) -> Builder:
    builders, written = [_plan(part, records) for part in parts], [*map(_written_fields, parts)]
    for one, other in itertools.combinations(range(len(parts)), 2):
        if written[one] and written[one] == written[other]:
            names = f"{parts[one].__name__} from {parts[other].__name__}"
            raise TypeError(f"no payload tells {names}; give each a `Literal` field as its tag")

    def build(value: Any) -> Any:
        if type(value) is not dict:
            return _first_fit(builders, value)
        # The class that wrote it comes first, since another may fit by dropping or adding fields.
        order = sorted(range(len(parts)), key=lambda n: written[n].keys() != value.keys())
        return _first_fit([builders[n] for n in order], value)

    return build


def _first_fit(builders: list[Builder], value: Any) -> Any:
    fits, misfits = [], []
    for build in builders:
        try:
            fits.append(build(value))
        except _Misfit as misfit:
            misfits.append(misfit)
            continue
        # An integer stays one if the union also has room for that.
        if type(value) is not int or type(fits[-1]) is not float:
            return fits[-1]
    if fits:
        return fits[0]
    raise max(misfits, key=lambda misfit: len(misfit.path))


def _one_of(choices: list[tuple[Any, Any]], value: Any) -> Any:
    for plain, choice in choices:
        if type(plain) is type(value) and plain == value:
            return choice
    raise _Misfit("expected one of " + ", ".join(repr(plain) for plain, _ in choices))


def _validate(model: Any, value: Any) -> Any:
    if isinstance(value, bytes):
        raise _Misfit("expected a structured value, not bytes")
    try:
        built = _read_model(model, value)
    except sys.modules["pydantic"].ValidationError as error:
        first = error.errors(include_url=False)[0]
        raise _Misfit(first["msg"], first["loc"]) from None
    _check_kept(built, value)
    return built


def _check_kept(built: Any, value: Any) -> None:
    """Pydantic rounds integers, and passes over a name that it writes but does not read."""
    if type(value) is int and type(built) is float and abs(value) > 2**53:
        _expect(float, value)
    if not isinstance(value, list | dict):
        return
    items: Iterable[tuple[str | int, Any, Any]] = ()
    if _is_model(type(built)) and type(built).__pydantic_root_model__:
        _check_kept(built.root, value)
    elif _is_model(type(built)) and isinstance(value, dict):
        for name, field in type(built).model_fields.items():
            key = field.serialization_alias or name
            if key not in value:
                continue
            if name not in built.model_fields_set and (field.validation_alias or name) != key:
                raise _Misfit("the model does not read this name; give the field an `alias`", [key])
            _below(key, functools.partial(_check_kept, getattr(built, name)), value[key])
    elif isinstance(built, dict) and isinstance(value, dict):
        items = zip(value, built.values(), value.values(), strict=False)
    elif isinstance(built, list | tuple) and isinstance(value, list):
        items = zip(itertools.count(), built, value)
    for step, built_item, item in items:
        _below(step, functools.partial(_check_kept, built_item), item)
