"""A peer's capabilities as a toolset for Pydantic AI. It needs `sealwire[pydantic-ai]`."""

from typing import Any, Unpack

from pydantic_ai import AbstractToolset, ApprovalRequired, RunContext, ToolDefinition, ToolsetTool
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ModelResponse
from pydantic_core import SchemaValidator, core_schema

from ._options import Peer, ToolOptions
from ._pending import Pending
from ._task import Task
from ._tools import Tools

__all__ = ["toolset"]

_ANY = SchemaValidator(core_schema.any_schema())


def toolset(
    task: Task, peer: Peer, *, pause: bool = True, **options: Unpack[ToolOptions]
) -> Pending[AbstractToolset[Any]]:
    """The tools that `task` has at `peer`. See `Task.tools`.

    A call that needs approval asks its approvers and raises `ApprovalRequired`, so the agent's
    `output_type` must include `DeferredToolRequests`. Without `pause` it just waits for them.
    """

    async def build() -> AbstractToolset[Any]:
        return _Toolset(await task.tools(peer, **options), pause)

    return Pending("pydantic_ai.toolset", build())


class _Toolset(AbstractToolset[Any]):
    def __init__(self, tools: Tools, pause: bool) -> None:
        self._tools, self._pause = {tool.name: tool for tool in tools}, pause

    @property
    def id(self) -> str | None:
        return None

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        return {
            name: ToolsetTool(
                toolset=self,
                tool_def=ToolDefinition(
                    name=name, description=it.description, parameters_json_schema=it.input_schema
                ),
                max_retries=ctx.max_retries,
                args_validator=_ANY,
            )
            for name, it in self._tools.items()
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> str:
        # A run's id is new when it is resumed. The time of an answer is saved with its messages.
        answers = (it for it in reversed(ctx.messages) if isinstance(it, ModelResponse))
        step, call_id = str(next(answers).timestamp.timestamp()), ctx.tool_call_id or ""
        own = self._tools[name]
        if self._pause and not ctx.tool_call_approved:
            paused = await own.ask(tool_args, step=step, call_id=call_id)
            if paused:
                raise ApprovalRequired(paused.details())
        result = await own.call(tool_args, step=step, call_id=call_id)
        if result.is_error:
            raise ToolFailed(result.text)
        return result.text
