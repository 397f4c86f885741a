"""A revocation reaches all who can hold what it ends, or is an error."""

import asyncio
import pickle
from functools import partial

import pytest
import sealwire
from outcomes import outcome, raised, ticking


async def incomplete(revoke, has_settled):
    """Revokes until all that can answer have, so that no test depends on how long that takes."""
    while True:
        error = await raised(sealwire.RevocationIncomplete, revoke(timeout=0.05))
        if has_settled(error.revocation):
            return error


@pytest.mark.parametrize("target", ["grant", "task", "name", "uuid", "identity"])
async def test_an_absent_receiver_makes_it_incomplete(world, paid, target):
    absent = world.swarm.node(trust={world.alice: "*"})
    task, alice, worker = await world.start(), world.alice, world.worker
    rules = [{"allow": "pay.*", "at": world.tools}, {"allow": "notes.*", "at": absent}]
    grant = task.grant(worker, rules=rules)
    await absent.close()
    revoke = {
        "grant": partial(alice.revoke, grant),
        "task": task.revoke,
        "name": partial(alice.revoke_task, "test"),
        "uuid": partial(alice.revoke_task, task.uuid, alice),
        "identity": partial(alice.revoke_identity, worker),
    }[target]
    error = await incomplete(revoke, lambda revocation: len(revocation.pending) == 1)
    for revocation in (error.revocation, pickle.loads(pickle.dumps(error)).revocation):
        # The holder is told too, but is not waited for, since the grant names its audiences.
        assert set(revocation.receipted) - {worker.identity} == {world.tools.identity}
        assert revocation[2:] == ([absent.identity], {})
        assert (revocation.signer, revocation.passing_on) == (alice.identity, [])
        assert not revocation.may_hold_elsewhere and "signer=" in repr(revocation)
    assert "not delivered" in str(error)
    assert await outcome(worker.join(grant).call(world.tools, "pay.send")) == "revoked"


async def test_a_receiver_that_refuses_makes_it_incomplete(world):
    stranger = world.swarm.node()
    grant = (await world.start()).grant(world.worker, at=world.tools)
    error = await raised(sealwire.RevocationIncomplete, world.alice.revoke(grant, notify=stranger))
    assert error.revocation.refused == {stranger.identity: "untrusted_root"}
    assert set(error.revocation.receipted) - {world.worker.identity} == {world.tools.identity}


async def test_a_name_must_match_one_task(world, paid):
    task, alice, worker = await world.start(), world.alice, world.worker
    await task.call(world.tools, "pay.send")
    with pytest.raises(sealwire.Invalid, match="no task named"):
        await alice.revoke_task("tset")
    with pytest.raises(sealwire.Invalid, match="check its name and its originator"):
        await alice.revoke_task("test", worker)

    await world.tools.trust(worker, "pay.*")
    theirs = worker.task("test", allow="pay.*")
    await alice.join(theirs.grant(alice)).call(world.tools, "pay.send")
    error = await raised(sealwire.Invalid, alice.revoke_task("test"))
    assert alice.identity in str(error) and worker.identity in str(error)
    assert await alice.revocations() == []

    await alice.revoke_task("test", alice)
    assert await outcome(task.call(world.tools, "pay.send")) == "revoked"
    assert await theirs.call(world.tools, "pay.send") == 3


async def test_a_holder_that_names_anothers_task_revokes_nothing(world, paid):
    work = world.worker.join((await world.start()).grant(world.worker))
    await work.call(world.tools, "pay.send")
    with pytest.raises(sealwire.Invalid, match=f"originated by {world.alice.identity}"):
        await world.worker.revoke_task("test")
    assert await world.worker.revocations() == []


@pytest.mark.parametrize("target", ["grant", "identity"])
async def test_it_reaches_a_receiver_three_hops_down_that_was_offline(world, paid, target):
    planner, lead = world.swarm.node(), world.swarm.node()
    await world.swarm.start()
    alice, worker, tools = world.alice, world.worker, world.tools
    standing = alice.grant(planner, allow="pay.*", ttl="8h", depth=2)
    step = planner.task("report", under=standing).grant(lead, depth=1)
    grant = lead.join(step).grant(worker)
    assert await worker.join(grant).call(tools, "pay.send") == 1
    await tools.close()

    revoke = {
        "grant": partial(alice.revoke, standing),
        "identity": partial(alice.revoke_identity, planner),
    }[target]
    so_far = (await incomplete(revoke, lambda revocation: revocation.passing_on)).revocation
    assert so_far.pending == so_far.passing_on == [planner.identity]
    assert so_far.may_hold_elsewhere

    async def completed():
        while (await alice.revocations())[0].pending:
            await asyncio.sleep(0.01)

    while not await worker.revocations():
        await asyncio.sleep(0.01)
    await world.swarm.restart(lead)
    await tools.start()
    await ticking(world.swarm, completed())
    assert [it.signer for it in await worker.revocations()] == [alice.identity]
    assert [row.verdict for row in await tools.query(kind="revoke")] == ["admitted"]
    assert await tools.query(sender=alice) == []
    assert await outcome(worker.join(grant).call(tools, "pay.send")) == "revoked"


@pytest.mark.parametrize("is_root", [True, False])
def test_an_audience_is_shown_none_of_the_terms(tmp_path, is_root):
    alice, worker = sealwire.Node(tmp_path / "alice"), sealwire.Node(tmp_path / "worker")
    planner = alice if is_root else sealwire.Node(tmp_path / "planner")
    vendor = sealwire.Node(tmp_path / "vendor", listen="127.0.0.1:0", trust={alice: "*"})
    under = None if is_root else alice.grant(planner, allow="*", ttl="1h", depth=1)
    with planner, vendor:
        task = planner.task("cuts", under=under, principal="made-up-ada")
        grant = task.grant(worker, allow="staff.dismiss", at=vendor, where="who = made-up-bob")
        assert planner.revoke(grant).wait().receipted == [vendor.identity]
    kept = b"".join(path.read_bytes() for path in vendor.directory.rglob("*") if path.is_file())
    assert bytes.fromhex(grant.digest) in kept
    assert b"made-up" not in kept and b"staff.dismiss" not in kept


def test_no_grant_leaves_before_its_record_is_synced(tmp_path):
    alice, bob = sealwire.Node(tmp_path / "alice"), sealwire.Node(tmp_path / "bob")
    grant = alice.grant(bob, task="job", allow="echo", ttl="1h")
    obstacle = tmp_path / "alice/issued.taken"
    obstacle.mkdir()
    for export in (str, format, pickle.dumps):
        with pytest.raises(sealwire.IoError, match="cannot be synced"):
            export(grant)
    obstacle.rmdir()
    assert sealwire.Grant(str(grant)) == grant
