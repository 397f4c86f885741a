"""Blocking handlers, and many threads and event loops."""

import asyncio
import contextvars
import gc
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sealwire
import uvloop


def test_threads_and_loops_share_a_node(world):
    @world.tools.handle("double")
    async def double(request):
        await asyncio.sleep(0)
        return 2 * request.args

    world.swarm.start().wait()
    task = world.alice.task()

    async def awaiting(first):
        return await asyncio.gather(
            *(task.call(world.tools, "double", first + n) for n in range(20))
        )

    async def as_in_a_notebook(first):
        return blocking(first)

    def blocking(first):
        return [task.call(world.tools, "double", first + n).wait() for n in range(20)]

    ways = [
        blocking,
        lambda n: asyncio.run(awaiting(n)),
        lambda n: asyncio.run(as_in_a_notebook(n)),
    ]
    with ThreadPoolExecutor(9) as pool:
        results = pool.map(lambda n: ways[n % 3](20 * n), range(18))
        assert [n for result in results for n in result] == list(range(0, 720, 2))


def test_loops_that_end_leave_no_descriptors(world):
    world.swarm.start().wait()
    gc.collect()
    before = len(os.listdir("/dev/fd"))
    for _ in range(30):
        asyncio.run(world.alice.query())
    gc.collect()
    assert len(os.listdir("/dev/fd")) < before + 10


async def test_blocked_handlers_hold_up_nothing(world):
    all_here, go_on = threading.Barrier(201), threading.Event()
    world.tools.handle("block")(lambda request: [all_here.wait(), go_on.wait()][1])
    world.tools.handle("quick")(lambda request: "quick")
    task = await world.start()
    blocked = asyncio.gather(*(task.call(world.tools, "block") for _ in range(200)))
    await asyncio.to_thread(all_here.wait)
    assert await task.call(world.tools, "quick") == "quick"
    go_on.set()
    assert await blocked == [True] * 200


def test_a_handler_that_never_lets_go_of_the_gil_stalls_neither_connection_nor_log(
    tmp_path, script
):
    alice = sealwire.Node(tmp_path / "alice")
    server = script(
        """
        import ctypes
        node = sealwire.Node("tools", listen="127.0.0.1:0", trust={sys.argv[1]: "*"})
        @node.handle("hog")
        async def hog(request):
            print("hogging")
            ctypes.PyDLL(None).getchar()
        node.handle("note")(lambda request: None)
        print(node.start().wait().peer)
        node.serve().wait()
        """,
        alice.identity,
    )
    with alice:
        task, peer = alice.task(), server.stdout.readline().strip()
        hog = task.start(peer, "hog").wait()
        assert server.stdout.readline() == "hogging\n"
        for number in range(50):
            task.send(peer, "note", number, timeout=30).wait()
        assert task.discover(peer).wait() == ["hog", "note"]
        print(file=server.stdin, flush=True)
        assert hog.reply().wait() is None


async def test_def_handlers_call_each_other_back(world):
    def bounce(other):
        def handler(request):
            if request.args == 0:
                return "bottom"
            grant = request.task.grant(other, depth=request.args - 1)
            return request.task.call(other, "bounce", request.args - 1, delegate=grant).wait()

        return handler

    world.tools.handle("bounce")(bounce(world.worker))
    world.worker.handle("bounce")(bounce(world.tools))
    task = await world.start()
    grant = task.grant(world.tools, depth=4)
    assert await task.call(world.tools, "bounce", 4, delegate=grant) == "bottom"


@pytest.mark.parametrize("kind", ["async", "def"])
async def test_handlers_see_the_context_of_the_start_and_not_each_others(world, kind):
    variable = contextvars.ContextVar("variable")

    def swap(request):
        return variable.set(request.args).old_value

    async def swap_async(request):
        return swap(request)

    world.tools.handle("swap")(swap if kind == "def" else swap_async)
    variable.set("start")
    task = await world.start()
    assert [await task.call(world.tools, "swap", n) for n in range(3)] == ["start"] * 3


async def test_a_serial_handler_waits_for_one_that_ignored_its_cancel(world):
    events, began, go_on = [], threading.Event(), threading.Event()

    @world.tools.handle("step", serial=True)
    def step(request):
        began.set()
        events.append(f"begin {request.args}")
        if request.args == 1:
            go_on.wait()
        events.append(f"end {request.args}")

    task = await world.start()
    first, second = [await task.start(world.tools, "step", n) for n in (1, 2)]
    await asyncio.to_thread(began.wait)
    await first.cancel()
    with pytest.raises(sealwire.Cancelled):
        await first.reply()
    await asyncio.to_thread(time.sleep, 0.3)
    go_on.set()
    await second.reply()
    assert events == ["begin 1", "end 1", "begin 2", "end 2"]


async def test_a_node_starts_again_after_a_cancelled_start_or_a_close(tmp_path):
    node = sealwire.Node(tmp_path, listen="127.0.0.1:0")
    node.handle("ping")(lambda request: "pong")
    starting = asyncio.create_task(node.start())
    await asyncio.sleep(0)
    starting.cancel()
    await asyncio.wait([starting])
    for _ in range(2):
        async with node:
            assert await node.task().call(node, "ping") == "pong"
        assert not node.is_running


@pytest.mark.parametrize("new_loop", [asyncio.new_event_loop, uvloop.new_event_loop])
def test_each_handler_has_a_task_of_its_own(world, new_loop):
    tasks = []

    @world.tools.handle("wait")
    async def wait(request):
        tasks.append(asyncio.current_task())
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0):
                await asyncio.Event().wait()

    async def main():
        task = await world.start()
        for _ in range(5):
            await task.call(world.tools, "wait")
        await world.tools.close()
        await asyncio.sleep(0)
        assert len(set(tasks)) == 5 and asyncio.all_tasks() == {asyncio.current_task()}

    with asyncio.Runner(loop_factory=new_loop) as runner:
        runner.run(main())


def test_a_task_that_ends_the_loop_loses_no_other_tasks_reply(world):
    world.tools.handle("echo")(lambda request: request.args)
    world.swarm.start().wait()
    task, loop = world.alice.task("test"), asyncio.new_event_loop()

    async def call(key):
        await task.call(world.tools, "echo", key=key)
        raise SystemExit

    world.swarm.isolate(world.tools)
    calls = [loop.create_task(call(key)) for key in "ab"]
    loop.run_until_complete(asyncio.sleep(0))
    world.swarm.isolate(world.tools, False)
    # Both replies are there before the loop looks again.
    for key in "ab":
        task.call(world.tools, "echo", key=key).wait()
    for _ in calls:
        with pytest.raises(SystemExit):
            loop.run_forever()
    assert all(isinstance(call.exception(), SystemExit) for call in calls)
    loop.close()
