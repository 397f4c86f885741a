"""Many processes as one node."""

import asyncio
import json
import os
import re
import signal
import socket
import sys
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import sealwire
import sealwire.audit

GUIDE = (Path(__file__).parents[2] / "docs/services.md").read_text()
WORKERS = 4
SERVERS = {
    "uvicorn": "uvicorn shop:app --workers 4 --port {port} --log-level warning",
    "gunicorn": "gunicorn shop:app --preload -w 4 -k uvicorn_worker.UvicornWorker -b :{port}",
}
NAME_THE_WORKER = """
import os
@app.middleware("http")
async def name_the_worker(request, call_next):
    response = await call_next(request)
    response.headers["worker"] = str(os.getpid())
    return response
"""


def until(holds):
    while not (result := holds()):
        time.sleep(0.02)
    return result


def post(url):
    """Gives the worker that answered, the status and the body."""
    try:
        response = urllib.request.urlopen(url, b"")
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.headers["worker"], response.status, json.load(response)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.parametrize("server", SERVERS)
def test_a_web_servers_workers_share_keys_and_a_budget(server, tmp_path, spawn):
    shop = sealwire.Node(tmp_path / "shop")
    bank = sealwire.Node(tmp_path / "bank", listen="127.0.0.1:0", trust={shop.identity: "pay.*"})
    charged = []

    @bank.handle("pay.charge")
    async def charge(request):
        charged.append(request.args["cents"])
        return len(charged)

    program = re.search(r"^```python\n(# shop.py.*?)^```", GUIDE, re.M | re.S)[1]
    (tmp_path / "shop.py").write_text(program + NAME_THE_WORKER)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = SERVERS[server].format(port=port)
    assert command.split(" --port")[0].split(" -b")[0] in GUIDE

    with bank, ThreadPoolExecutor(16) as pool:
        (tmp_path / "shop/sealwire.toml").write_text(f'[peers]\nbank = "{bank.peer}"\n')
        process = spawn(sys.executable, "-m", *command.replace("-b :", "-b 127.0.0.1:").split())
        try:
            until(lambda: process.poll() is not None or is_listening(port))
            url = f"http://127.0.0.1:{port}/orders/7/pay?cents=1000&attempt="
            answers = set()
            while len({worker for worker, _, _ in answers}) < WORKERS:
                answers |= set(pool.map(post, [url + "first"] * 32))
            assert {(status, body) for _, status, body in answers} == {(200, 1)}

            # The budget outlasts the workers that spent from it.
            for worker, _, _ in list(answers)[1:]:
                os.kill(int(worker), signal.SIGKILL)
            time.sleep(0.2)
            answers = list(pool.map(post, [f"{url}{number}" for number in range(60)]))
            assert sorted(status for _, status, _ in answers) == [200] * 19 + [402] * 41
            assert sum(charged) == 20_000
        finally:
            process.terminate()
            process.communicate()
    assert sealwire.audit.verify(tmp_path / "shop", tmp_path / "bank").wait().is_sound


SERVER = """
    node = sealwire.Node("tools", listen="127.0.0.1:0", trust={sys.argv[1]: "*"})
    @node.handle("work")
    async def work(request):
        print("begun")
        while request.args and not os.path.exists(request.args):
            await asyncio.sleep(0.02)
        return os.getpid()
    async def main():
        print((await node.start()).peer)
        await node.serve(grace=sys.argv[2])
    asyncio.run(main())
"""


@pytest.mark.parametrize("grace", ["5m", "0s"])
def test_a_process_that_is_replaced_finishes_its_work_within_its_grace(script, tmp_path, grace):
    with sealwire.Node(tmp_path / "alice") as alice, ThreadPoolExecutor(1) as pool:
        task = alice.task()
        old = script(SERVER, alice.identity, grace)
        peer = old.stdout.readline().strip()
        long = pool.submit(task.call(peer, "work", "release").wait)
        assert old.stdout.readline() == "begun\n"
        new = script(SERVER, alice.identity, grace)
        assert new.stdout.readline().strip() == peer
        old.terminate()
        if grace == "0s":
            assert isinstance(long.exception(), sealwire.Interrupted)
        else:
            until(lambda: task.call(peer, "work", None).wait() == new.pid)
            (tmp_path / "release").touch()
            assert long.result() == old.pid
        assert old.wait() == -signal.SIGTERM
        assert task.call(peer, "work", None).wait() == new.pid


def test_a_process_that_has_only_read_from_a_node_may_fork(script):
    process = script("""
        node = sealwire.Node("tools", listen="127.0.0.1:0", trust={sealwire.Node("tools"): "*"})
        node.handle("ping")(lambda request: os.getpid())
        node.identity, node.peer, repr(node), node.grant(node, allow="*", ttl="1h")
        for _ in range(2):
            if (child := os.fork()) == 0:
                with node:
                    print(node.task().call(node, "ping").wait() == os.getpid())
                os._exit(0)
            os.waitpid(child, 0)
    """)
    assert process.communicate() == ("True\nTrue\n", "")


async def test_a_remote_member_serves_until_its_grant_is_revoked(tmp_path):
    alice, key = sealwire.Node(tmp_path / "alice"), sealwire.Node(tmp_path / "worker")
    tools = sealwire.Node(tmp_path / "tools", listen="127.0.0.1:0", trust={alice.identity: "*"})
    async with alice, tools:
        grant = tools.grant(key.identity, member="job.*", ttl="1h")
        worker = sealwire.Node(tmp_path / "worker", member_of=(tools.peer, grant))
        worker.handle("job.double")(lambda request: 2 * request.args)
        await worker.start()
        serving = asyncio.ensure_future(worker.serve())

        assert await alice.task("report").call(tools, "job.double", 21) == 42
        [member] = [member for member in (await tools.status()).members if member.key]
        assert (member.role, member.key, member.handlers) == (
            "remote",
            key.identity,
            ["job.double"],
        )
        [row] = await tools.query(direction="in", kind="request")
        assert (row.member, row.member_key) == (member.id, key.identity)
        with pytest.raises(sealwire.Invalid, match="only serve and call"):
            await worker.query()

        await tools.revoke(grant)
        with pytest.raises(sealwire.Error, match="revoked"):
            await serving
        with pytest.raises(sealwire.Error, match="revoked"):
            await worker.start()
