import asyncio
import contextlib
import importlib
import json
import os
import shlex
import subprocess
import sys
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


async def test_an_auditors_questions_are_one_command_each_also_after_archiving(demo):
    desk = demo.Desk()
    async with desk.running():
        manager = asyncio.create_task(demo.act_as_manager())
        await desk.ask("1", "bob", "Order 101")
        await desk.ask("2", "bob", "Order 102")
        await desk.ask("3", "ada", "Order 102")
        # The bank's books are gone, so its handler raises.
        Path("refunds").rename("moved")
        await desk.ask("4", "eve", "Order 101")
        manager.cancel()
        await asyncio.wait([manager])

    def run(words):
        command = [sys.executable, "-m", "sealwire", *shlex.split(words)]
        return subprocess.run(command, capture_output=True, text=True, check=True)

    def ask(more=""):
        logs = f"front planner researcher bank mailer manager {more}"
        bobs = "--principal bob --since 7d --where 'cents > 10000' --verdict admitted"
        found = run(f"audit query {logs} --capability pay.refund --direction in {bobs} --json")
        [row] = map(json.loads, found.stdout.splitlines())
        assert (row["task_name"], found.stderr) == ("ticket-2", "")
        shown = " ".join(run(f"audit show bank:{row['position']} {logs}").stdout.split())
        for words in ["originator front (", "principal bob", "sender planner (", '"cents":14000']:
            assert words in shown
        assert "approved by manager (" in shown
        assert "FileNotFoundError" in run(f"audit trace ticket-4 {logs} --payloads").stdout

    ask()
    # Its requests' deadlines are hours away, and only a log at its limit does not wait for them.
    async with (
        sealwire.Node("bank", max_log_size="32MB", archive_to="archives") as bank,
        sealwire.Node("front") as front,
    ):
        while not any(Path("archives").glob("*[0-9].archive")):
            with contextlib.suppress(sealwire.Refused):
                await front.task("filler").call(bank, "pay.none", bytes(3 << 20), timeout=2)
    lacking = run("-d bank log query --principal bob --count")
    assert lacking.stdout == "0\n" and "are archived" in lacking.stderr
    ask("--archives archives")
