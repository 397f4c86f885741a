"""An empty name or key is most likely a variable that was not set."""

import inspect
import sys

import pytest
import sealwire
from outcomes import raised
from sealwire import audit

WAYS_IN = {
    "task": lambda w, task, blank: w.alice.task(blank),
    "task principal": lambda w, task, blank: w.alice.task("t", principal=blank),
    "call key": lambda w, task, blank: task.call(w.tools, "pay.send", key=blank),
    "post key": lambda w, task, blank: task.post(w.tools, "pay.send", key=blank),
    "stream key": lambda w, task, blank: task.stream(w.tools, "pay.send", key=blank).handle(),
    "grant task": lambda w, task, blank: w.alice.grant(w.worker, allow="*", ttl=9, task=blank),
    "grant principal": lambda w, task, blank: w.alice.grant(
        w.worker, allow="*", ttl=9, task="t", principal=blank
    ),
    "grant key": lambda w, task, blank: task.grant(w.worker, key=blank),
    "once key": lambda w, task, blank: task.grant_once(w.worker, w.tools, "pay.send", key=blank),
    "query task": lambda w, task, blank: w.alice.query(task=blank),
    "query principal": lambda w, task, blank: audit.Log(w.alice).query(principal=blank),
    "erase": lambda w, task, blank: w.alice.erase(task=blank),
    "revoke": lambda w, task, blank: w.alice.revoke_task(blank),
    "revoke another's": lambda w, task, blank: w.alice.revoke_task(blank, w.worker, notify=w.tools),
    "trace": lambda w, task, blank: audit.trace(blank, w.alice),
    "evidence": lambda w, task, blank: audit.evidence(blank, w.alice),
}


@pytest.mark.parametrize("way", WAYS_IN)
async def test_a_blank_name_is_invalid(world, paid, way):
    task = await world.start()
    for blank in ("", " ", "\t\n", "\u00a0"):
        with pytest.raises(sealwire.Invalid, match="is empty"):
            result = WAYS_IN[way](world, task, blank)
            if inspect.isawaitable(result):
                await result
    assert await world.alice.query() == []


async def test_a_handlers_own_task_needs_a_name(world):
    world.tools.handle("work")(lambda request: request.own_task(request.args).originator)
    task = await world.start()
    assert await task.call(world.tools, "work", "name") == world.tools.identity
    failure = await raised(sealwire.Failed, task.call(world.tools, "work", " "))
    assert failure.detail == "it raised Invalid"


@pytest.mark.parametrize(
    "arguments",
    [
        ["log", "query", "--task"],
        ["log", "query", "--principal"],
        ["log", "erase", "--task"],
        ["revoke", "--task"],
        ["audit", "trace"],
        ["mcp", "serve", "--principal"],
    ],
    ids=" ".join,
)
def test_the_command_refuses_a_blank_name(spawn, arguments):
    for blank in ("", "  "):
        command = spawn(sys.executable, "-m", "sealwire", "-d", "node", *arguments, blank)
        _, errors = command.communicate()
        assert command.returncode == 2 and "it is empty" in errors, errors
