"""A peer's capabilities as tools for a model, for any framework."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self, TypeAlias

from . import _native
from ._approvals import Withheld
from ._native import ApprovalRequest
from ._pending import Pending, perform

Arguments: TypeAlias = Mapping[str, Any] | str
"""A model's arguments, or the JSON text that it wrote."""


class Capability(str):
    """A capability or pattern that a task's grants cover, with what its handler says of itself."""

    description: str = ""
    input_schema: dict[str, Any] | None = None
    output_schema: dict[str, Any] | None = None
    conditions: tuple[str, ...] = ()
    """What the task's grants ask of a call, in sentences."""
    withheld: Withheld | None = None
    """While its description waits for a person, it has none of that."""

    @classmethod
    def _of(cls, fields: tuple[str, dict[str, Any], list[str], _native.Withheld | None]) -> Self:
        name, about, conditions, withheld = fields
        capability = cls(name)
        capability.description = about.get("description", "")
        capability.input_schema = about.get("inputSchema")
        capability.output_schema = about.get("outputSchema")
        capability.conditions = tuple(conditions)
        capability.withheld = Withheld(withheld) if withheld else None
        return capability

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


class ToolResult(NamedTuple):
    """What a model is told of its call."""

    text: str
    """The reply, as it is if it is text and otherwise as JSON. Or what went wrong."""
    is_error: bool


class Paused:
    """A tool's call whose approvers have been asked. It runs only when `Tool.call` is called."""

    request: ApprovalRequest

    def __init__(self, native: _native.Paused) -> None:
        self._native, self.request = native, native.request()

    def details(self) -> dict[str, Any]:
        """What is waited for, as plain data for a framework's pause."""
        request = self.request
        approvers = sorted({approver for _, among in request.approvers for approver in among})
        return {"capability": request.capability, "arguments": request.args, "approvers": approvers}

    def withdraw(self) -> ToolResult:
        """Take the question back, and give what to tell the model."""
        self._native.withdraw()
        return TURNED_DOWN


Asked: TypeAlias = Paused | ToolResult | None
TURNED_DOWN = ToolResult("The user turned this call down, and nothing ran.", is_error=True)


def _asked(fields: tuple[_native.Paused | None, tuple[str, bool] | None]) -> Asked:
    paused, result = fields
    return Paused(paused) if paused else ToolResult(*result) if result else None


class Tool:
    """A capability at a peer, ready to be shown to a model and called by it."""

    name: str
    """What a model calls it, such as `pay_refund`."""
    capability: str
    description: str
    """The peer's words, and then the conditions of the task's grants."""
    input_schema: dict[str, Any]
    """Of an object. A handler's arguments of another type are under `input`."""
    output_schema: dict[str, Any] | None

    def __init__(self, native: _native.Tool) -> None:
        self._native = native
        self.name, self.capability, self.description, *schemas = native.fields()
        self.input_schema, self.output_schema = schemas

    def call(self, arguments: Arguments, *, step: str, call_id: str) -> Pending[ToolResult]:
        """Make a model's call, and wait for approval if it needs that.

        `step` names the model's answer in which the call stands, and must be the same after a
        restart. The same step, id and arguments run once in the task. A refusal or failure is a
        result. It raises only if the outcome is unknown or this node has failed: then repeat it.
        """
        call = self._native.call(arguments, step, call_id)
        return Pending("Tool.call", perform(call, ToolResult._make))

    def ask(self, arguments: Arguments, *, step: str, call_id: str) -> Pending[Asked]:
        """If the call needs approval, ask for it and do not wait. Then pause, and later `call`.

        It gives `None` if the call needs no approval, and a `ToolResult` if it cannot be made or
        was made earlier.
        """
        return Pending("Tool.ask", perform(self._native.ask(arguments, step, call_id), _asked))

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"


class Tools(list[Tool]):
    """The tools that a task has at one peer, as they were described when it was asked."""

    withheld: list[Withheld]
    """Descriptions that wait for a person. Their tools make no new calls."""

    def __init__(self, tools: Iterable[_native.Tool], withheld: Iterable[_native.Withheld]) -> None:
        super().__init__(map(Tool, tools))
        self.withheld = [*map(Withheld, withheld)]
