import asyncio
import importlib
import os
from pathlib import Path

import pytest
import sealwire

EXAMPLE = Path(__file__).parents[2] / "examples/python/support_desk"
MAILED = "(A copy by mail: done.)"


@pytest.fixture
def demo(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(EXAMPLE)
    monkeypatch.chdir(tmp_path)
    return importlib.import_module("demo")


def workers_of(process):
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    return [
        int(pid) for pid in children if b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes()
    ]


async def until(holds):
    while not await holds():
        await asyncio.sleep(0.02)


@pytest.mark.timeout(900)
async def test_every_ticket_ends_rightly_whichever_process_is_killed(demo):
    desk, refunds, tickets = demo.Desk(), [], 0
    async with desk.running(), sealwire.Node("manager") as manager:
        assert "$12.00" in await desk.ask("first", "ada", "Order 101")
        for victim in ["front worker", *desk.commands]:

            async def ask(order, victim=victim):
                return await desk.ask(
                    f"{victim.replace(' ', '-')}-{order}", victim, f"Order {order}"
                )

            async def waiting():
                return await manager.approvals()

            async def both_wait():
                return len(await waiting()) == 2

            # Two wait for the manager, one is being looked up, and one has only just been sent.
            approved, denied = asyncio.create_task(ask(102)), asyncio.create_task(ask(103))
            await until(both_wait)
            small = asyncio.create_task(ask(101))
            await asyncio.sleep(0.5 if victim == "mailer" else 0.2)
            over = asyncio.create_task(ask(104))
            process = desk.processes[victim.removesuffix(" worker")]
            os.kill(workers_of(process)[0] if victim == "front worker" else process.pid, 9)
            await until(both_wait)
            for call in await waiting():
                await (call.approve() if call.request.args["order"] == 102 else call.deny("no"))

            asking = "Let me look. I am asking for a refund for your"
            assert await small == f"{asking} mug. We have refunded $12.00. {MAILED}"
            assert await approved == f"{asking} coat. We have refunded $140.00. {MAILED}"
            assert (await denied).endswith(f"manager denied it: no. {MAILED}")
            assert "20000 left of its budget" in await over
            assert await waiting() == []
            refunds += [f"{victim} 101 1200", f"{victim} 102 14000"]
            tickets += 4

    paid = sorted(path.read_text() for path in Path("refunds").iterdir())
    assert paid == sorted(["ada 101 1200", *refunds])
    assert len(list(Path("mail").iterdir())) == tickets + 1
