"""Nodes that run out of descriptors, or keep their logs within a size."""

import asyncio
import json
import sys
import urllib.request

import pytest
import sealwire

GREEDY = """
import asyncio, resource, sys
import sealwire

resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
node = sealwire.Node("tools", listen="127.0.0.1:0", monitor="127.0.0.1:0", trust={sys.argv[1]: "*"})
taken = []

@node.handle("take")
async def take(request):
    try:
        while True:
            taken.append(open(sys.executable, "rb"))
    except OSError:
        pass
    # Enough for a new journal file, whose making takes descriptors.
    for _ in range(3):
        yield bytes(33 << 20)

@node.handle("count")
async def count(request):
    return len(taken)

node.start().wait()
print(node.peer, node.status().wait().monitor, flush=True)
input()
taken.clear()
input()
"""


async def test_a_process_with_no_descriptors_logs_answers_and_admits_again(tmp_path, spawn):
    async with sealwire.Node(tmp_path / "alice") as alice:
        tools = spawn(sys.executable, "-c", GREEDY, alice.identity)
        peer, monitor = tools.stdout.readline().split()
        task = alice.task("job")
        assert [len(part) async for part in task.stream(peer, "take")] == [33 << 20] * 3
        assert len(list((tmp_path / "tools/log/journal").glob("*.journal"))) == 2

        with urllib.request.urlopen(f"http://{monitor}/metrics") as metrics:
            assert b'state{state="out_of_room"} 1' in metrics.read()
        shown = spawn(sys.executable, "-m", "sealwire", "-d", "tools", "status", "--json")
        assert "ulimit -n" in json.load(shown.stdout)["shortage"]

        waiting = asyncio.ensure_future(task.call(peer, "count"))
        print(file=tools.stdin, flush=True)
        assert await waiting == 0
        assert (await alice.status()).disk.free_bytes > 0


@pytest.mark.parametrize("size", ["32 mb", 32_000_000])
async def test_a_node_keeps_its_log_within_a_size(tmp_path, size):
    async with sealwire.Node(tmp_path / "alice") as alice:
        settings = {"max_log_size": size, "archive_to": tmp_path / "archives"}
        tools = sealwire.Node(
            tmp_path / "tools", listen="127.0.0.1:0", trust={alice: "*"}, **settings
        )
        tools.handle("put")(lambda request: None)
        async with tools:
            for _ in range(128):
                await alice.task("job").send(tools, "put", b"x" * 500_000)
            disk = (await tools.status()).disk
    assert disk.log_bytes < disk.max_log_bytes == 32_000_000
    assert sum(file.stat().st_size for file in (tmp_path / "archives").iterdir()) > 32_000_000


def test_a_size_that_is_a_mistake_is_named(tmp_path):
    with pytest.raises(sealwire.Invalid, match="max_log_size"):
        sealwire.Node(tmp_path, max_log_size="plenty").start().wait()
    with pytest.raises(TypeError):
        sealwire.Node(tmp_path, max_log_size=True)
