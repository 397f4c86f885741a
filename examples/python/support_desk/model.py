"""Stands in for a model, so that the example needs no API key. Any chat model can replace it."""

import json
import re
from typing import Any, Self

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult


class ScriptedModel(BaseChatModel):
    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, *_: Any, **__: Any) -> Self:
        return self

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=answer(messages[-1]))])


def answer(last: BaseMessage) -> AIMessage:
    if not isinstance(last, ToolMessage):
        number = re.search(r"\d+", last.text)
        if not number:
            return AIMessage("Please give the order's number.")
        return call("Let me look.", "orders_find", order=int(number[0]))
    if last.status == "error":
        return AIMessage(f"I am sorry, I cannot refund it. {last.text}")
    if last.name == "orders_find":
        order = json.loads(last.text)
        words = f"I am asking for a refund for your {order['item']}."
        return call(words, "pay_refund", order=order["number"], cents=order["cents"])
    return AIMessage(last.text)


def call(words: str, tool: str, **arguments: Any) -> AIMessage:
    # Like some real models, it gives every call the same id.
    return AIMessage(words, tool_calls=[{"name": tool, "args": arguments, "id": "call_0"}])
