"""The Python node that is called, or one member of it: `receiver.py DIRECTORY ROOT`."""

import asyncio
import sys
from typing import Any

import sealwire
from load import announce

node = sealwire.Node(sys.argv[1], listen="127.0.0.1:0", trust={sys.argv[2]: "work.*"})


@node.handle("work.echo")
async def echo(request: sealwire.Request) -> Any:
    return request.args


@node.handle("work.echo_on_thread")
def echo_on_thread(request: sealwire.Request) -> Any:
    return request.args


@node.handle("work.compute")
async def compute(request: sealwire.Request) -> int:
    return sum(number * number for number in range(request.args))


async def main() -> None:
    announce((await node.start()).peer)
    await node.serve()


asyncio.run(main())
