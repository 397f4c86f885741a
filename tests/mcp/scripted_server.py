"""A server that offers whatever `offer.json` holds now, and writes all it hears to `heard.jsonl`.

Both are in the folder that its command line ends with. A tool's name says what it does.
"""

import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

from fixture import Fault, Json, Request, Server, text

FOLDER = Path(sys.argv[3])
LISTS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}
PAGE = 2
CACHEABLE = {"cacheScope": "public", "ttlMs": 3_600_000}
NAME_FORM = {
    "method": "elicitation/create",
    "params": {
        "message": "Name?",
        "requestedSchema": {"type": "object", "properties": {"name": {"type": "string"}}},
    },
}


def offer() -> Json:
    return dict(json.loads((FOLDER / "offer.json").read_text()))


class Scripted(Server):
    def describe(self) -> Json:
        return super().describe() | {"instructions": offer().get("instructions", "")}

    def heard(self, message: Json, headers: Json) -> None:
        # Asked to `hold` a method, it stops short of it, and never takes it up if its host dies.
        host = os.getppid()
        while "method" in message and offer().get("hold") == message["method"]:
            (FOLDER / "holding").touch()
            time.sleep(0.02)
        if os.getppid() != host:
            os._exit(0)
        with (FOLDER / "heard.jsonl").open("a") as file:
            file.write(json.dumps(message | {"headers": headers}) + "\n")

    def answer(self, request: Request) -> Json:
        if field := LISTS.get(request.method):
            items, start = offer().get(field, []), int(request.params.get("cursor", 0))
            more = {"nextCursor": str(start + PAGE)} if start + PAGE < len(items) else {}
            return {field: items[start : start + PAGE], **CACHEABLE, **more}
        match request.method:
            case "tools/call":
                return self.call(request)
            case "prompts/get":
                said = {"type": "text", "text": json.dumps(request.arguments)}
                return {"messages": [{"role": "user", "content": said}]}
            case "resources/read":
                contents = [{"uri": request.params["uri"], "text": FOLDER.name}]
                return {"contents": contents, "cacheScope": "public", "ttlMs": 1000}
            case "completion/complete":
                return {"completion": {"values": [json.dumps(request.params["ref"])]}}
        raise Fault(-32601, "method not found")

    def call(self, request: Request) -> Json:
        match request.params["name"]:
            case "announce":
                self.announce("tools/list_changed")
            case "touch":
                self.announce("resources/updated", uri=request.arguments["text"])
            case "hang":
                threading.Event().wait()
            case "crash":
                os._exit(3)
            case "progress":
                request.notify("progress", progressToken=request.meta["progressToken"], progress=1)
                request.notify("message", level="info", data="working")
            case "ask":
                answers = request.ask({"who": NAME_FORM}, state="the server's own")
                return text(f"hello {answers['who']['content']['name']}")
            case "environment":
                child = ["sleep", f"600.{time.time_ns()}"]
                subprocess.Popen(child, start_new_session=True)
                return text(json.dumps({"names": list(os.environ), "child": " ".join(child)}))
        return text(f"{FOLDER.name} ran", structuredContent=request.arguments, unknown=2**70)


Scripted().run()
