"""The `members-python` case. It takes the run's options as JSON, and prints its figures as JSON."""

import asyncio
import json
import sys
from pathlib import Path

import sealwire
from load import measure, server

OPTIONS = json.loads(sys.argv[1])
FOLDER = Path(OPTIONS["dir"])
WINDOW = 16
# A few milliseconds of a core.
SQUARES = 100_000


async def main() -> None:
    script = str(Path(__file__).with_name("receiver.py"))
    async with sealwire.Node(FOLDER / "sender") as sender:
        member = (script, str(FOLDER / "receiver"), sender.identity)
        tasks = [sender.task(f"work-{number}", allow="work.*") for number in range(WINDOW)]
        expected = sum(number * number for number in range(SQUARES))
        with server(*member) as peer:

            async def compute(number: int) -> None:
                assert await tasks[number % WINDOW].call(peer, "work.compute", SQUARES) == expected

            one = await measure(compute, WINDOW, OPTIONS["seconds"])
            with server(*member):
                two = await measure(compute, WINDOW, OPTIONS["seconds"])
                in_order = await measure(lambda _: compute(0), WINDOW, OPTIONS["seconds"])
    baseline = {f"baseline_{name}": value for name, value in one._asdict().items()}
    print(json.dumps(two._asdict() | baseline | {"one_task_per_second": in_order.per_second}))


asyncio.run(main())
