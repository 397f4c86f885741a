"""A peer's capabilities as a toolset for Pydantic AI. It needs `sealwire[pydantic-ai]`."""

from typing import Any, Unpack

from pydantic_ai import AbstractToolset, ApprovalRequired, RunContext, ToolDefinition, ToolsetTool
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ModelResponse, ToolReturnPart
from pydantic_core import SchemaValidator, core_schema

from ._options import Peer, ToolOptions
from ._pending import Pending
from ._task import Task
from ._tools import Paused, Tools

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
        await self._withdraw_denied(ctx)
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
        step, call_id = _step(_last_answer(ctx)), ctx.tool_call_id or ""
        own, result = self._tools[name], None
        if self._pause and not ctx.tool_call_approved:
            result = await own.ask(tool_args, step=step, call_id=call_id)
        if isinstance(result, Paused):
            raise ApprovalRequired(result.details())
        result = result or await own.call(tool_args, step=step, call_id=call_id)
        if result.is_error:
            raise ToolFailed(result.text)
        return result.text

    async def _withdraw_denied(self, ctx: RunContext[Any]) -> None:
        """The framework answers a call that the user has turned down without calling its tool."""
        last = [part for message in ctx.messages[-1:] for part in message.parts]
        results = (part for part in last if isinstance(part, ToolReturnPart))
        denied = {part.tool_call_id: part for part in results if part.outcome == "denied"}
        for call in _last_answer(ctx).tool_calls if denied else ():
            if call.tool_call_id in denied and (own := self._tools.get(call.tool_name)):
                step = _step(_last_answer(ctx))
                asked = await own.ask(call.args or {}, step=step, call_id=call.tool_call_id)
                if isinstance(asked, Paused):
                    asked.withdraw()
                elif asked:
                    # It was made before a crash, so the user's answer has come too late.
                    part = denied[call.tool_call_id]
                    part.content, part.outcome = (
                        asked.text,
                        "failed" if asked.is_error else "success",
                    )


def _last_answer(ctx: RunContext[Any]) -> ModelResponse:
    return next(it for it in reversed(ctx.messages) if isinstance(it, ModelResponse))


def _step(answer: ModelResponse) -> str:
    """A run's id is new when it is resumed. The time of an answer is saved with its messages."""
    return str(answer.timestamp.timestamp())
