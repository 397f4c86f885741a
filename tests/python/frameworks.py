"""One agent on each framework and its own test model, behind the same few methods.

A script is what the model does: a tool's arguments for each answer, and then it stops. Every call
has the same id where the framework lets it. Run as a program, it dies once its tool has paid.
"""

import asyncio
import json
import os
import sys
from pathlib import Path

import sealwire

PAUSED = "paused"


def die_once_paid():
    """Between the tool's run and the framework's hearing of it."""
    call = sealwire.Tool.call

    async def call_and_die(*arguments, **keywords):
        assert not (await call(*arguments, **keywords)).is_error
        os._exit(9)

    sealwire.Tool.call = call_and_die


class LangChain:
    def __init__(self, task, bank, folder):
        self.task, self.bank, self.folder = task, bank, folder
        self.config = {"configurable": {"thread_id": "1"}}

    async def invoke(self, given, script):
        from langchain.agents import create_agent
        from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
        from langchain_core.messages import AIMessage
        from langchain_core.utils.function_calling import convert_to_openai_tool
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
        from sealwire.langchain import tools

        class Model(GenericFakeChatModel):
            def bind_tools(model, tools, **_):
                functions = (convert_to_openai_tool(tool)["function"] for tool in tools)
                self.shown = {it["name"]: (it["description"], it["parameters"]) for it in functions}
                return model

        class SlowSaver(AsyncSqliteSaver):
            async def aput(self, *arguments):
                await asyncio.sleep(0.1)
                return await super().aput(*arguments)

        calls = [{"name": "pay_refund", "args": it, "id": "call_0"} for it in script]
        model = Model(messages=iter([*(AIMessage("", tool_calls=[it]) for it in calls), "Bye."]))
        async with SlowSaver.from_conn_string(str(self.folder / "graph.db")) as saver:
            agent = create_agent(model, await tools(self.task, self.bank), checkpointer=saver)
            state = await agent.ainvoke(given, self.config)
        told = [message.text for message in state["messages"] if message.type == "tool"]
        return PAUSED if "__interrupt__" in state else told

    async def run(self, *script):
        return await self.invoke({"messages": ["Go."]}, script)

    async def resume(self, is_yes):
        from langgraph.types import Command

        return await self.invoke(Command(resume=is_yes), [])

    async def recover(self, *_):
        return await self.invoke(None, [])


class PydanticAI:
    def __init__(self, task, bank, folder):
        self.task, self.bank, self.saved = task, bank, folder / "messages.json"

    async def invoke(self, prompt, script, **options):
        from pydantic_ai import Agent, DeferredToolRequests
        from pydantic_ai.messages import ModelMessagesTypeAdapter as Messages
        from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
        from pydantic_ai.models.function import FunctionModel
        from sealwire.pydantic_ai import toolset

        parts = iter(
            [*(ToolCallPart("pay_refund", it, "call_0") for it in script), TextPart("Bye.")]
        )

        def answer(messages, info):
            self.shown = {
                it.name: (it.description, it.parameters_json_schema) for it in info.function_tools
            }
            response = ModelResponse([next(parts)])
            self.saved.write_bytes(Messages.dump_json([*messages, response]))
            return response

        history = Messages.validate_json(self.saved.read_bytes()) if prompt is None else None
        tools = await toolset(self.task, self.bank)
        agent = Agent(
            FunctionModel(answer), toolsets=[tools], output_type=[str, DeferredToolRequests]
        )
        result = await agent.run(prompt, message_history=history, **options)
        parts = (part for message in result.all_messages() for part in message.parts)
        told = [part.content for part in parts if part.part_kind == "tool-return"]
        return PAUSED if isinstance(result.output, DeferredToolRequests) else told

    async def run(self, *script):
        return await self.invoke("Go.", script)

    async def resume(self, is_yes):
        from pydantic_ai import DeferredToolResults

        answers = DeferredToolResults(approvals={"call_0": is_yes})
        return await self.invoke(None, [], deferred_tool_results=answers)

    async def recover(self, *_):
        return await self.invoke(None, [])


class OpenAIAgents:
    """It refuses an id that is used twice in one run, so each call is in a run of its own."""

    def __init__(self, task, bank, folder):
        self.task, self.bank = task, bank

    async def invoke(self, given, script):
        from agents import Agent, Runner, RunState, set_tracing_disabled
        from agents.testing import ScriptedModel, assistant_message, function_call
        from sealwire.openai_agents import tools

        set_tracing_disabled(True)
        calls = [[function_call("pay_refund", it, call_id="call_0")] for it in script]
        model = ScriptedModel([*calls, [assistant_message("Bye.")]])
        agent = Agent(name="desk", model=model, tools=await tools(self.task, self.bank))
        if isinstance(given, bool):
            state = await RunState.from_string(agent, self.saved)
            (state.approve if given else state.reject)(state.get_interruptions()[0])
            given = state
        result = await Runner.run(agent, given)
        self.shown = {
            it.name: (it.description, it.params_json_schema) for it in model.calls[0].tools
        }
        if result.interruptions:
            self.saved = result.to_state().to_string()
            return PAUSED
        return [item.output for item in result.new_items if item.type == "tool_call_output_item"]

    async def run(self, *script):
        told = [await self.invoke("Go.", [it]) for it in script]
        return PAUSED if PAUSED in told else [text for texts in told for text in texts]

    async def resume(self, is_yes):
        return await self.invoke(is_yes, [])

    recover = run


class GoogleADK:
    def __init__(self, task, bank, folder):
        self.task, self.bank, self.folder = task, bank, folder

    async def invoke(self, part, script):
        from google.adk.agents import LlmAgent
        from google.adk.apps import App, ResumabilityConfig
        from google.adk.cli.agent_test_runner import MockModel
        from google.adk.runners import Runner
        from google.adk.sessions.sqlite_session_service import SqliteSessionService
        from google.genai.types import FunctionCall, ModelContent, Part, UserContent
        from sealwire.google_adk import toolset

        calls = [
            Part(function_call=FunctionCall(name="pay_refund", args=it, id="call_0"))
            for it in script
        ]
        model = MockModel.create([ModelContent(it) for it in [*calls, Part(text="Bye.")]])
        agent = LlmAgent(name="desk", model=model, tools=[await toolset(self.task, self.bank)])
        app = App(
            name="desk", root_agent=agent, resumability_config=ResumabilityConfig(is_resumable=True)
        )
        sessions = SqliteSessionService(str(self.folder / "sessions.db"))
        runner = Runner(app=app, session_service=sessions, auto_create_session=True)
        place = {"user_id": "ada", "session_id": "1"}
        if part:
            events = runner.run_async(**place, new_message=UserContent(part))
        else:
            session = await sessions.get_session(app_name="desk", **place)
            events = runner.run_async(**place, invocation_id=session.events[-1].invocation_id)
        events = [event async for event in events]
        declared = model.requests[0].config.tools[0].function_declarations
        self.shown = {it.name: (it.description, it.parameters_json_schema) for it in declared}
        calls = (call for event in events for call in event.get_function_calls())
        self.question = next((it for it in calls if it.name == "adk_request_confirmation"), None)
        told = (it.response for event in events for it in event.get_function_responses())
        return PAUSED if self.question else [text for one in told for text in one.values()]

    async def run(self, *script):
        from google.genai.types import Part

        return await self.invoke(Part(text="Go."), script)

    async def resume(self, is_yes):
        from google.genai.types import FunctionResponse, Part

        yes = FunctionResponse(
            id=self.question.id, name=self.question.name, response={"confirmed": is_yes}
        )
        return await self.invoke(Part(function_response=yes), [])

    async def recover(self, *_):
        return await self.invoke(None, [])


ALL = {kind.__name__: kind for kind in (LangChain, PydanticAI, OpenAIAgents, GoogleADK)}


async def main(name, bank, arguments):
    die_once_paid()
    async with sealwire.Node("agent") as node:
        await ALL[name](node.task("ticket"), bank, Path()).run(json.loads(arguments))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
