"""Work that its sender does not wait for."""

import asyncio
import signal
import threading

import pytest
import sealwire

SERVER = """
node = sealwire.Node("tools", listen=sys.argv[2], trust={sys.argv[1]: "*"})
begun = open("begun", "a", buffering=1)

@node.handle("job")
async def job(request):
    print(request.args, file=begun)
    # It holds the event loop, so that no other handler can begin.
    time.sleep(float(sys.argv[3]))

node.start().wait()
print(node.peer, flush=True)
node.serve().wait()
"""


async def until(holds):
    async with asyncio.timeout(120):
        while not holds():
            await asyncio.sleep(0.02)


async def test_a_posts_failure_reaches_its_handle_and_a_sends_is_warned_of(world, caplog):
    @world.tools.handle("mail")
    async def mail(request):
        raise sealwire.HandlerError({"mailbox": request.args})

    task = await world.start()
    post = await task.post(world.tools, "mail", "ada")
    assert await post.ending() == ("failed", None, False, {"mailbox": "ada"})
    with pytest.raises(sealwire.Failed):
        await post.reply()

    await task.send(world.tools, "mail", "grace")
    await until(lambda: any("ended as failed" in each for each in caplog.messages))
    rows = await world.alice.query(kind="request")
    assert [row.outcome for row in rows] == ["failed", "failed"]


async def test_a_thread_keeps_its_slot_past_its_deadline_and_the_cause_is_named(world):
    tools = world.swarm.node(trust={world.alice: "*"}, handlers_at_once=1)
    begun, release = [], threading.Event()

    @tools.handle("block")
    def block(request):
        begun.append(request.args)
        release.wait(120)

    task = await world.start()
    first = await task.start(tools, "block", 1, deadline="1m")
    await until(lambda: begun)
    dropped = await task.start(tools, "block", 2, deadline="2m")
    await task.send(tools, "block", 3)
    world.swarm.advance("3m")
    with pytest.raises(sealwire.Cancelled, match="deadline passed before") as raised:
        await dropped.reply()
    assert (raised.value.stopped_by, raised.value.safe_to_retry) == ("deadline", True)
    world.swarm.advance("1m")
    assert (await first.ending())[:3] == ("cancelled", "deadline", False)
    assert begun == [1]
    release.set()
    await until(lambda: begun == [1, 3])


@pytest.mark.parametrize(("how", "most_lost"), [(signal.SIGTERM, 0), (signal.SIGKILL, 64)])
async def test_a_stop_costs_only_what_had_begun(tmp_path, script, how, most_lost):
    def begun():
        return (tmp_path / "begun").read_text().split()

    async with sealwire.Node(tmp_path / "alice") as alice:
        tools = script(SERVER, alice.identity, "127.0.0.1:0", "0.02")
        peer = tools.stdout.readline().strip()
        task = alice.task("batch")
        posts = await asyncio.gather(*(task.post(peer, "job", n) for n in range(2000)))
        await posts[-1].reply()
        await until(lambda: len(begun()) > 20)
        tools.send_signal(how)
        await asyncio.to_thread(tools.wait)
        assert len(begun()) < 2000

        script(SERVER, alice.identity, peer.split("@")[1], "0")
        outcomes = [(await post.ending()).outcome for post in posts]
    assert len(begun()) == len(set(begun())) >= 2000 - most_lost
    assert {n for n, outcome in enumerate(outcomes) if outcome == "done"} <= set(map(int, begun()))
    assert set(outcomes) <= {"done", "interrupted"}
