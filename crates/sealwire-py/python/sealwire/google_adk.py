"""A peer's capabilities as a toolset for Google's ADK. It needs `sealwire[google-adk]`."""

from typing import Any, Unpack

from google.adk.agents.readonly_context import ReadonlyContext
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.base_toolset import BaseToolset
from google.adk.tools.tool_context import ToolContext
from google.genai.types import FunctionDeclaration

from ._options import Peer, ToolOptions
from ._pending import Pending
from ._task import Task
from ._tools import TURNED_DOWN, Paused, Tool

__all__ = ["toolset"]


def toolset(
    task: Task, peer: Peer, *, pause: bool = True, **options: Unpack[ToolOptions]
) -> Pending[BaseToolset]:
    """The tools that `task` has at `peer`. See `Task.tools`.

    A call that needs approval asks its approvers and requests confirmation. Without `pause` it just
    waits for them.
    """

    async def build() -> BaseToolset:
        return _Toolset([_Tool(tool, pause) for tool in await task.tools(peer, **options)])

    return Pending("google_adk.toolset", build())


class _Toolset(BaseToolset):
    def __init__(self, tools: list[BaseTool]) -> None:
        super().__init__()
        self._tools = tools

    async def get_tools(self, readonly_context: ReadonlyContext | None = None) -> list[BaseTool]:
        return self._tools


class _Tool(BaseTool):
    def __init__(self, tool: Tool, pause: bool) -> None:
        super().__init__(name=tool.name, description=tool.description)
        self._tool, self._pause = tool, pause

    def _get_declaration(self) -> FunctionDeclaration:
        schema = self._tool.input_schema
        return FunctionDeclaration(
            name=self.name, description=self.description, parameters_json_schema=schema
        )

    async def run_async(self, *, args: dict[str, Any], tool_context: ToolContext) -> Any:
        call_id, confirmation = tool_context.function_call_id or "", tool_context.tool_confirmation
        # The invocation's id can change over a confirmation, and that of the model's event cannot.
        events = reversed(tool_context.session.events)
        holding = (it.id for it in events if call_id in (c.id for c in it.get_function_calls()))
        step, result = next(holding, tool_context.invocation_id), None
        if self._pause and not (confirmation and confirmation.confirmed):
            result = await self._tool.ask(args, step=step, call_id=call_id)
        if confirmation and not confirmation.confirmed:
            result = result.withdraw() if isinstance(result, Paused) else result or TURNED_DOWN
        if isinstance(result, Paused):
            hint = f"{self._tool.capability} waits for its approvers. Confirm to go on."
            tool_context.request_confirmation(hint=hint, payload=result.details())
            tool_context.actions.skip_summarization = True
            return {"error": "This call waits for approval."}
        result = result or await self._tool.call(args, step=step, call_id=call_id)
        return {"error" if result.is_error else "result": result.text}
