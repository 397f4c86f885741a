"""A service's memory, which only a process of its own can show."""

import re
from pathlib import Path

import sealwire

CALLERS, REPLY_MIB = 24, 16

SERVICE = f"""
    node = sealwire.Node("tools", listen="127.0.0.1:0", trust={{sys.argv[1]: "*"}})

    @node.handle("fetch")
    def fetch(request):
        print("begun")
        sys.stdin.readline()
        return bytes({REPLY_MIB} << 20)

    node.start().wait()
    print(node.peer)
    while node.status().wait().backlog.unreceipted < {CALLERS}:
        time.sleep(0.05)
    print("stored")
    node.serve().wait()
"""


def memory_mib(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"RssAnon:\s*(\d+)", status)[1]) >> 10


async def test_replies_for_callers_that_have_gone_wait_on_the_disk(script, tmp_path):
    root = sealwire.Node(tmp_path / "root")
    service = script(SERVICE, str(root.identity))
    peer = service.stdout.readline().strip()
    fresh = memory_mib(service)
    for number in range(CALLERS):
        async with sealwire.Node(tmp_path / str(number)) as caller:
            task = caller.join(root.grant(caller.identity, task="t", allow="fetch", ttl="1h"))
            await task.start(peer, "fetch")
            assert service.stdout.readline() == "begun\n"
        print(file=service.stdin, flush=True)
    assert service.stdout.readline() == "stored\n"
    assert memory_mib(service) - fresh < CALLERS * REPLY_MIB / 2

    service.kill()
    service.wait()
    service = script(SERVICE, str(root.identity))
    service.stdout.readline()
    assert service.stdout.readline() == "stored\n"
    assert memory_mib(service) - fresh < CALLERS * REPLY_MIB / 2
