"""A peer's capabilities as tools for LangChain and LangGraph. It needs `sealwire[langchain]`."""

import asyncio
import time
import uuid
from typing import Any, Unpack

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, ToolException
from langgraph.config import get_config
from langgraph.runtime import ExecutionInfo, get_runtime
from langgraph.types import interrupt

from ._options import Peer, ToolOptions
from ._pending import Pending, awaiting_loop
from ._task import Task
from ._tools import Paused, Tool

__all__ = ["tools"]

CHECKPOINT_SECONDS = 60
POLL_SECONDS = 0.002


def tools(
    task: Task, peer: Peer, *, pause: bool = True, **options: Unpack[ToolOptions]
) -> Pending[list[BaseTool]]:
    """The tools that `task` has at `peer`. See `Task.tools`.

    A call that needs approval asks its approvers and calls `interrupt`. Resume with `True` to go on
    once they have answered, or with `False` to turn it down. Without `pause`, or in a graph with no
    checkpointer, it just waits for them.
    """

    async def build() -> list[BaseTool]:
        return [
            _Tool(
                name=it.name,
                description=it.description,
                args_schema=it.input_schema,
                tool=it,
                pause=pause,
            )
            for it in await task.tools(peer, **options)
        ]

    return Pending("langchain.tools", build())


class _Tool(BaseTool):
    tool: Tool
    pause: bool
    handle_tool_error: bool = True

    def _to_args_and_kwargs(
        self, tool_input: Any, tool_call_id: str | None
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        # As keywords, an argument could collide with one of LangChain's own, such as `config`.
        return (tool_input, tool_call_id or ""), {}

    def _run(self, arguments: Any, call_id: str) -> str:
        return Pending("Tool.run", self._arun(arguments, call_id)).wait()

    async def _arun(self, arguments: Any, call_id: str) -> str:
        info, configurable = _place()
        # Outside a graph nothing is ever run again.
        step = info.task_id if info else str(uuid.uuid4())
        saver = configurable.get("__pregel_checkpointer")
        if info and saver and configurable.get("__pregel_durability", "async") == "async":
            await _await_checkpoint(saver, configurable, info)
        result = None
        if self.pause and saver:
            result = await self.tool.ask(arguments, step=step, call_id=call_id)
        if isinstance(result, Paused):
            result = None if interrupt(result.details()) is True else result.withdraw()
        result = result or await self.tool.call(arguments, step=step, call_id=call_id)
        if result.is_error:
            raise ToolException(result.text)
        return result.text


def _place() -> tuple[ExecutionInfo | None, dict[str, Any]]:
    try:
        configurable = get_config().get("configurable", {})
    except RuntimeError:
        return None, {}
    runtime = get_runtime() if "__pregel_runtime" in configurable else None
    return runtime.execution_info if runtime else None, configurable


async def _await_checkpoint(saver: Any, configurable: dict[str, Any], info: ExecutionInfo) -> None:
    """LangGraph saves it while the step runs. If it were lost, the step would get another id."""
    graph = info.checkpoint_ns.rpartition("|")[0]
    place = {"thread_id": configurable["thread_id"], "checkpoint_ns": graph}
    config: RunnableConfig = {"configurable": place | {"checkpoint_id": info.checkpoint_id}}
    is_async, give_up = awaiting_loop() is not None, time.monotonic() + CHECKPOINT_SECONDS
    while not (await saver.aget_tuple(config) if is_async else saver.get_tuple(config)):
        if time.monotonic() > give_up:
            raise TimeoutError("the graph's checkpoint was not saved, so the tool was not called")
        if is_async:
            await asyncio.sleep(POLL_SECONDS)
        else:
            time.sleep(POLL_SECONDS)
