"""The planner: a LangChain agent whose tools are whatever the ticket's grant allows."""

import asyncio
import re
from collections.abc import AsyncIterator
from typing import Any

import sealwire
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from model import ScriptedModel
from sealwire.langchain import tools

node = sealwire.Node("planner")
saver: AsyncSqliteSaver


@node.handle("ticket.solve", idempotent=True)
async def solve(request: sealwire.Request[str]) -> AsyncIterator[str]:
    """Answers a ticket, a word at a time."""
    task = request.task
    allowed = [*await tools(task, "researcher"), *await tools(task, "bank", pause=False)]
    agent = create_agent(ScriptedModel(), allowed, checkpointer=saver)

    config: RunnableConfig = {"configurable": {"thread_id": str(task.uuid)}}
    is_begun = bool((await agent.aget_state(config)).values)
    ticket: Any = None if is_begun else {"messages": [HumanMessage(request.args)]}
    # After a crash it yields the same words again, from the checkpoint. The caller gets each once.
    said, answer = 0, ""
    async for state in agent.astream(ticket, config, stream_mode="values", durability="sync"):
        for message in state["messages"][said:]:
            if isinstance(message, AIMessage):
                answer = message.text
                for word in re.findall(r"\S+", answer):
                    yield word + " "
        said = len(state["messages"])

    job = await task.post("mailer", "mail.send", answer, key="mail")
    yield f"(A copy by mail: {(await job.ending(timeout='1h')).outcome}.)"


async def main() -> None:
    global saver
    async with AsyncSqliteSaver.from_conn_string("checkpoints.db") as saver:
        await node.serve()


asyncio.run(main())
