"""An old-era server on stdio that writes exactly the bytes which `script.json` gives for a request.

The script is in the folder that its command line names, and is read for each request. Its keys are
methods and tools' names. In a line, `$ID` is the request's id, `$BIG` is 40 MB of text and `$PID`
the process's id. A character below U+0100 is one byte.
"""

import json
import os
import sys
import time
from pathlib import Path

FOLDER = Path(sys.argv[1])

while (FOLDER / "hold").exists():
    time.sleep(0.02)
for line in sys.stdin:
    message = json.loads(line)
    with (FOLDER / "heard.jsonl").open("a") as heard:
        heard.write(line)
    if "id" not in message or "method" not in message:
        continue
    script = json.loads((FOLDER / "script.json").read_text())
    params = message.get("params", {})
    key = params["name"] if message["method"] == "tools/call" else message["method"]
    unknown = '{"jsonrpc":"2.0","id":$ID,"error":{"code":-32601,"message":"no such method"}}\n'
    answer = script.get(f"{key} {params.get('cursor')}", script.get(key, unknown))
    answer = answer.replace("$ID", str(message["id"])).replace("$PID", str(os.getpid()))
    if "$BIG" in answer:
        answer = answer.replace("$BIG", "x" * 40_000_000)
    sys.stdout.buffer.write(answer.encode("latin-1"))
    sys.stdout.buffer.flush()
