"""Runs the whole support desk, and starts again any process that dies.

    python demo.py           three tickets, with the manager's answers scripted
    python demo.py --serve   stays up, and prints the customers' page and the manager's

It needs `pip install 'sealwire[langchain]' langgraph-checkpoint-sqlite fastapi uvicorn`.
"""

import argparse
import asyncio
import contextlib
import json
import os
import socket
import sys
import tempfile
import urllib.request
from collections.abc import AsyncIterator
from http.client import HTTPException
from pathlib import Path

import sealwire

HERE = Path(__file__).parent
TRUSTS_FRONT_FOR = {
    "planner": "ticket.*",
    "researcher": "orders.*",
    "bank": "pay.*",
    "mailer": "mail.*",
    "manager": "sealwire.approve",
}
TICKETS = {
    "1": ("ada", "Order 101 arrived broken."),
    "2": ("bob", "Order 102 is the wrong colour."),
    "3": ("eve", "Order 103 never came."),
}


def free_port(kind: socket.SocketKind) -> int:
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def introduce() -> None:
    """Gives each party a key and its settings, as its operator would."""
    identities = {name: sealwire.Node(name).identity for name in ["front", *TRUSTS_FRONT_FOR]}
    addresses = {name: f"127.0.0.1:{free_port(socket.SOCK_DGRAM)}" for name in identities}
    peers = "".join(f'{name} = "{key}@{addresses[name]}"\n' for name, key in identities.items())
    for name in identities:
        settings = f'listen = "{addresses[name]}"\n[peers]\n{peers}'
        if name in TRUSTS_FRONT_FOR:
            settings += f'[trust]\nfront = ["{TRUSTS_FRONT_FOR[name]}"]\n'
        Path(name, "sealwire.toml").write_text(settings)


class Desk:
    """The processes, each in the current folder."""

    def __init__(self) -> None:
        self.port = free_port(socket.SOCK_STREAM)
        self.processes: dict[str, asyncio.subprocess.Process] = {}
        web = ["-m", "uvicorn", "front:app", "--app-dir", str(HERE), "--port", str(self.port)]
        self.commands = {
            "front": [*web, "--workers", "2", "--log-level", "error"],
            **{name: [str(HERE / f"{name}.py")] for name in ("planner", "bank", "mailer")},
            **{f"researcher {number}": [str(HERE / "researcher.py")] for number in (1, 2, 3)},
            "manager": ["-m", "sealwire", "-d", "manager", "approvals", "ui"],
        }

    async def keep(self, name: str) -> None:
        while True:
            output = asyncio.subprocess.PIPE if name == "manager" else None
            process = self.processes[name] = await asyncio.create_subprocess_exec(
                sys.executable, *self.commands[name], stdout=output, stderr=output, process_group=0
            )
            try:
                await process.wait()
            finally:
                # With the web server's workers, which would keep its port.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, 9)
                await process.wait()
            await asyncio.sleep(0.2)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[str]:
        """Gives the address of the manager's page."""
        if not Path("front").exists():
            introduce()
        keepers = [asyncio.create_task(self.keep(name)) for name in self.commands]
        try:
            while "manager" not in self.processes:
                await asyncio.sleep(0.05)
            assert self.processes["manager"].stdout
            yield (await self.processes["manager"].stdout.readline()).decode().strip()
        finally:
            for keeper in keepers:
                keeper.cancel()
            await asyncio.wait(keepers)

    async def ask(self, ticket: str, customer: str, text: str) -> str:
        """Does what the page does: if the answer breaks off, it sends the same ticket again."""
        body = json.dumps({"customer": customer, "text": text}).encode()
        url = f"http://127.0.0.1:{self.port}/tickets/{ticket}"
        request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        while True:
            with contextlib.suppress(OSError, HTTPException):
                return str(await asyncio.to_thread(lambda: opener.open(request).read().decode()))
            await asyncio.sleep(0.3)


async def act_as_manager() -> None:
    """A second process in the manager's directory. It answers as a person would on the page."""
    async with sealwire.Node("manager") as manager:
        while True:
            with contextlib.suppress(sealwire.Error):
                for waiting in await manager.approvals():
                    is_eve = waiting.request.principal == "eve"
                    await (waiting.deny("it was signed for") if is_eve else waiting.approve())
            await asyncio.sleep(0.1)


async def main(serves: bool) -> None:
    desk = Desk()
    async with desk.running() as managers_page:
        if serves:
            print(
                f"Customers: http://127.0.0.1:{desk.port}/\nManager:   {managers_page}", flush=True
            )
            await asyncio.Event().wait()
        manager = asyncio.create_task(act_as_manager())
        for ticket, (customer, text) in TICKETS.items():
            print(f"{customer}: {text}\ndesk: {await desk.ask(ticket, customer, text)}\n")
        manager.cancel()
        await asyncio.wait([manager])
    print("refunds:", sorted(path.read_text() for path in Path("refunds").glob("*.txt")))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--serve", action="store_true")
    parser.add_argument("--dir", type=Path, help="keep the keys and logs here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, contextlib.suppress(KeyboardInterrupt):
        (options.dir or Path(scratch)).mkdir(exist_ok=True)
        os.chdir(options.dir or scratch)
        asyncio.run(main(options.serve))
