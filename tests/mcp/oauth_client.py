"""The client that the conformance suite runs: a user who signs in whenever the gateway says to."""

import json
import os
import subprocess
import sys
from pathlib import Path

from oauth_support import Login, fetch
from support import World, said

folder, url = sys.argv[1:]
context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
settings = {key: context[key] for key in ("client_id", "client_secret") if key in context}
if os.environ["MCP_CONFORMANCE_SCENARIO"] == "auth/basic-cimd":
    # The suite only compares it, and nobody fetches it.
    settings["client_metadata_url"] = "https://conformance-test.local/client-metadata.json"


def use(node):
    """What the tool answers, or what stands in the way."""
    approve = [*node.command, "mcp", "approve", "*", "--labels", "none"]
    if down := node.status()["web"]["down"]:
        return down
    subprocess.run([*node.command, "mcp", "review"], input=b"", capture_output=True)
    subprocess.run(approve, input=b"", capture_output=True)
    if down := node.status()["web"]["down"]:
        return down
    return said(client.call("web__test-tool"))


world = World(Path(folder))
try:
    node = world.node({"web": {"url": url}})
    table = "".join(f'{key} = "{value}"\n' for key, value in settings.items())
    node.write("mcp.toml", f"{(node.path / 'mcp.toml').read_text()}\n[servers.web.oauth]\n{table}")
    client = node.serve_http("--no-token")
    for _ in range(6):
        outcome = use(node)
        if "it needs a sign-in" not in outcome:
            break
        login = Login(node)
        if login.url:
            fetch(login.agree())
        status, outcome = login.end()
        if status:
            break
    (world.folder / "outcome").write_text(outcome)
finally:
    world.close()
sys.exit(outcome != "test")
