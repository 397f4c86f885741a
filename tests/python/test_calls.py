import asyncio
import pickle
import threading
import traceback

import pytest
import sealwire
from sealwire import Request


async def echo(request):
    return request.args


async def test_a_handler_knows_who_asked(world):
    @world.tools.handle("who.*")
    async def who(request: Request):
        assert request.task.uuid == task.uuid and request.grant == task.grants[0]
        assert request.deadline > world.swarm.now and "who.asks" in repr(request)
        return [
            request.sender,
            request.originator,
            request.principal,
            request.key,
            request.traceparent,
        ]

    await world.start()
    task, trace = world.alice.task("report", principal="ada"), f"00-{'1' * 32}-{'2' * 16}-01"
    reply = await task.call(world.tools, "who.asks", key="step", traceparent=trace)
    assert reply == [world.alice.identity, world.alice.identity, "ada", "step", trace]


async def test_a_pending_is_a_coroutine_like_any_other(world):
    world.tools.handle("echo")(echo)
    task = await world.start()
    args, calls = {}, []
    for args["n"] in range(500):
        calls.append(task.call(world.tools, "echo", args))
    assert await asyncio.gather(*calls) == [{"n": n} for n in range(500)]
    assert await asyncio.create_task(task.call(world.tools, "echo", 1)) == 1
    with pytest.warns(RuntimeWarning, match="'Task.call' was never awaited"):
        task.call(world.tools, "echo")
    with pytest.raises(RuntimeError, match="use `await`"):
        task.call(world.tools, "echo").wait()


async def test_sent_and_posted_requests_start_in_order(world):
    seen = asyncio.Queue()

    @world.tools.handle("note")
    async def note(request):
        seen.put_nowait(request.args)
        return object()

    task = await world.start()
    assert (
        await asyncio.gather(*(task.send(world.tools, "note", n) for n in range(300)))
        == [None] * 300
    )
    world.swarm.isolate(world.tools)
    posted = await task.post(world.tools, "note", 300)
    world.swarm.isolate(world.tools, False)
    assert await world.alice.call_at(posted.position).reply() is None
    assert [await seen.get() for _ in range(301)] == list(range(301))


async def test_a_key_gets_the_first_outcome_after_both_sides_crash(world):
    runs = []
    world.tools.handle("pay")(lambda request: runs.append(request.args) or len(runs))
    task = await world.start()
    assert await task.call(world.tools, "pay", 5, key="step") == 1
    await world.swarm.restart(world.tools)
    await world.swarm.restart(world.alice)
    with pytest.raises(sealwire.Stopped):
        await task.call(world.tools, "pay", 5)
    assert await world.alice.task("test").call(world.tools, "pay", 5, key="step") == 1
    assert runs == [5]


@pytest.mark.parametrize("idempotent", [False, True])
async def test_a_crash_interrupts_a_handler_unless_it_is_idempotent(world, idempotent):
    began = asyncio.Event()

    @world.tools.handle("work", idempotent=idempotent)
    async def work(request):
        if not began.is_set():
            began.set()
            await asyncio.Event().wait()
        return "again"

    call = await (await world.start()).start(world.tools, "work")
    await began.wait()
    await world.swarm.restart(world.tools)
    if idempotent:
        assert await call.reply() == "again"
    else:
        with pytest.raises(sealwire.Interrupted):
            await call.reply()


async def test_failures_say_what_the_handler_chose_to_say(world, caplog):
    @world.tools.handle("chosen")
    def chosen(request):
        raise sealwire.HandlerError({"left": 0}, safe_to_retry=True)

    @world.tools.handle("bug")
    async def bug(request):
        raise KeyError("password=hunter2")

    @world.tools.handle("stray")
    async def stray(request):
        raise asyncio.CancelledError

    @world.worker.handle("relay")
    async def relay(request):
        await request.task.call(world.tools, "chosen")

    task = await world.start()
    with pytest.raises(sealwire.Failed) as failed:
        await task.call(world.tools, "chosen")
    copy = pickle.loads(pickle.dumps(failed.value))
    assert (copy.detail, copy.safe_to_retry, caplog.text) == ({"left": 0}, True, "")
    assert traceback.format_exception_only(copy)[0].startswith("sealwire.Failed: ")

    with pytest.raises(sealwire.Failed, match=r"it raised KeyError$"):
        await task.call(world.tools, "bug")
    assert "hunter2" in caplog.text
    with pytest.raises(sealwire.Failed, match="CancelledError"):
        await task.call(world.tools, "stray")
    # The relay made no promise about its own effects.
    with pytest.raises(sealwire.Failed, match="left") as failed:
        await task.call(world.worker, "relay", delegate=task.grant(world.worker))
    assert not failed.value.safe_to_retry


async def test_a_time_out_says_whether_the_request_left(world):
    began, go_on = asyncio.Event(), asyncio.Event()

    @world.tools.handle("slow")
    async def slow(request):
        began.set()
        await go_on.wait()
        return "late"

    task = await world.start()
    world.swarm.isolate(world.worker)
    never = asyncio.create_task(task.call(world.worker, "slow", timeout=5))
    waiting = asyncio.create_task(task.call(world.tools, "slow", timeout=5, deadline=60))
    await began.wait()
    world.swarm.advance(6)
    with pytest.raises(sealwire.Undelivered):
        await never
    with pytest.raises(sealwire.Unknown) as unknown:
        await waiting
    go_on.set()
    assert await unknown.value.call.reply() == "late"


async def test_cancelling_a_coroutine_only_stops_the_waiting(world):
    began, go_on = asyncio.Event(), asyncio.Event()

    @world.tools.handle("slow")
    async def slow(request):
        assert not began.is_set()
        began.set()
        await go_on.wait()
        return "done"

    task = await world.start()
    waiting = asyncio.create_task(task.call(world.tools, "slow", key="step"))
    await began.wait()
    waiting.cancel()
    await asyncio.wait([waiting])
    go_on.set()
    assert await task.call(world.tools, "slow", key="step") == "done"


@pytest.mark.parametrize("how", ["cancel", "deadline", "revoke"])
@pytest.mark.parametrize("kind", ["async", "wrapped", "def"])
async def test_a_stop_reaches_the_handler(world, how, kind):
    began, tidied = threading.Event(), threading.Event()

    async def waits(request):
        try:
            began.set()
            await asyncio.Event().wait()
        finally:
            tidied.set()

    def looks(request):
        began.set()
        while not request.is_cancelled:
            tidied.wait(0.005)
        tidied.set()
        raise RuntimeError("it gave up")

    world.tools.handle("slow")({"async": waits, "wrapped": lambda r: waits(r), "def": looks}[kind])
    task = await world.start()
    call = await task.start(world.tools, "slow", deadline=60)
    await asyncio.to_thread(began.wait)
    if how == "deadline":
        world.swarm.advance(61)
    else:
        await (call.cancel() if how == "cancel" else task.revoke())
    with pytest.raises(sealwire.Cancelled):
        await call.reply()
    assert await asyncio.to_thread(tidied.wait)


async def test_streams_come_from_generators_and_from_emit(world):
    @world.tools.handle("async")
    async def count(request):
        for number in range(request.args):
            yield number
        yield None

    @world.tools.handle("def")
    def count_blocking(request):
        yield from range(request.args)
        return "end"

    @world.tools.handle("emit")
    async def emit(request):
        await request.emit(b"part")
        raise sealwire.HandlerError("no more")

    task = await world.start()
    assert [n async for n in task.stream(world.tools, "async", 500)] == [*range(500), None]
    replies = task.stream(world.tools, "def", 500)
    assert await asyncio.to_thread(list, replies) == [*range(500), "end"]
    assert [n async for n in (await replies.handle()).replies()] == [*range(500), "end"]
    with pytest.raises(sealwire.Invalid, match="async ran, and streamed its answer in 3 parts"):
        await task.call(world.tools, "async", 2)
    assert await task.call(world.tools, "def", 2) == "end"
    replies = task.stream(world.tools, "emit")
    assert await anext(replies) == b"part"
    with pytest.raises(sealwire.Failed, match="no more"):
        await anext(replies)
    assert [n async for n in replies] == []


async def test_a_reader_that_stops_waiting_loses_and_repeats_nothing(world):
    @world.tools.handle("count")
    async def count(request):
        for number in range(50):
            yield number
        await asyncio.Event().wait()

    replies, read = (await world.start()).stream(world.tools, "count"), []
    while len(read) < 50:
        reading = asyncio.ensure_future(anext(replies))
        await asyncio.sleep(0)
        if not reading.cancel():
            read.append(reading.result())
        await asyncio.wait([reading])
    assert read == list(range(50))
    assert len(await world.alice.query(kind="request")) == 1

    reading = asyncio.ensure_future(anext(replies))
    await asyncio.sleep(0)
    await replies.cancel()
    with pytest.raises(sealwire.Cancelled):
        await reading


async def test_a_node_with_no_address_is_called_back(tmp_path):
    hub = sealwire.Node(tmp_path / "hub", listen="127.0.0.1:0")
    worker = sealwire.Node(tmp_path / "worker", trust={hub: ["echo", "other.*"]})
    worker.handle("echo")(echo)
    async with hub, worker:
        await worker.connect(hub)
        assert await hub.task().call(worker.identity, "echo", 1) == 1
        assert hub.connected_peers() == [worker.identity]


async def test_mistakes_are_named(world):
    def two(request, other): ...
    def plain(query: str): ...

    for function, words in [(two, "one argument"), (plain, "Request")]:
        with pytest.raises(TypeError, match=words):
            world.tools.handle("x")(function)
    with pytest.raises(TypeError, match="name the capability"):
        world.tools.handle(echo)
    with pytest.raises(TypeError, match="lisen"):
        world.swarm.node(lisen="127.0.0.1:1")
    with pytest.raises(sealwire.Stopped, match="not running"):
        world.alice.task()
    task = await world.start()
    with pytest.raises(sealwire.Invalid, match="before the node starts"):
        world.tools.handle("late")(echo)
    with pytest.raises(sealwire.Invalid, match="running already"):
        await world.tools.start()
    with pytest.raises(TypeError, match="timout"):
        task.call(world.tools, "echo", timout=1)
    with pytest.raises(sealwire.Invalid, match="no span of time"):
        task.call(world.tools, "echo", timeout=-1)
    with pytest.raises(sealwire.Invalid, match="no peer is named"):
        await task.call("nobody", "echo")


async def test_true_is_no_number(world):
    task, alice, tools = await world.start(), world.alice, world.tools
    uses = [
        lambda: task.grant(tools, allow="a", at=tools, uses=True),
        lambda: task.grant(tools, rules=[{"allow": "a", "at": tools, "budget": {"sum": True}}]),
        lambda: task.grant(tools, allow="a", approvers=alice, approvals_needed=True),
        lambda: task.grant(tools, depth=False),
        lambda: task.grant(tools, ttl=True),
        lambda: task.call(tools, "a", timeout=True),
        lambda: alice.query(limit=True),
        lambda: alice.query(after=True),
        lambda: alice.call_at(True),
        lambda: world.swarm.node(handlers_at_once=True),
        lambda: world.swarm.node(handlers_per_task=True),
    ]
    for use in uses:
        with pytest.raises(TypeError, match="not bool"):
            use()
