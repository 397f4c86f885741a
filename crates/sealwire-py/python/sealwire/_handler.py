"""What a handler's function declares."""

import functools
import inspect
import sys
import typing
from collections.abc import Callable
from typing import Any

from ._request import Request
from ._values import builder_for, refuse_limits


class Handler:
    def __init__(self, function: Callable[[Request[Any]], Any], args: Any, serial: bool) -> None:
        self.function, self.serial = function, serial
        self.is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(
            function
        )
        self.build = builder_for(_declared_args(function, args))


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
    module = sys.modules.get(getattr(function, "__module__", ""))
    names = getattr(inspect.unwrap(function), "__globals__", getattr(module, "__dict__", {}))
    try:
        # The other annotations may name what only a type checker imports.
        holder = type("Holder", (), {"__annotations__": {first: annotation}})
        annotation = typing.get_type_hints(holder, names)[first]
        refuse_limits(typing.get_type_hints(holder, names, include_extras=True)[first], name)
    except NameError as error:
        raise TypeError(f"in the annotation of {name}, {error}; give the type as `args=`") from None
    if annotation is Request or annotation is Any:
        return Any
    if typing.get_origin(annotation) is not Request:
        raise TypeError(f"{name} gets a request: annotate `{first}` as `sealwire.Request[...]`")
    return typing.get_args(annotation)[0]
