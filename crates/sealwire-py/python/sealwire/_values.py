"""From structured values to the types that users declare. Nothing is coerced."""

import dataclasses
import enum
import functools
import itertools
import json
import types
import typing
from collections.abc import Iterable, Mapping, Sequence, Set
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal

from ._errors import PayloadError
from ._kinds import KINDS, Builder, Misfit, below, expect
from ._lowering import fields_of
from ._models import build_model, is_model
from ._scalars import SCALARS, read_scalar

SETS = (set, frozenset, Set)


@functools.lru_cache(1024)
def builder_for(declared: Any) -> Builder:
    """What makes a `declared` of a payload. A type that none could fit is a `TypeError` now."""
    build = _plan(declared, {})

    def build_or_explain(value: Any) -> Any:
        try:
            return build(value)
        except Misfit as misfit:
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


def _plan(declared: Any, records: dict[Any, Builder]) -> Builder:
    """`records` holds the classes that are being planned, since they may contain themselves."""
    origin, parts = typing.get_origin(declared) or declared, typing.get_args(declared)
    if declared is Any or declared is object or isinstance(declared, typing.TypeVar):
        return _as_it_is
    if origin in (list, Sequence, tuple):
        return _plan_list(origin, parts, records)
    if origin in SETS:
        return functools.partial(_build_set, origin, _plan_list(list, parts, records))
    if declared is bytes:
        return _build_bytes
    if origin in SCALARS:
        return functools.partial(read_scalar, declared)
    if origin in (dict, Mapping) and parts[:1] in ((), (str,), (Any,)):
        item = _plan(parts[1] if parts else Any, records)
        return lambda value: {k: below(k, item, v) for k, v in expect(dict, value).items()}
    if declared is None or declared in KINDS:
        return functools.partial(expect, declared or type(None))
    if origin in (typing.Union, types.UnionType):
        return _plan_union(parts, records)
    if origin is Literal:
        return functools.partial(_one_of, [(getattr(it, "value", it), it) for it in parts])
    if isinstance(declared, enum.EnumType):
        members: Iterable[enum.Enum] = declared
        return functools.partial(_one_of, [(member.value, member) for member in members])
    if is_model(declared):
        return functools.partial(build_model, declared)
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
    raise TypeError(f"no payload can be a {declared!r}; use a Pydantic model for it")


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
        items = expect(list, value)
        if is_fixed and len(items) != len(builders):
            raise Misfit(f"expected {len(builders)} items, not {len(items)}")
        return collect(below(n, builders[n if is_fixed else 0], it) for n, it in enumerate(items))

    return build


def _build_set(origin: Any, build_items: Builder, value: Any) -> Any:
    try:
        return (frozenset if origin is frozenset else set)(build_items(value))
    except TypeError:
        raise Misfit("a set cannot hold such items") from None


def _build_bytes(value: Any) -> Any:
    """JSON, which models and the command write, has bytes as a list of numbers."""
    if type(value) is list and all(type(item) is int and 0 <= item < 256 for item in value):
        return bytes(value)
    return expect(bytes, value)


def _plan_record(declared: Any, records: dict[Any, Builder]) -> Builder:
    hints, computed = typing.get_type_hints(declared), set()
    if not hasattr(declared, "__pydantic_validator__"):
        for name, hint in typing.get_type_hints(declared, include_extras=True).items():
            for written in (hint, getattr(declared, name, None)):
                refuse_limits(written, f"{declared.__name__}.{name}")
    if typing.is_typeddict(declared):
        names, required = list(hints), sorted(declared.__required_keys__)
    else:
        fields, missing = fields_of(declared), dataclasses.MISSING
        names, computed = [f.name for f in fields], {f.name for f in fields if not f.init}
        required = [f.name for f in fields if f.init and f.default is f.default_factory is missing]

    def build(value: Any) -> Any:
        given = expect(dict, value)
        for name in given:
            if name not in builders:
                raise Misfit(f"{declared.__name__} has no such field", [name])
        for name in required:
            if name not in given:
                raise Misfit("it is missing", [name])
        # Scalars first: unless a union's tag fails early, each level of nesting doubles the time.
        order = sorted(given, key=lambda name: type(given[name]) in (list, dict))
        built = {name: below(name, builders[name], given[name]) for name in order}
        # The sender does not get to set what the class works out for itself.
        claimed = {name: built.pop(name) for name in computed if name in built}
        try:
            record = declared(**built)
        except ValueError as error:
            raise Misfit(str(error)) from None
        for name, item in claimed.items():
            if getattr(record, name, None) != item:
                raise Misfit(f"{declared.__name__} works out another value for it", [name])
        return record

    records[declared] = build
    builders = {name: _plan(hints[name], records) for name in names}
    return build


def _written_fields(kind: Any) -> dict[str, Any]:
    """The type under each name that a dataclass or model writes."""
    if is_model(kind):
        return {f.serialization_alias or n: f.annotation for n, f in kind.model_fields.items()}
    if not hasattr(kind, "__dataclass_fields__"):
        return {}
    hints = typing.get_type_hints(kind)
    return {field.name: hints[field.name] for field in fields_of(kind)}


def _plan_union(parts: tuple[Any, ...], records: dict[Any, Builder]) -> Builder:
    # These also take another kind of value, which should go to a part that is of that kind.
    parts = tuple(
        sorted(parts, key=lambda part: any(part is it for it in (bytes, Decimal, datetime)))
    )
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
        except Misfit as misfit:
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
    raise Misfit("expected one of " + ", ".join(repr(plain) for plain, _ in choices))
