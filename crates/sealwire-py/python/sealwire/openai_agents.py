"""A peer's capabilities as tools for OpenAI Agents. It needs `sealwire[openai-agents]`."""

import hashlib
import json
import weakref
from collections import Counter
from typing import Any, TypeAlias, Unpack

import agents
from agents.tool_context import ToolContext

from ._options import Peer, ToolOptions
from ._pending import Pending
from ._task import Task
from ._tools import Paused, Tool

__all__ = ["tools"]

Context: TypeAlias = agents.RunContextWrapper[Any]


def tools(
    task: Task, peer: Peer, *, pause: bool = True, **options: Unpack[ToolOptions]
) -> Pending[list[agents.Tool]]:
    """The tools that `task` has at `peer`. See `Task.tools`.

    A call that needs approval asks its approvers, and the run ends with an interruption. Without
    `pause` it just waits for them.
    """

    async def build() -> list[agents.Tool]:
        steps = _STEPS.setdefault(task, _Steps())
        return [_adapt(tool, steps, pause) for tool in await task.tools(peer, **options)]

    return Pending("openai_agents.tools", build())


class _Steps:
    """A run has no id. Its input and the number of the model's answer stand for one, with its place
    among equal calls since the task was opened. So only a restart repeats a call.
    """

    def __init__(self) -> None:
        self.finished = Counter[tuple[str, str, str]]()
        self.paused: dict[tuple[str, str, str], tuple[int, Paused]] = {}

    def find(self, context: Context, tool: Tool, call_id: str) -> tuple[tuple[str, str, str], int]:
        said = json.dumps(context.turn_input, sort_keys=True, default=str)
        answer = f"{hashlib.sha256(said.encode()).hexdigest()}/{context.usage.requests}"
        name = answer, tool.name, call_id
        is_resumed = name in self.paused and context.is_tool_approved(tool.name, call_id)
        return name, self.paused[name][0] if is_resumed else self.finished[name]

    def withdraw_rejected(self, context: Context, _: object) -> bool:
        """The framework answers a call that the user has turned down without calling its tool."""
        for name, (place, paused) in [*self.paused.items()]:
            if context.is_tool_approved(*name[1:]) is False:
                paused.withdraw()
                self.finished[name] = place + 1
                del self.paused[name]
        return True


_STEPS = weakref.WeakKeyDictionary[Task, _Steps]()


def _adapt(tool: Tool, steps: _Steps, pause: bool) -> agents.FunctionTool:
    async def invoke(context: ToolContext[Any], arguments: str) -> str:
        name, place = steps.find(context, tool, context.tool_call_id)
        result = await tool.call(arguments, step=f"{name[0]}/{place}", call_id=context.tool_call_id)
        steps.finished[name] = max(steps.finished[name], place + 1)
        return result.text

    async def needs_approval(context: Context, arguments: dict[str, Any], call_id: str) -> bool:
        name, place = steps.find(context, tool, call_id)
        asked = await tool.ask(arguments, step=f"{name[0]}/{place}", call_id=call_id)
        if isinstance(asked, Paused):
            steps.paused[name] = place, asked
        return isinstance(asked, Paused)

    return agents.FunctionTool(
        name=tool.name,
        description=tool.description,
        params_json_schema=tool.input_schema,
        on_invoke_tool=invoke,
        # Strict mode would make every optional argument a required one.
        strict_json_schema=False,
        needs_approval=needs_approval if pause else False,
        is_enabled=steps.withdraw_rejected,
    )
