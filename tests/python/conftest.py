import asyncio
import inspect
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import pytest
from sealwire.testing import Swarm


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Each `async def` test gets an event loop of its own."""
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    asyncio.run(
        test(**{name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters})
    )
    return True


@pytest.fixture
def world():
    """Alice, and two nodes that trust her for everything. `start` them once they have handlers."""
    with Swarm() as swarm:
        alice = swarm.node()
        tools, worker = (swarm.node(trust={alice: "*"}) for _ in range(2))

        async def start():
            await swarm.start()
            return alice.task("test", allow="*")

        yield SimpleNamespace(swarm=swarm, alice=alice, tools=tools, worker=worker, start=start)


@pytest.fixture
def paid(world):
    """Has `world.tools` serve `pay.*`, and lists the arguments of each call that it has run."""
    ran = []

    @world.tools.handle("pay.*")
    async def pay(request):
        ran.append(request.args)
        return len(ran)

    return ran


@pytest.fixture
def spawn(tmp_path):
    """Starts a program in the test's folder. It is killed at the test's end."""
    processes = []

    def spawn(*command):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        processes.append(subprocess.Popen(command, cwd=tmp_path, text=True, **pipes))
        return processes[-1]

    yield spawn
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def script(spawn):
    """Starts Python on some lines of code."""
    prelude = "import asyncio, os, signal, sys, threading, time, sealwire\n"
    prelude += "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    return lambda code, *args: spawn(sys.executable, "-uc", prelude + textwrap.dedent(code), *args)
