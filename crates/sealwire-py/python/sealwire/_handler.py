"""What a handler's function declares."""

import functools
import inspect
import sys
import typing
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterator
from typing import Any

from ._request import Request
from ._schemas import schema_of
from ._values import builder_for, refuse_limits


class Handler:
    def __init__(self, function: Callable[[Request[Any]], Any], args: Any, serial: bool) -> None:
        self.function, self.serial = function, serial
        self.is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(
            function
        )
        self._args = _declared_args(function, args)
        self.build = builder_for(self._args)

    def describe(self, text: str | None) -> dict[str, Any] | None:
        """In the words of `text`, or else of its docstring."""
        function = self.function
        while isinstance(function, functools.partial):
            function = function.func
        parts = {
            "description": inspect.cleandoc(function.__doc__ or "") if text is None else text,
            "inputSchema": schema_of(self._args, "validation"),
            "outputSchema": _reply_schema(self.function),
        }
        return {name: part for name, part in parts.items() if part} or None


if sys.version_info >= (3, 14):
    from annotationlib import Format

    _signature = functools.partial(inspect.signature, annotation_format=Format.FORWARDREF)
else:
    _signature = inspect.signature


def _declared_args(function: Callable[..., Any], args: Any) -> Any:
    signature, name = _signature(function), getattr(function, "__qualname__", "a handler")
    try:
        first = next(iter(signature.bind(None).arguments))
    except TypeError:
        raise TypeError(f"{name} must take one argument, the request") from None
    annotation = signature.parameters[first].annotation
    if args is not None or annotation is inspect.Parameter.empty:
        return args or Any
    try:
        refuse_limits(_resolve(function, annotation, include_extras=True), name)
        annotation = _resolve(function, annotation, include_extras=False)
    except NameError as error:
        raise TypeError(f"in the annotation of {name}, {error}; give the type as `args=`") from None
    if annotation is Request or annotation is Any:
        return Any
    if typing.get_origin(annotation) is not Request:
        raise TypeError(f"{name} gets a request: annotate `{first}` as `sealwire.Request[...]`")
    return typing.get_args(annotation)[0]


def _resolve(function: Callable[..., Any], annotation: Any, include_extras: bool) -> Any:
    """One annotation alone, since the others may name what only a type checker imports."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    names = getattr(inspect.unwrap(function), "__globals__", getattr(module, "__dict__", {}))
    holder = type("Holder", (), {"__annotations__": {"it": annotation}})
    return typing.get_type_hints(holder, names, include_extras=include_extras)["it"]


def _reply_schema(function: Callable[..., Any]) -> dict[str, Any] | None:
    """For a handler that yields, that of each part. Nothing checks replies, so it may be `None`."""
    annotation = _signature(function).return_annotation
    if annotation is inspect.Signature.empty:
        return None
    try:
        declared = _resolve(function, annotation, include_extras=True)
        if typing.get_origin(declared) in (Iterator, AsyncIterator, Generator, AsyncGenerator):
            declared = next(iter(typing.get_args(declared)), Any)
        return schema_of(declared, "serialization")
    except (NameError, TypeError):
        return None
