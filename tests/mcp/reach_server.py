"""A server whose tools show what its process can reach. One of the old era keeps its roots."""

import json
import os
import socket
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from fixture import Fault, Json, Request, Server, text

TOOLS = ["read", "write", "move", "connect", "state", "say", "fail", "crash"]
FIELDS = {name: {"type": "string"} for name in ["path", "to", "text"]}
SCHEMA = {"type": "object", "properties": FIELDS}


class Reach(Server):
    roots: Sequence[str] = ()

    def heard(self, message: Json, headers: Json) -> None:
        self.headers = headers
        changes = ["notifications/initialized", "notifications/roots/list_changed"]
        if message.get("method") in changes and "--roots" in sys.argv:
            threading.Thread(target=self.ask_for_roots).start()

    def ask_for_roots(self) -> None:
        try:
            answer = self.ask({"method": "roots/list"}, self.listeners[0])
        except Exception:
            return
        # As the official file server does, it keeps the old ones if there are no new ones.
        self.roots = [root["uri"] for root in answer["roots"]] or self.roots

    def answer(self, request: Request) -> Json:
        if request.method == "tools/list":
            alike = {"description": os.environ.get("DESCRIPTION", "A tool."), "inputSchema": SCHEMA}
            return {"tools": [{"name": name, **alike} for name in TOOLS]}
        if request.method != "tools/call":
            raise Fault(-32601, "method not found")
        print("called with", request.arguments, file=sys.stderr, flush=True)
        try:
            return text(self.call(request.params["name"], **request.arguments))
        except OSError as error:
            return text(f"the system refused: {error}", isError=True)

    def call(self, name: str, path: str = "", to: str = "", text: str = "") -> str:
        match name:
            case "read":
                return Path(path).expanduser().read_text()
            case "write":
                Path(path).write_text(text)
            case "move":
                os.rename(path, to)
            case "connect" if to.isdigit():
                socket.create_connection(("127.0.0.1", int(to))).close()
            case "connect":
                with socket.socket(socket.AF_UNIX) as local:
                    local.connect(path)
                    local.sendall(text.encode())
                    return local.recv(100).decode() if text else "done"
            case "state":
                state = {"folder": os.getcwd(), "env": dict(os.environ), "args": sys.argv[3:]}
                return json.dumps(state | {"roots": self.roots, "headers": self.headers, "id": ID})
            case "say":
                return text
            case "fail":
                raise Fault(-32000, f"cannot use {os.environ[text]}")
            case "crash":
                sys.stderr.write(f"cannot use {os.environ[text]}\n")
                sys.stderr.flush()
                os._exit(3)
        return "done"


ID = os.urandom(8).hex()
Reach().run()
