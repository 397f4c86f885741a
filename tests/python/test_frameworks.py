"""Each adapter, with its framework's own test model."""

import asyncio
import json
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import frameworks
import pytest
import sealwire

# What the frameworks and their dependencies warn of is not ours to mend.
pytestmark = [
    pytest.mark.parametrize("kind", frameworks.ALL.values(), ids=frameworks.ALL),
    pytest.mark.filterwarnings("ignore::DeprecationWarning", r"ignore:\[EXPERIMENTAL\]"),
]


@dataclass
class Refund:
    cents: int
    # LangChain has keywords of its own under these names.
    config: str = ""
    runtime: str = ""


@pytest.fixture
def desk(tmp_path):
    agent, paid = sealwire.Node(tmp_path / "agent"), []
    settings = {"listen": "127.0.0.1:0", "trust": {agent.identity: "pay.*"}}
    bank, manager = (sealwire.Node(tmp_path / name, **settings) for name in ("bank", "manager"))

    @bank.handle("pay.refund")
    def refund(request: sealwire.Request[Refund]) -> str:
        """Refunds an order."""
        paid.append(request.args)
        return f"refund {len(paid)}"

    bank.handle("pay.wire")(refund)
    with bank, manager:
        yield SimpleNamespace(agent=agent, bank=bank, manager=manager, paid=paid)
        agent.close().wait()


async def test_the_model_sees_its_limits_and_corrects_a_refused_call(desk, kind, tmp_path):
    limits = {"allow": "pay.refund", "where": "cents <= 500", "other_arguments": True}
    agent = kind((await desk.agent.start()).task("ticket", **limits), desk.bank, tmp_path)
    corrected = {"cents": 400, "config": "a", "runtime": "b"}
    refused, unfit, done = await agent.run({"cents": 900}, {"cents": 1.5}, corrected)
    assert "allows only `cents <= 500`" in refused and "expected an integer" in unfit
    assert (done, desk.paid) == ("refund 1", [Refund(400, "a", "b")])
    [(name, (description, schema))] = agent.shown.items()
    assert (name, schema["properties"]["cents"]) == ("pay_refund", {"type": "integer"})
    assert description.startswith("Refunds an order.") and "`cents <= 500`" in description


async def test_two_real_calls_with_one_id_both_run(desk, kind, tmp_path):
    agent = kind((await desk.agent.start()).task("ticket"), desk.bank, tmp_path)
    assert await agent.run({"cents": 5}, {"cents": 5}) == ["refund 1", "refund 2"]


async def test_killed_between_a_run_and_its_checkpoint_it_pays_once(desk, kind, tmp_path, spawn):
    arguments = {"cents": 5}
    first = spawn(
        sys.executable, frameworks.__file__, kind.__name__, desk.bank.peer, json.dumps(arguments)
    )
    assert (first.communicate()[1], first.returncode, len(desk.paid))[1:] == (9, 1)
    agent = kind((await desk.agent.start()).task("ticket"), desk.bank, tmp_path)
    assert (await agent.recover(arguments), len(desk.paid)) == (["refund 1"], 1)


@pytest.mark.parametrize("answer", ["approved", "denied", "turned down"])
async def test_a_call_that_needs_approval_pauses_the_framework(desk, kind, tmp_path, answer):
    limits = {"allow": "pay.refund", "approvers": desk.manager, "approve_when": "cents > 50"}
    agent = kind((await desk.agent.start()).task("ticket", **limits), desk.bank, tmp_path)
    assert await agent.run({"cents": 60}) == frameworks.PAUSED
    while not (waiting := await desk.manager.approvals()):
        await asyncio.sleep(0.01)
    assert waiting[0].request.args == {"cents": 60}
    await (waiting[0].deny("never paid") if answer == "denied" else waiting[0].approve())

    await desk.agent.close()
    agent.task = (await desk.agent.start()).task("ticket", **limits)
    [told] = await agent.resume(answer != "turned down")
    assert (told == "refund 1") == (answer == "approved") == bool(desk.paid)
    assert ("denied it: never paid" in told) == (answer == "denied")
    assert len(await desk.manager.query(kind="request")) == 1


async def test_a_call_that_the_user_turns_down_leaves_its_approvers_list(desk, kind, tmp_path):
    task = (await desk.agent.start()).task("ticket", allow="pay.refund", approvers=desk.manager)
    agent = kind(task, desk.bank, tmp_path)
    assert await agent.run({"cents": 60}) == frameworks.PAUSED
    while not await desk.manager.approvals():
        await asyncio.sleep(0.01)
    await agent.resume(False)
    while await desk.manager.approvals():
        await asyncio.sleep(0.01)
    assert desk.paid == []


async def test_a_no_counts_though_the_reopened_task_needs_no_approval(desk, kind, tmp_path):
    task = (await desk.agent.start()).task("ticket", allow="pay.refund", approvers=desk.manager)
    agent = kind(task, desk.bank, tmp_path)
    assert await agent.run({"cents": 60}) == frameworks.PAUSED
    await desk.agent.close()
    agent.task = (await desk.agent.start()).task("ticket")
    [told] = await agent.resume(False)
    assert (desk.paid, told == "refund 1") == ([], False)


async def test_turning_down_a_call_that_has_run_tells_its_outcome(
    desk, kind, tmp_path, monkeypatch
):
    task = (await desk.agent.start()).task("ticket", allow="pay.refund", approvers=desk.manager)
    agent, asked, ask = kind(task, desk.bank, tmp_path), [], sealwire.Tool.ask

    def note(tool, *arguments, **keywords):
        asked.append((tool, arguments, keywords))
        return ask(tool, *arguments, **keywords)

    monkeypatch.setattr(sealwire.Tool, "ask", note)
    assert await agent.run({"cents": 60}) == frameworks.PAUSED
    while not (waiting := await desk.manager.approvals()):
        await asyncio.sleep(0.01)
    await waiting[0].approve()
    # As a resumed run would that died before its checkpoint.
    tool, arguments, keywords = asked[0]
    await tool.call(*arguments, **keywords)
    agent.task = desk.agent.task("ticket", allow="pay.refund", approvers=desk.manager)
    # OpenAI's SDK answers a rejection without asking the tool, so there the run is repeated.
    is_repeated = kind is frameworks.OpenAIAgents
    told = agent.recover({"cents": 60}) if is_repeated else agent.resume(False)
    assert (await told, len(desk.paid)) == (["refund 1"], 1)
