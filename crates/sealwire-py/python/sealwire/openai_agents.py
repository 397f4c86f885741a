"""A peer's capabilities as tools for OpenAI Agents. It needs `sealwire[openai-agents]`."""

import hashlib
import json
from typing import Any, Unpack

import agents
from agents.tool_context import ToolContext

from ._options import Peer, ToolOptions
from ._pending import Pending
from ._task import Task
from ._tools import Tool

__all__ = ["tools"]


def tools(
    task: Task, peer: Peer, *, pause: bool = True, **options: Unpack[ToolOptions]
) -> Pending[list[agents.Tool]]:
    """The tools that `task` has at `peer`. See `Task.tools`.

    A call that needs approval asks its approvers, and the run ends with an interruption. Without
    `pause` it just waits for them.
    """

    async def build() -> list[agents.Tool]:
        return [_adapt(tool, pause) for tool in await task.tools(peer, **options)]

    return Pending("openai_agents.tools", build())


def _step(context: agents.RunContextWrapper[Any]) -> str:
    """A run has no id, so its input and the number of the model's answer stand for one."""
    said = json.dumps(context.turn_input, sort_keys=True, default=str)
    return f"{hashlib.sha256(said.encode()).hexdigest()}/{context.usage.requests}"


def _adapt(tool: Tool, pause: bool) -> agents.FunctionTool:
    async def invoke(context: ToolContext[Any], arguments: str) -> str:
        return (await tool.call(arguments, step=_step(context), call_id=context.tool_call_id)).text

    async def needs_approval(
        context: agents.RunContextWrapper[Any], arguments: dict[str, Any], call_id: str
    ) -> bool:
        return await tool.ask(arguments, step=_step(context), call_id=call_id) is not None

    return agents.FunctionTool(
        name=tool.name,
        description=tool.description,
        params_json_schema=tool.input_schema,
        on_invoke_tool=invoke,
        # Strict mode would make every optional argument a required one.
        strict_json_schema=False,
        needs_approval=needs_approval if pause else False,
    )
