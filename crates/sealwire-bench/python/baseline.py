"""An echo agent on `a2a-sdk`'s JSON-RPC transport, with no TLS, authentication or log.

It gets the fastest set-up that we found: uvloop on both sides, httptools, and its best window.
"""

import contextlib
import socket
from typing import Any

import uvicorn
from a2a.client import ClientConfig, create_client
from a2a.helpers import get_message_text, new_text_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import (
    AgentCapabilities,
    AgentCard,
    AgentInterface,
    AgentSkill,
    Role,
    SendMessageRequest,
)
from load import Measured, announce, measure, server
from starlette.applications import Starlette

WINDOWS = (1, 4, 16, 64)


class Echo(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        await event_queue.enqueue_event(new_text_message(context.get_user_input()))

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        pass


def card(url: str) -> AgentCard:
    interface = AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")
    about = "Returns the text that it is sent"
    return AgentCard(
        name="echo",
        description=about,
        version="1",
        supported_interfaces=[interface],
        capabilities=AgentCapabilities(streaming=False),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[AgentSkill(id="echo", name="echo", description=about, tags=["echo"])],
    )


async def run(texts: list[str], seconds: float) -> dict[str, Any]:
    with server(__file__) as url:
        client = await create_client(card(url), ClientConfig(streaming=False))

        async def call(number: int) -> None:
            text = texts[number % len(texts)]
            request = SendMessageRequest(message=new_text_message(text, role=Role.ROLE_USER))
            replies = [get_message_text(it.message) async for it in client.send_message(request)]
            assert replies == [text]

        async with contextlib.AsyncExitStack() as closing:
            closing.push_async_callback(client.close)
            lone = await measure(call, 1, seconds)
            trials = {window: await measure(call, window, seconds / 5) for window in WINDOWS}
            best = max(trials, key=lambda window: trials[window].per_second)
            busy = await measure(call, best, seconds)
    figures = Measured(max(busy.per_second, lone.per_second), lone.p50_us, lone.p99_us)
    return figures._asdict() | {"window": best}


if __name__ == "__main__":
    # asyncio and uvloop turn Nagle's algorithm off only on a socket that says that it is TCP.
    listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.bind(("127.0.0.1", 0))
    listener.listen(1024)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
    handler = DefaultRequestHandler(Echo(), InMemoryTaskStore(), card(url))
    app = Starlette(routes=create_jsonrpc_routes(handler, "/"))
    announce(url)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
