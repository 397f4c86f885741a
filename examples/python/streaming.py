"""A handler yields its replies, and the caller reads them as they come, until it has enough."""

import asyncio
import itertools
import tempfile
from collections.abc import AsyncIterator

import sealwire


async def main(folder: str) -> None:
    alice = sealwire.Node(f"{folder}/alice")
    model = sealwire.Node(f"{folder}/model", listen="127.0.0.1:0", trust={alice: "text.*"})

    @model.handle("text.repeat")
    async def repeat(request: sealwire.Request[str]) -> AsyncIterator[str]:
        try:
            for word in itertools.cycle(request.args.split()):
                yield word
                await asyncio.sleep(0.01)
        finally:
            print("the handler has stopped")

    async with alice, model:
        words = alice.task().stream(model, "text.repeat", "one two three", returns=str)
        async with words:
            async for word in words:
                print(word)
                if word == "three":
                    break


with tempfile.TemporaryDirectory() as folder:
    asyncio.run(main(folder))
