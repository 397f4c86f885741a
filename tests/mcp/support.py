"""Directories, processes and bare clients for the tests. Everything is on loopback."""

import http.client
import itertools
import json
import os
import queue
import subprocess
import sys
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

HERE = Path(__file__).parent
BINARY = os.environ.get("SEALWIRE_BINARY", str(HERE.parent.parent / "target/debug/sealwire"))
NODE = str(HERE / "node_modules/node/bin/node")
PACKAGES = HERE / "node_modules/@modelcontextprotocol"
META = "io.modelcontextprotocol/"
NEW = "2026-07-28"
FORMS = {"elicitation": {}}
PATIENCE = 60


def tool(name, description="A tool.", **more):
    properties = {"text": {"type": "string"}, "path": {"type": "string"}}
    schema = {"type": "object", "properties": properties}
    return {"name": name, "description": description, "inputSchema": schema, **more}


def eventually(condition):
    """Waits for a truthy value. The limit only turns a hang into a failure."""
    end = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.02)
    return value


def said(response):
    return response["result"]["content"][0]["text"]


def denied(response):
    """The reason in an ordinary result that says that nothing ran."""
    assert response["result"]["isError"] is True, response
    assert said(response).startswith("Sealwire did not run"), response
    return said(response)


def is_asked(response):
    return response["result"].get("resultType") == "input_required"


def decision(row):
    return dict(field.split("=") for field in row["key"].split())


class World:
    """One test's folder, and the processes that it started."""

    def __init__(self, folder):
        self.folder, self.processes = folder, []

    def start(self, *command, **options):
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True} | options
        self.processes.append(subprocess.Popen(list(map(str, command)), **options))
        return self.processes[-1]

    def listen(self, *command, **options):
        """Returns the process and its address."""
        process = self.start(*command, **options)
        line = process.stdout.readline()
        assert line.startswith("listening on "), line
        return process, line.split()[-1]

    def close(self):
        for process in reversed(self.processes):
            process.terminate()
            process.wait(PATIENCE)

    def server(self, name, *tools, era="new", over="stdio", **offer):
        return Scripted(self, name, era, over, tools=list(tools), **offer)

    def node(self, *servers, name="gateway", settings=""):
        """A directory into which these servers were imported."""
        node = Node(self, name)
        entries = [one if isinstance(one, dict) else {one.name: one.entry} for one in servers]
        file = self.folder / f"{name}.json"
        file.write_text(json.dumps({"mcpServers": {k: v for e in entries for k, v in e.items()}}))
        node.run("mcp", "import", file)
        node.configure(settings)
        return node

    def gateway(self, *servers, settings="", labels="none"):
        """A client of a gateway that serves HTTP without tokens, with everything approved."""
        node = self.node(*servers, settings=settings)
        client = node.serve_http("--no-token")
        node.approve_all(labels)
        return node, client


class Scripted:
    def __init__(self, world, name, era, over, **offer):
        self.name, self.folder, self.offered = name, world.folder / name, {}
        self.folder.mkdir()
        (self.folder / "heard.jsonl").touch()
        self.offer(**offer)
        arguments = [str(HERE / "scripted_server.py"), era, over, str(self.folder)]
        self.entry = {"command": sys.executable, "args": arguments}
        if over == "http":
            self.entry = {"url": world.listen(sys.executable, *arguments)[1]}

    def offer(self, **offer):
        self.offered |= offer
        (self.folder / "next.json").write_text(json.dumps(self.offered))
        (self.folder / "next.json").replace(self.folder / "offer.json")

    def is_holding(self):
        return (self.folder / "holding").exists()

    def heard(self, method="tools/call"):
        lines = (self.folder / "heard.jsonl").read_text().split("\n")[:-1]
        return [message for message in map(json.loads, lines) if message.get("method") == method]


class Node:
    def __init__(self, world, name):
        self.world, self.path = world, world.folder / name
        self.command = [BINARY, "-d", str(self.path)]

    def run(self, *arguments, status=0, input=""):
        """Returns stdout, or for a failure stderr."""
        command = [*self.command, *map(str, arguments)]
        ran = subprocess.run(command, input=input, capture_output=True, text=True, timeout=120)
        assert ran.returncode == status, ran.stderr
        return (ran.stderr if status else ran.stdout).strip()

    def write(self, name, text):
        self.path.mkdir(exist_ok=True)
        (self.path / "next").write_text(text)
        (self.path / "next").replace(self.path / name)

    def configure(self, settings):
        """Puts these before what mcp.toml has, but for its version."""
        self.edit("version = 1\n", f"version = 1\n{settings}\n")

    def edit(self, old, new, name="mcp.toml"):
        text = (self.path / name).read_text()
        assert old in text, text
        self.write(name, text.replace(old, new))

    def approvals(self):
        return json.loads((self.path / "mcp.lock").read_text())["approvals"]

    def approve_all(self, labels="none"):
        self.run("mcp", "review")
        self.run("mcp", "approve", "*", "--despite-findings", "--labels", labels or "all")

    def serve_http(self, *options):
        command = [*self.command, "mcp", "serve", "--http", "127.0.0.1:0", *options]
        self.process, url = self.world.listen(*command)
        return Http(url)

    def serve_stdio(self, *options):
        command = [*self.command, "mcp", "serve", *options]
        return Stdio(self.world.start(*command, stderr=subprocess.PIPE))

    def host(self, address="127.0.0.1:0"):
        self.process, self.address = self.world.listen(
            *self.command, "mcp", "host", "--listen", address
        )

    def gateway_for(self, *servers, name="gateway", settings=""):
        """Another directory, which reaches these servers through this running host."""
        gateway = Node(self.world, name)
        self.run("trust", "add", gateway.run("init"), "*")
        gateway.run("peer", "add", "tools", f"{self.run('id')}@{self.address}")
        entries = "".join(f'[servers.{server}]\nhost = "tools"\n' for server in servers)
        gateway.write("mcp.toml", f"version = 1\n{settings}\n{entries}")
        return gateway

    def status(self):
        """The servers' reports and all of their items, by name."""
        servers = [json.loads(line) for line in self.run("mcp", "status", "--json").splitlines()]
        return {one["name"]: one for server in servers for one in [server, *server["items"]]}

    def requests(self, capability):
        rows = map(json.loads, self.run("log", "query", "--json").splitlines())
        return [row for row in rows if (row["kind"], row["capability"]) == ("request", capability)]


class Client:
    """Speaks 2026-07-28."""

    ids = itertools.count(100)

    def message(self, method, can=None, meta=None, **params):
        stateless = {META + "protocolVersion": NEW, META + "clientCapabilities": can or {}}
        params["_meta"] = stateless | (meta or {})
        return {"jsonrpc": "2.0", "id": next(self.ids), "method": method, "params": params}

    def request(self, method, **params):
        return self.exchange(self.message(method, **params))

    def call(self, name, arguments=None, **params):
        return self.request("tools/call", name=name, arguments=arguments or {}, **params)

    def tools(self):
        return {one["name"]: one for one in self.request("tools/list")["result"]["tools"]}

    def read(self, uri, **params):
        return self.request("resources/read", uri=uri, **params)

    def answer(self, asked, name, arguments=None, response=None):
        """Retries a call with an answer to its one question, which by default is a yes."""
        (key,) = asked["result"]["inputRequests"]
        responses = {key: response or {"action": "accept", "content": {"confirm": True}}}
        state = asked["result"]["requestState"]
        return self.call(name, arguments, can=FORMS, inputResponses=responses, requestState=state)


class Http(Client):
    def __init__(self, url, **headers):
        self.url, self.headers = url, headers

    def of(self, token):
        return Http(self.url, Authorization=f"Bearer {token}")

    def open(self, message, headers=None, method="POST"):
        """A header that is `None` is left out."""
        params = message.get("params", {}) if isinstance(message, dict) else {}
        all_headers = {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": NEW,
            "Mcp-Method": message.get("method") if isinstance(message, dict) else None,
            "Mcp-Name": params.get("name") or params.get("uri"),
        }
        all_headers |= self.headers | (headers or {})
        connection = http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=PATIENCE)
        body = message if isinstance(message, str) else json.dumps(message)
        sent = {name: value for name, value in all_headers.items() if value is not None}
        connection.request(method, "/mcp", body, sent)
        return connection

    def exchange(self, message, headers=None, method="POST"):
        """The last message, with the HTTP `status`, `headers` and the messages `before` it."""
        response = self.open(message, headers, method).getresponse()
        if response.headers["Content-Type"] == "text/event-stream":
            *before, last = events(response)
        else:
            before, last = [], json.loads(response.read() or "{}")
        return last | {"status": response.status, "headers": response.headers, "before": before}


def events(response):
    return (json.loads(line[5:]) for line in response if line.startswith(b"data:"))


class Stdio(Client):
    def __init__(self, process):
        self.process, self.lines, self.stderr, self.skipped = process, queue.Queue(), [], []
        for stream, keep in (process.stdout, self.lines.put), (process.stderr, self.stderr.append):
            threading.Thread(target=list, args=(map(keep, stream),), daemon=True).start()

    def send(self, message):
        print(json.dumps({"jsonrpc": "2.0"} | message), file=self.process.stdin, flush=True)

    def receive(self, **wanted):
        """The first message that has these fields."""
        for index in itertools.count():
            if index == len(self.skipped):
                self.skipped.append(json.loads(self.lines.get(timeout=PATIENCE)))
            if wanted.items() <= self.skipped[index].items():
                return self.skipped.pop(index)

    def exchange(self, message):
        self.send(message)
        return self.receive(id=message["id"])

    def become_old(self, can=None, version="2025-11-25"):
        """Shakes hands, and from then on sends no `_meta`."""
        self.message = lambda method, **params: {
            "id": next(self.ids),
            "method": method,
            "params": params,
        }
        info = {"name": "test", "version": "1"}
        hello = self.request(
            "initialize", protocolVersion=version, capabilities=can or {}, clientInfo=info
        )
        self.send({"method": "notifications/initialized"})
        return hello["result"]

    def close(self):
        self.process.stdin.close()
        assert self.process.wait(PATIENCE) == 0
