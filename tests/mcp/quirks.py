"""Servers whose every byte a test chooses."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support import HERE

HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {"tools": {}, "resources": {}},
    "serverInfo": {"name": "quirky", "version": "1"},
}


def text(words):
    return {"content": [{"type": "text", "text": words}]}


def line(result, id="$ID"):
    return f'{{"jsonrpc":"2.0","id":{id},"result":{json.dumps(result)}}}\n'


class Quirky:
    """A `quirky_server.py`. Each of its tools answers `ok` unless the script says otherwise."""

    def __init__(self, world, name, *tools, script=None, **hello):
        self.name, self.folder, self.script = name, world.folder / name, {}
        self.folder.mkdir()
        arguments = [str(HERE / "quirky_server.py"), str(self.folder)]
        self.entry = {"command": sys.executable, "args": arguments}
        self.say({one["name"]: line(text("ok")) for one in tools})
        self.say({"initialize": line(HELLO | hello), "tools/list": line({"tools": tools})})
        self.say(script or {})

    def say(self, script):
        self.script |= script
        (self.folder / "next.json").write_text(json.dumps(self.script))
        (self.folder / "next.json").replace(self.folder / "script.json")

    def heard(self, method="tools/call"):
        lines = (self.folder / "heard.jsonl").read_text().split("\n")[:-1]
        return [message for message in map(json.loads, lines) if message.get("method") == method]


class Exchange(BaseHTTPRequestHandler):
    """One request to a `Web`."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.message = json.loads(body or "{}")
        self.method = self.message.get("method", self.command)
        self.server.heard.append(self)
        self.server.quirk(self)
        if not hasattr(self, "status"):
            self.server.answer(self)

    do_GET = do_DELETE = do_POST

    def log_message(self, *_):
        pass

    def reply(self, status, body="", headers=None, kind="application/json"):
        self.status = status
        self.send_response(status)
        for name, value in ({"Content-Type": kind} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.write(body)

    def stream(self, events):
        self.reply(200, events, kind="text/event-stream")

    def write(self, body):
        self.wfile.write(body.encode("latin-1"))

    def result(self, result):
        return line(result, self.message["id"])


class Web(ThreadingHTTPServer):
    """An old-era server with sessions. `quirk` sees each request first, and may answer it."""

    def __init__(self, *tools):
        super().__init__(("127.0.0.1", 0), Exchange)
        self.name, self.tools, self.heard, self.session = "web", tools, [], "first"
        self.quirk = lambda exchange: None
        self.entry = {"url": f"http://127.0.0.1:{self.server_port}/mcp"}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def count(self, method):
        return sum(one.method == method for one in self.heard)

    def response(self, exchange):
        results = {"initialize": HELLO, "tools/list": {"tools": self.tools}}
        return exchange.result(results.get(exchange.method, text("ok")))

    def answer(self, exchange):
        if exchange.method == "initialize":
            exchange.reply(200, self.response(exchange), {"Mcp-Session-Id": self.session})
        elif exchange.command != "POST" or exchange.headers["Mcp-Session-Id"] != self.session:
            exchange.reply(404)
        elif "id" in exchange.message:
            exchange.reply(200, self.response(exchange))
        else:
            exchange.reply(202)
