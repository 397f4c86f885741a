"""A key belongs to its task, whoever sends it."""

import asyncio

import pytest
import sealwire
from outcomes import outcome, raised


def pay(world, task, args=1, key="step", capability="pay.send"):
    return outcome(task.call(world.tools, capability, args, key=key))


@pytest.mark.parametrize("restarted", [[], ["tools"], ["alice", "tools", "worker"]])
async def test_a_step_runs_once_whoever_sends_it(world, paid, restarted):
    other = world.swarm.node()
    task = await world.start()
    assert await pay(world, world.worker.join(task.grant(world.worker))) == 1
    for name in restarted:
        await world.swarm.restart(getattr(world, name))
    task = world.alice.task("test", allow="pay.*")
    for sender in (task, other.join(task.grant(other))):
        assert await pay(world, sender) == 1
    assert paid == [1]


async def test_a_second_sender_joins_a_step_that_is_running(world):
    began, release, runs = asyncio.Event(), asyncio.Event(), []

    @world.tools.handle("pay.send")
    async def slow(request):
        runs.append(request.key)
        began.set()
        await release.wait()
        return "paid"

    task = await world.start()
    first = await task.start(world.tools, "pay.send", key="step")
    await began.wait()
    work = world.worker.join(task.grant(world.worker))
    second = await work.start(world.tools, "pay.send", key="step")
    while not await world.tools.query(sender=world.worker):
        await asyncio.sleep(0.01)
    release.set()
    assert [await first.reply(), await second.reply(), runs] == ["paid", "paid", ["step"]]


async def test_a_repeat_must_be_the_same_call_for_the_same_principal(world, paid):
    await world.start()
    assert await pay(world, world.alice.task("rent", principal="ada")) == 1
    await world.swarm.restart(world.tools)
    ada = world.alice.task("rent", principal="ada")
    assert await pay(world, world.alice.task("rent", principal="bob")) == "conflict"
    assert await pay(world, world.alice.task("rent")) == "conflict"
    assert await pay(world, ada, args=2) == "conflict"
    assert await pay(world, ada, capability="pay.refund") == "conflict"
    assert (await pay(world, ada), paid) == (1, [1])


async def test_a_key_gives_no_reply_to_one_who_may_not_make_the_call(world, paid):
    task = await world.start()
    assert await pay(world, task, {"to": "ada"}) == 1
    for terms, code in [
        ({"allow": "pay.list"}, "not_granted"),
        ({"where": "to = bob"}, "constraint_failed"),
    ]:
        work = world.worker.join(task.grant(world.worker, **terms))
        assert await pay(world, work, {"to": "ada"}) == code


async def test_other_tasks_and_originators_have_keys_of_their_own(world, paid):
    await world.start()
    await world.tools.trust(world.worker, "pay.*")
    tasks = [world.alice.task("a"), world.alice.task("b"), world.worker.task("a")]
    assert [await pay(world, task) for task in tasks * 2] == [1, 2, 3] * 2


async def test_a_uuid_stands_for_its_task(world, paid):
    task = await world.start()
    grant = world.alice.grant(world.worker, task=task.uuid, allow="pay.*", ttl="1h")
    for same in (task, world.alice.task(task.uuid), world.worker.join(grant)):
        assert (same.uuid, await pay(world, same)) == (task.uuid, 1)
    with pytest.raises(TypeError, match="name or UUID"):
        world.alice.task(7)


@pytest.mark.parametrize("method", ["call", "send", "post", "start"])
async def test_a_key_needs_a_named_task(world, paid, method):
    await world.start()
    with pytest.raises(sealwire.Invalid, match="no name"):
        await getattr(world.alice.task(), method)(world.tools, "pay.send", key="step")
    assert await world.alice.query() == []


@pytest.mark.parametrize(("first", "again"), [(100, 100.0), (100.0, 100), (0, -0.0)])
async def test_a_whole_float_equals_its_integer(world, paid, first, again):
    task, tools, worker = await world.start(), world.tools, world.worker
    first, again, unequal = ({"lines": [{"cents": n}]} for n in (first, again, first + 0.5))
    keyed = [await pay(world, task, args) for args in (first, again, unequal)]
    assert keyed == [1, 1, "conflict"]

    exact = worker.join(task.grant_once(worker, tools, "pay.send", first))
    assert await pay(world, exact, unequal, key=None) == "constraint_failed"
    assert await pay(world, exact, again, key=None) == 2

    person = world.swarm.node()
    work = worker.join(task.grant(worker, approvers=person))
    asked = await raised(sealwire.ApprovalRequired, work.call(tools, "pay.send", first))
    assert await work.call(tools, "pay.send", again, approvals=person.approve(asked.request)) == 3
