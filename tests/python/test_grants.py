import asyncio
import pickle
from datetime import UTC, datetime, timedelta

import pytest
import sealwire


async def started(world):
    for name in ("pay.send", "pay.list", "notes.read"):
        world.tools.handle(name)(lambda request: "done")
    return await world.start()


async def refusal(call):
    with pytest.raises(sealwire.Refused) as refused:
        await call
    return refused.value


async def test_each_limit_holds(world):
    task, tools = await started(world), world.tools
    grant = task.grant(
        world.worker,
        allow="pay.send",
        at=tools,
        budget={"amount": 100},
        where=["to in ada, bob"],
        rules=[sealwire.Rule(allow=["notes.read"], at=tools, uses=1)],
        ttl=timedelta(minutes=5),
    )
    work = world.worker.join(grant)
    assert await work.discover(tools) == ["notes.read", "pay.send"]
    assert await work.call(tools, "pay.send", {"to": "ada", "amount": 60}) == "done"
    assert await work.call(tools, "notes.read", b"anything") == "done"
    assert await task.remaining(tools, grant) == [
        sealwire.Remaining(1, "notes.read", 0, None),
        sealwire.Remaining(1, "pay.send", None, ("amount", 40)),
    ]
    for capability, args, verdict in [
        ("pay.send", {"to": "ada", "amount": 60}, ("exhausted", "amount")),
        ("pay.send", {"to": "eve", "amount": 1}, ("constraint_failed", "to")),
        ("pay.send", {"to": "ada", "amount": 1, "cc": 1}, ("constraint_failed", "cc")),
        ("notes.read", None, ("exhausted", "uses")),
        ("pay.list", None, ("not_granted", None)),
    ]:
        refused = await refusal(work.call(tools, capability, args))
        assert (refused.code, refused.field, refused.link) == (*verdict, 1)
        assert refused.reason in str(refused) and refused.hint in str(refused)
    world.swarm.advance(310)
    refused = await refusal(work.call(tools, "pay.send", {"to": "ada", "amount": 1}))
    assert (refused.code, refused.gap) == ("expired", timedelta(seconds=10))


@pytest.mark.parametrize(
    ("terms", "error", "words"),
    [
        ({"allow": "*"}, sealwire.IssueError, "wider"),
        ({"allow": []}, sealwire.Invalid, "empty"),
        ({"rules": []}, sealwire.Invalid, "empty"),
        ({"rules": None}, TypeError, "None"),
        ({"to": "tools"}, TypeError, "'to'"),
        ({"rules": [{}]}, sealwire.Invalid, "needs `allow`"),
        ({"rules": [{"allow": "pay.send"}], "where": "a = 1"}, sealwire.Invalid, "in each rule"),
        ({"rules": [{"allow": "pay.send", "ttl": 1}]}, TypeError, "ttl"),
        ({"uses": 1}, sealwire.IssueError, "audience"),
        ({"use": 1}, TypeError, "did you mean 'uses'"),
        ({"rules": [{"allow": "pay.send", "wher": "a = 1"}]}, TypeError, "did you mean 'where'"),
        ({"approvers": ["ghost"], "approvals": 1}, TypeError, "did you mean 'approv"),
        ({"budget": {}}, sealwire.Invalid, "empty"),
        ({"where": []}, sealwire.Invalid, "empty"),
        ({"where": "amount ~ 3"}, sealwire.Invalid, "amount"),
        ({"approvers": []}, sealwire.IssueError, "approvers"),
        ({"approvals_needed": 2}, sealwire.Invalid, "needs `approvers`"),
        ({"not_before": datetime(2030, 1, 1)}, sealwire.Invalid, "time zone"),
    ],
)
async def test_no_slip_gives_a_wider_grant(world, terms, error, words):
    await world.start()
    with pytest.raises(error, match=words):
        world.alice.task(allow="pay.*").grant(world.worker, **terms)


async def test_none_leaves_an_option_out_but_is_a_payload(world):
    task, tools = await started(world), world.tools
    blank = dict.fromkeys(["allow", "at", "uses", "where", "approvers", "approvals_needed", "ttl"])
    grant = task.grant(world.worker, rules=[{"allow": "pay.send", "payload": None}], **blank)
    work = world.worker.join(grant)
    options = dict.fromkeys(["key", "timeout", "grant", "delegate", "approvals"])
    assert await work.call(tools, "pay.send", None, **options) == "done"
    assert (await refusal(work.call(tools, "pay.send", 1))).code == "constraint_failed"


async def test_each_kind_of_misspelt_keyword_gets_a_suggestion(world):
    await world.start()
    alice, task = world.alice, world.alice.task()
    for meant, slip in {
        "listen": lambda: world.swarm.node(lisen="127.0.0.1:0"),
        "ttl": lambda: alice.task(TTL="5m"),
        "timeout": lambda: task.call(world.tools, "pay.list", time_out=1),
        "verdict": lambda: alice.query(verdit="replay"),
        "notify": lambda: task.revoke(notfy=world.tools),
    }.items():
        with pytest.raises(TypeError, match=f"did you mean '{meant}'"):
            await slip()


async def test_standing_authority_is_issued_without_running(world):
    alice, worker = world.alice, world.worker
    grant = alice.grant(worker, allow="notes.*", ttl="1m", depth=1)
    assert (grant.issuer, grant.holder, grant.root) == (
        alice.identity,
        worker.identity,
        alice.identity,
    )
    assert (grant.task, grant.patterns, grant.depth) == (None, ["notes.*"], 1)
    assert grant.expires == world.swarm.now + timedelta(seconds=60)
    assert sealwire.Grant(f"\ufeff{grant}\r\n") == pickle.loads(pickle.dumps(grant)) == grant
    assert worker.identity in grant.explain()
    assert "notes.*" in repr(grant) and len({grant, sealwire.Grant(str(grant))}) == 1
    with pytest.raises(sealwire.Invalid, match="damaged"):
        sealwire.Grant(str(grant)[:-9])
    await started(world)
    assert await worker.task(under=grant).call(world.tools, "notes.read") == "done"
    assert (await refusal(worker.task().call(world.tools, "notes.read"))).code == "untrusted_root"


async def test_many_grants_under_one_signature(world):
    task = await started(world)
    drafts = [task.draft(world.worker, allow="pay.send", payload=n) for n in range(100)]
    work = world.worker.join(world.alice.issue_all(drafts)[7])
    assert await work.call(world.tools, "pay.send", 7) == "done"
    assert (await refusal(work.call(world.tools, "pay.send", 8))).code == "constraint_failed"
    with pytest.raises(sealwire.Invalid, match="issued already"):
        drafts[0].issue()


async def test_a_handler_has_only_what_was_delegated(world):
    renewed = asyncio.Event()

    @world.worker.handle("work")
    async def work(request):
        task = request.own_task("mine") if request.args == "own" else request.task
        if request.args == "late":
            await renewed.wait()
            task = request.task
        try:
            return await task.call(world.tools, "pay.send", 1)
        except sealwire.Refused as refused:
            return refused.code

    task, worker = await started(world), world.worker
    once = task.grant_once(worker, world.tools, "pay.send", 1)
    assert await task.call(worker, "work") == "not_granted"
    assert await task.call(worker, "work", "own") == "untrusted_root"
    assert [await task.call(worker, "work", delegate=once) for _ in "12"] == ["done", "exhausted"]
    call = await task.start(worker, "work", "late")
    await call.renew(task.grant(worker))
    renewed.set()
    assert await call.reply() == "done"


async def test_two_of_two_approvals_allow_one_call(world):
    people = [world.swarm.node(), world.swarm.node()]
    grant = (await started(world)).grant(world.worker, approvers=people)

    def pay(approvals):
        return world.worker.join(grant).call(world.tools, "pay.send", {"n": 5}, approvals=approvals)

    request = pickle.loads(pickle.dumps(await refusal(pay([])))).request
    assert (request.capability, request.args, request.grant) == ("pay.send", {"n": 5}, grant)
    assert "pay.send" in request.explain()
    [(needed, among)] = request.approvers
    assert (needed, set(among)) == (2, {person.identity for person in people})
    approvals = [people[0].approve(request), str(people[1].approve(str(request)))]
    assert isinstance(await refusal(pay(approvals[0])), sealwire.ApprovalRequired)
    assert await pay(approvals) == "done"
    assert (await refusal(pay(approvals))).code == "exhausted"


@pytest.mark.parametrize("target", ["grant", "task", "identity"])
async def test_revocation(world, target):
    alice, tools = world.alice, world.tools
    grant = (await started(world)).grant(world.worker)
    work = world.worker.join(grant)
    assert await work.call(tools, "pay.list") == "done"
    revoke, what = {
        "grant": (alice.revoke, grant),
        "task": (alice.revoke_task, "test"),
        "identity": (alice.revoke_identity, world.worker),
    }[target]
    revocation = await revoke(what, notify=tools)
    named, receipted, pending, refused = revocation
    assert named.startswith(target) and (pending, refused) == ([], {})
    assert sorted(receipted) == sorted([tools.identity, world.worker.identity])
    assert await alice.revocations() == [revocation]
    assert (await refusal(work.call(tools, "pay.list"))).code == "revoked"


async def test_trust_and_names_change_while_running(world):
    await started(world)
    worker, tools = world.worker, world.tools
    await worker.add_peer("tools", tools)
    await tools.trust(worker, "notes.*")
    assert await worker.task().call("Tools", "notes.read") == "done"
    await tools.distrust(worker)
    assert (await refusal(worker.task().call("tools", "notes.read"))).code == "untrusted_root"


async def test_a_checked_path_stays_in_its_folder(world, tmp_path):
    (tmp_path / "open").mkdir()
    (tmp_path / "secret").write_text("secret")
    (tmp_path / "open/note").write_text("é", "utf-8")
    (tmp_path / "open/link").symlink_to(tmp_path / "secret")

    @world.tools.handle("file.read")
    def read(request):
        with request.open(request.args["path"]) as file:
            return file.read()

    grant = (await world.start()).grant(world.worker, where=f"path under {tmp_path}/open")
    work = world.worker.join(grant)
    assert await work.call(world.tools, "file.read", {"path": f"{tmp_path}/open/note"}) == "é"
    with pytest.raises(sealwire.Failed, match="led outside"):
        await work.call(world.tools, "file.read", {"path": f"{tmp_path}/open/link"})


async def test_queries(world):
    alice, worker, tools = world.alice, world.worker, world.tools
    await started(world)
    task = alice.task("report", principal="ada")
    grant, start = task.grant(worker, allow="pay.send"), world.swarm.now
    await worker.join(grant).call(tools, "pay.send", b"123", key="step", deadline=9)
    world.swarm.advance(1)
    await refusal(worker.join(grant).call(tools, "pay.list"))

    paid, refused = await tools.query(task="report", kind="request", grant=grant)
    assert paid == sealwire.Row(
        position=paid.position, time=start, direction="in", kind="request", sender=worker.identity,
        receiver=tools.identity, originator=alice.identity, task=task.uuid, capability="pay.send",
        sequence=paid.sequence, root=alice.identity, grant=grant.digest, cause=None,
        verdict="admitted", outcome="done", digest=paid.digest, principal="ada",
        carrier=worker.identity, key="step", deadline=start + timedelta(seconds=9), about=None,
        link=None, field=None, loss=None, payload_bytes=3, member=paid.member,
        node=tools.identity,
    )  # fmt: skip
    assert await tools.query(verdict="not_granted", sender=worker, task=task.uuid) == [refused]
    assert await tools.query(since=world.swarm.now.astimezone(), capability="pay.*") == [refused]
    assert await tools.query(until=datetime.max.replace(tzinfo=UTC), limit=1) == [paid]
    assert await tools.query(after=paid.position, direction="in") == [refused]
    with pytest.raises(sealwire.Invalid, match="not a verdict"):
        tools.query(verdict="nope")
    with pytest.raises(TypeError, match="sendr"):
        tools.query(sendr=worker)
