"""JSON Schemas of the types that handlers declare."""

import dataclasses
import enum
import inspect
import types
import typing
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, Literal, TypeAlias

from ._lowering import fields_of
from ._models import is_model
from ._scalars import SCALARS
from ._values import SETS

Schema: TypeAlias = dict[str, Any]
Mode: TypeAlias = Literal["validation", "serialization"]

_PLAIN: dict[Any, Schema] = {
    None: {"type": "null"},
    type(None): {"type": "null"},
    bool: {"type": "boolean"},
    int: {"type": "integer"},
    float: {"type": "number"},
    str: {"type": "string"},
    bytes: {"type": "array", "items": {"type": "integer", "minimum": 0, "maximum": 255}},
    Decimal: {"type": ["string", "number"]},
}


def schema_of(declared: Any, mode: Mode) -> Schema | None:
    """`None` for a type that says nothing. What JSON Schema cannot say is left open."""
    writer = _Writer(mode)
    schema = writer.write(declared)
    return (schema | {"$defs": writer.definitions} if writer.definitions else schema) or None


class _Writer:
    """It writes each class in place, since some models' APIs follow no reference."""

    def __init__(self, mode: Mode) -> None:
        self.mode = mode
        self.definitions: dict[str, Schema] = {}
        self.open: list[Any] = []
        self.names: dict[Any, str] = {}

    def write(self, declared: Any) -> Schema:
        origin, parts = typing.get_origin(declared) or declared, typing.get_args(declared)
        if origin is typing.Annotated:
            notes = (getattr(note, "description", note) for note in parts[1:])
            words = " ".join(note for note in notes if isinstance(note, str))
            return self.write(parts[0]) | ({"description": words} if words else {})
        if origin in (typing.Required, typing.NotRequired):
            return self.write(parts[0])
        if origin in _PLAIN:
            return dict(_PLAIN[origin])
        if origin in SCALARS:
            return {"type": "string", "format": SCALARS[origin].format}
        if origin is tuple and parts and parts[-1] is not ...:
            items = {"prefixItems": [*map(self.write, parts)]}
            return {"type": "array", **items, "minItems": len(parts), "maxItems": len(parts)}
        if origin in (list, Sequence, tuple, *SETS):
            return {"type": "array", "items": self.write(parts[0] if parts else Any)}
        if origin in (dict, Mapping):
            rest = self.write(parts[1] if parts else Any)
            return {"type": "object", "additionalProperties": rest or True}
        if origin in (typing.Union, types.UnionType):
            return {"anyOf": [*map(self.write, parts)]}
        if origin is Literal or isinstance(declared, enum.EnumType):
            return self.write_choices([getattr(it, "value", it) for it in parts or declared])
        if isinstance(declared, typing.NewType):
            return self.write(declared.__supertype__)
        if is_model(declared):
            return self.write_model(declared)
        if dataclasses.is_dataclass(declared) or typing.is_typeddict(declared):
            return self.write_named(declared, self.write_record)
        if type(declared).__name__ == "TypeAliasType":
            return self.write_named(declared, lambda alias: self.write(alias.__value__))
        return {}

    def write_choices(self, choices: list[Any]) -> Schema:
        kinds = {type(choice) for choice in choices}
        if not kinds <= {type(None), bool, int, float, str}:
            return {}
        return (dict(_PLAIN[kinds.pop()]) if len(kinds) == 1 else {}) | {"enum": choices}

    def write_named(self, declared: Any, write: typing.Callable[[Any], Schema]) -> Schema:
        """Only one that contains itself gets a definition."""
        if declared in self.open:
            name = self.names.setdefault(declared, f"{declared.__name__}{len(self.names) or ''}")
            return {"$ref": f"#/$defs/{name}"}
        self.open.append(declared)
        schema = write(declared)
        self.open.pop()
        if declared in self.names:
            self.definitions[self.names[declared]] = schema
        return schema

    def write_record(self, declared: Any) -> Schema:
        hints = typing.get_type_hints(declared, include_extras=True)
        if typing.is_typeddict(declared):
            properties = {name: self.write(hint) for name, hint in hints.items()}
            required = [name for name in hints if name in declared.__required_keys__]
        else:
            missing = dataclasses.MISSING
            fields = [it for it in fields_of(declared) if it.init or self.mode == "serialization"]
            properties = {field.name: self.write(hints[field.name]) for field in fields}
            required = [it.name for it in fields if it.default is it.default_factory is missing]
            for field in fields:
                if type(field.default) in (bool, int, str):
                    properties[field.name] |= {"default": field.default}
        schema = {"type": "object", "properties": properties, "required": required}
        # A dataclass with no docstring gets its signature as one.
        words = inspect.cleandoc(vars(declared).get("__doc__") or "")
        is_written = words and not words.startswith(f"{declared.__name__}(")
        return (
            schema
            | {"additionalProperties": False}
            | ({"description": words} if is_written else {})
        )

    def write_model(self, declared: Any) -> Schema:
        # Two models' definitions may share a name.
        prefix = f"{declared.__name__}{len(self.definitions)}." if self.definitions else ""
        try:
            template = f"#/$defs/{prefix}{{model}}"
            schema: Schema = declared.model_json_schema(ref_template=template, mode=self.mode)
        except Exception:
            # A model that Pydantic cannot describe still travels.
            return {"type": "object", "additionalProperties": True}
        self.definitions |= {prefix + name: it for name, it in schema.pop("$defs", {}).items()}
        return schema
