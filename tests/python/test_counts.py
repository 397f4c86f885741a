"""Uses, budgets and approvals hold for the whole task."""

from dataclasses import dataclass

import pytest
import sealwire
from outcomes import outcome, raised


async def spend(world, under, cents, capability="pay.send", **options):
    """Whether the payment fitted. `under` is a task, or a grant for the worker."""
    task = under
    if isinstance(under, sealwire.Grant):
        task = world.worker.join(under) if under.task else world.worker.task(under=under)
    result = await outcome(task.call(world.tools, capability, {"cents": cents}, **options))
    assert result == "exhausted" or isinstance(result, int), result
    return result != "exhausted"


def limit(world, cents=100):
    return {"allow": "pay.*", "at": world.tools, "budget": {"cents": cents}}


@pytest.mark.parametrize("way", ["task", "node", "drafts"])
async def test_a_restarted_planner_gets_no_fresh_budget(world, paid, way):
    await world.start()
    alice, worker, fitted = world.alice, world.worker, []
    for run in range(1, 4):
        terms = limit(world) | {"ttl": f"{run}h"}
        if way == "task":
            grant = alice.task("ticket").grant(worker, **terms)
        elif way == "node":
            grant = alice.grant(worker, task="ticket", **terms)
        else:
            [grant] = alice.issue_all([alice.task("ticket").draft(worker, **terms)])
        fitted.append(await spend(world, grant, 40))
        await world.swarm.restart(alice)
        await world.swarm.restart(world.tools)
    assert fitted == [True, True, False]
    assert await spend(world, alice.task("another").grant(worker, **limit(world)), 100)


async def test_a_loop_of_equal_grants_has_the_same_counts_after_a_restart(world, paid):
    await world.start()
    fitted = []
    for rounds in (2, 1, 4):
        task = world.alice.task("ticket")
        grants = [task.grant(world.worker, **limit(world)) for _ in range(rounds)]
        fitted.append([await spend(world, grant, 100) for grant in grants])
        await world.swarm.restart(world.alice)
    assert fitted == [[True, True], [False], [False, False, True, True]]


async def test_a_key_names_a_count_whatever_the_terms(world, paid):
    task, alice, worker = await world.start(), world.alice, world.worker
    assert await spend(world, task.grant(worker, key="a", **limit(world, 60)), 60)
    assert not await spend(world, task.draft(worker, key="a", **limit(world)).issue(), 41)
    raised_limit = alice.grant(worker, task="test", key="a", ttl="1h", **limit(world))
    assert [await spend(world, raised_limit, cents) for cents in (41, 40)] == [False, True]
    assert await spend(world, task.grant(worker, key="b", **limit(world)), 100)
    assert await spend(world, alice.task("other").grant(worker, key="a", **limit(world)), 100)


@pytest.mark.parametrize(("key", "fitted"), [(None, [True, True]), ("k", [True, False])])
async def test_only_a_key_continues_a_standing_or_message_scoped_grant(world, paid, key, fitted):
    await world.start()
    alice, worker, standing, once = world.alice, world.worker, [], []
    for _ in range(2):
        grant = alice.grant(worker, key=key, ttl="1h", **limit(world))
        standing.append(await spend(world, grant, 100))
        grant = alice.task("t").grant_once(worker, world.tools, "pay.send", {"cents": 1}, key=key)
        once.append(await spend(world, grant, 1))
        await world.swarm.restart(alice)
    assert standing == once == fitted


@pytest.mark.parametrize("own", [False, True])
async def test_a_handler_that_runs_again_issues_the_same_counts(world, paid, own):
    middle = world.swarm.node(trust={world.alice: "plan"})

    @middle.handle("plan")
    async def plan(request):
        task = request.own_task("mine") if own else request.task
        grants = [task.grant(world.worker, **limit(world)) for _ in range(2)]
        fitted = [await spend(world, grant, 100) for grant in grants]
        # This frees the request's key, so that the handler runs again.
        raise sealwire.HandlerError(fitted, safe_to_retry=True)

    task = await world.start()
    await world.tools.trust(middle, "pay.*")
    fitted = []
    for key in ("a", "b", "a", None, None):
        delegated = task.grant(middle, allow="pay.*", depth=1)
        call = task.call(middle, "plan", key=key, delegate=delegated)
        fitted.append((await raised(sealwire.Failed, call)).detail)
        await world.swarm.restart(middle)
    assert fitted == [[True, True], [True, True], [False, False], [True, True], [True, True]]


@pytest.mark.parametrize("is_root", [True, False])
async def test_a_tasks_budget_bounds_all_that_is_under_it(world, paid, is_root):
    planner = world.alice if is_root else world.swarm.node()
    await world.start()
    under = None if is_root else world.alice.grant(planner, allow="pay.*", ttl="1h", depth=1)

    def reopen():
        return planner.task("ticket-7", under=under, at=world.tools, budget={"cents": 100})

    task = reopen()
    assert await spend(world, task, 30)
    assert await spend(world, task.grant(world.worker, allow="pay.send"), 30)
    await world.swarm.restart(planner)
    grant = reopen().grant(world.worker, key="new", **limit(world))
    assert [await spend(world, grant, cents) for cents in (41, 40)] == [False, True]
    assert not await spend(world, reopen(), 1)


async def test_a_task_takes_all_that_a_rule_does(world, paid):
    await world.start()
    person, tools = world.swarm.node(), world.tools
    rules = [
        sealwire.Rule(allow="pay.list", at=tools, uses=1),
        sealwire.Rule(allow="pay.fee", payload=5),
        sealwire.Rule(allow="pay.close", approvers=person),
    ]
    task = world.alice.task(
        "ticket", allow="pay.send", where="to = ada", other_arguments=True, rules=rules
    )
    for capability, args, expected in [
        ("pay.send", {"to": "ada", "note": "rent"}, 1),
        ("pay.send", {"to": "eve"}, "constraint_failed"),
        ("pay.list", None, 2),
        ("pay.list", None, "exhausted"),
        ("pay.fee", 5, 3),
        ("pay.fee", 6, "constraint_failed"),
        ("pay.close", None, "approval_required"),
        ("pay.other", None, "not_granted"),
    ]:
        assert await outcome(task.call(tools, capability, args)) == expected, capability


@pytest.mark.parametrize(
    ("terms", "error", "words"),
    [
        ({"budgt": {"cents": 1}}, TypeError, "did you mean 'budget'"),
        ({"depth": 1}, TypeError, "depth"),
        ({"key": "k"}, TypeError, "key"),
        ({"budget": {"cents": 1}}, sealwire.IssueError, "audience"),
        ({"allow": []}, sealwire.Invalid, "empty"),
        ({"rules": []}, sealwire.Invalid, "empty"),
        ({"rules": [{"allow": "pay.send"}], "uses": 1}, sealwire.Invalid, "in each rule"),
        ({"rules": [{"allow": "pay.send"}], "overrides": True}, sealwire.Invalid, "in each rule"),
    ],
)
async def test_no_slip_gives_a_wider_task(world, terms, error, words):
    await world.start()
    with pytest.raises(error, match=words):
        world.alice.task("ticket", **terms)


async def test_a_handlers_own_task_has_one_budget_for_all_requests(world, paid):
    @world.worker.handle("order")
    async def order(request):
        task = request.own_task("orders", at=world.tools, budget={"cents": 100})
        return await spend(world, task, 40)

    task = await world.start()
    await world.tools.trust(world.worker, "pay.*")
    assert [await task.call(world.worker, "order", key=key) for key in "abc"] == [True, True, False]


@pytest.mark.parametrize("counted", [{"uses": 2}, {"budget": {"cents": 100}}])
@pytest.mark.parametrize("kind", ["standing", "task-bound", "task"])
async def test_the_patterns_of_one_rule_share_its_count(world, paid, kind, counted):
    task = await world.start()
    terms = {"allow": ["pay.a", "pay.b", "pay.c.*"], "at": world.tools, "ttl": "1h"} | counted
    if kind == "task":
        under = world.alice.task("ticket", **terms)
    else:
        under = (world.alice if kind == "standing" else task).grant(world.worker, **terms)
    fitted = [await spend(world, under, 50, name) for name in ("pay.a", "pay.c.d", "pay.b")]
    assert fitted == [True, True, False]


@pytest.mark.parametrize("shed", ["approvers", "uses", "budget", "conditions"])
async def test_a_narrower_rule_sheds_a_limit_only_if_it_says_so(world, paid, shed):
    task = await world.start()
    wide = {"allow": "pay.*", "at": world.tools} | {
        "approvers": {"approvers": world.swarm.node()},
        "uses": {"uses": 1},
        "budget": {"budget": {"cents": 1}},
        "conditions": {"where": "cents <= 1"},
    }[shed]
    narrow = {"allow": "pay.send", "at": world.tools}
    for issue in (
        lambda: task.grant(world.worker, **wide, rules=[narrow]),
        lambda: task.grant(world.worker, **narrow, overrides=False, rules=[wide]),
        lambda: world.alice.task("ticket", rules=[narrow, wide]),
    ):
        with pytest.raises(sealwire.IssueError, match=f"pay.send would escape the {shed}"):
            issue()
    grant = task.grant(world.worker, rules=[wide, narrow | {"overrides": True}])
    assert [await spend(world, grant, 50) for _ in range(2)] == [True, True]


async def test_only_a_safe_failure_gives_back_uses_budget_and_approvals(world):
    fates = ["safe", "unsafe"]

    @world.tools.handle("pay.send")
    async def pay(request):
        raise sealwire.HandlerError("no", safe_to_retry=fates.pop(0) == "safe")

    task, person = await world.start(), world.swarm.node()
    grant = task.grant(world.worker, uses=2, approvers=person, **limit(world))

    def call(approvals=None):
        work = world.worker.join(grant)
        return work.call(world.tools, "pay.send", {"cents": 30}, approvals=approvals)

    approval = person.approve((await raised(sealwire.ApprovalRequired, call())).request)
    for left in [(2, ("cents", 100)), (1, ("cents", 70))]:
        await raised(sealwire.Failed, call(approval))
        await world.swarm.restart(world.tools)
        [remaining] = await task.remaining(world.tools, grant)
        assert (remaining.uses, remaining.budget) == left
    assert await outcome(call(approval)) == "exhausted"


async def test_unfit_arguments_cost_a_task_nothing(world):
    @dataclass
    class Payment:
        cents: int

    world.tools.handle("pay.send", args=Payment)(lambda request: 1)
    await world.start()
    task = world.alice.task("ticket", uses=1, **limit(world))
    unfit = task.call(world.tools, "pay.send", {"cents": 100, "tip": 1}, key="step")
    assert (await raised(sealwire.Failed, unfit)).safe_to_retry
    assert await spend(world, task, 100, key="step")


async def test_one_approval_request_is_one_call(world, paid):
    people = [world.swarm.node() for _ in range(3)]
    grant = (await world.start()).grant(world.worker, approvers=people, approvals_needed=2)

    def call(approvals=None):
        return world.worker.join(grant).call(world.tools, "pay.send", 5, approvals=approvals)

    request = (await raised(sealwire.ApprovalRequired, call())).request
    assert await call([person.approve(request) for person in people[:2]]) == 1
    await world.swarm.restart(world.tools)
    for pair in (people[:2], people[1:]):
        assert await outcome(call([person.approve(str(request)) for person in pair])) == "exhausted"
    another = (await raised(sealwire.ApprovalRequired, call())).request
    assert await call([person.approve(another) for person in people[1:]]) == 2


@pytest.mark.parametrize("counted", [{"uses": 1}, {"budget": {"cents": 100}}])
async def test_nobody_is_asked_to_approve_what_the_task_cannot_afford(world, paid, counted):
    await world.start()
    task = world.alice.task("ticket", at=world.tools, **counted)
    work = world.worker.join(task.grant(world.worker, allow="pay.*", approvers=world.swarm.node()))
    assert await outcome(work.call(world.tools, "pay.send", {"cents": 60})) == "approval_required"
    assert await spend(world, task, 60)
    assert await outcome(work.call(world.tools, "pay.send", {"cents": 60})) == "exhausted"


@pytest.mark.parametrize("alike", ["Cents", "CENTS", "cent\u017f"])
async def test_a_budget_refuses_a_look_alike_of_its_field(world, paid, alike):
    grant = (await world.start()).grant(world.worker, **limit(world))
    for task in (world.worker.join(grant), world.alice.task("ticket", **limit(world))):
        call = task.call(world.tools, "pay.send", {"cents": 1, alike: 9_999})
        assert await outcome(call) == "constraint_failed"
        await task.call(world.tools, "pay.send", {"cents": 1, "note": 9_999})
    assert len(paid) == 2


async def test_exhausted_says_what_is_left_after_refunds(world):
    @world.tools.handle("pay")
    async def pay(request):
        if request.args["cents"] == 20:
            raise sealwire.HandlerError("not now", safe_to_retry=True)

    await world.start()
    task = world.alice.task("job", at=world.tools, budget={"cents": 100})
    await task.call(world.tools, "pay", {"cents": 70})
    with pytest.raises(sealwire.Failed):
        await task.call(world.tools, "pay", {"cents": 20})
    with pytest.raises(sealwire.Refused, match=r"30 left of its budget of 100.*asks for 45") as no:
        await task.call(world.tools, "pay", {"cents": 45})
    assert (no.value.code, no.value.left, no.value.gap) == ("exhausted", 30, None)
