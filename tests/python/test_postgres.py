import asyncio
import os
import shutil
import subprocess
import sys

import pytest
import sealwire


@pytest.fixture
def url(spawn):
    server = spawn(os.environ["SEALWIRE_TEST_POSTGRES"])
    yield server.stdout.readline().strip()
    server.communicate()


async def test_a_standby_takes_over_with_all_that_the_log_knows(tmp_path, url):
    runs = []

    def tools(name):
        node = sealwire.Node(tmp_path / name, postgres=url, listen="127.0.0.1:0", trust=trust)
        node.handle("count")(lambda request: runs.append(name) or len(runs))
        return node

    async with sealwire.Node(tmp_path / "alice") as alice:
        trust, task = {alice: "count"}, alice.task("steps")
        first = await tools("first").start()
        assert await task.call(first, "count", None, key="one") == 1
        for name in ["second", "unwanted"]:
            (tmp_path / name).mkdir()
            shutil.copy(tmp_path / "first/key.pem", tmp_path / name)

        # One that nobody waits for any more must not take the log later.
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(tools("unwanted").start(), 1)
        standby = asyncio.ensure_future(tools("second").start())
        assert await task.call(first, "count", None) == 2
        assert not standby.done()
        await first.close()
        second = await standby
        assert await task.call(second, "count", None) == 3
        assert len(await second.query(direction="in", kind="request")) == 3
        await second.close()
    assert runs == ["first", "first", "second"]
    assert not (tmp_path / "first/log").exists()


def test_no_error_or_repr_shows_the_password(tmp_path, url):
    wrong = url.replace("@", "-hush@")
    for url, says in [(wrong, "authentication failed"), (wrong + "?sslmode=allow", "verify-full")]:
        node = sealwire.Node(tmp_path, postgres=url)
        with pytest.raises(sealwire.Error, match=says) as raised, node:
            pass
        assert "hush" not in f"{raised.value} {raised.value!r} {node!r} {vars(node)}"


GREEDY = """
import resource, sys, threading
import sealwire

resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
node = sealwire.Node("tools", listen="127.0.0.1:0", postgres=sys.argv[2], trust={sys.argv[1]: "*"})
go = threading.Event()

@node.handle("hold")
def hold(request):
    print("running", flush=True)
    go.wait()
    return "done"

node.start().wait()
print(node.peer, flush=True)
input()
# Not even a descriptor that is closed can be used again.
resource.setrlimit(resource.RLIMIT_NOFILE, (3, 256))
print("starved", flush=True)
input()
go.set()
while node.status().wait().backlog.running:
    pass
print(node.status().wait().shortage, flush=True)
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
input()
"""


async def test_no_descriptor_to_reach_the_database_costs_no_running_request(tmp_path, spawn, url):
    async with sealwire.Node(tmp_path / "alice") as alice:
        tools = spawn(sys.executable, "-c", GREEDY, alice.identity, url + "?lease=600")

        def step():
            print(file=tools.stdin, flush=True)
            return tools.stdout.readline()

        call = await alice.task("job").start(tools.stdout.readline().strip(), "hold")
        assert tools.stdout.readline() == "running\n"
        assert step() == "starved\n"
        cut = """SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity
            WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"""
        subprocess.run(["psql", url, "-c", cut], check=True, capture_output=True)
        assert "ulimit -n" in step()
        assert await call.reply() == "done"
