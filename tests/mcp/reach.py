"""A home folder with a gateway in it, and clients that start in folders of their own."""

import json
import os
import subprocess
import sys

from support import BINARY, HERE, Node, Stdio, said

SECRET = "made-up-token-5512"
MASK = "[masked by Sealwire]"


def entry(*arguments, era="new", **more):
    words = [str(HERE / "reach_server.py"), era, "stdio", *map(str, arguments)]
    return {"command": sys.executable, "args": words, **more}


def is_refused(response):
    return response["result"].get("isError") is True


def state(client, server="box"):
    response = client.call(f"{server}__state")
    assert not is_refused(response), response
    return json.loads(said(response))


class Home(Node):
    """The directory `~/sealwire`. `system` is one that `lesser_system.py` knows, or this one."""

    def __init__(self, world, system="own", name="sealwire"):
        super().__init__(world, f"home/{name}")
        self.home = self.path.parent
        self.home.mkdir(parents=True, exist_ok=True)
        self.env = {
            "HOME": str(self.home),
            "PATH": os.environ["PATH"],
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        if system != "own":
            self.command[:1] = [sys.executable, str(HERE / "lesser_system.py"), system, BINARY]

    def run(self, *arguments, status=0, cwd=None, env=None):
        """Returns stdout and stderr together."""
        ran = subprocess.run(
            [*self.command, *map(str, arguments)],
            cwd=cwd or self.home,
            env=self.env | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
        )
        assert ran.returncode == status, ran.stdout
        return ran.stdout.strip()

    def add(self, file=".cursor/mcp.json", status=0, **servers):
        """Imports them from a client's file, which is by default the user's own."""
        file = self.home / file
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps({"mcpServers": servers}))
        return self.run("mcp", "import", file, status=status)

    def set(self, server, settings):
        self.edit(f"[servers.{server}]\n", f"[servers.{server}]\n{settings}\n")

    def approve_all(self, labels="none", env=None):
        shown = self.run("mcp", "review", env=env)
        self.run("mcp", "approve", "*", "--despite-findings", "--labels", labels, env=env)
        return shown

    def client(self, folder=".", roots=None, **env):
        """With `roots`, it is of the old era, and answers for them with its `roots`."""
        (self.home / folder).mkdir(parents=True, exist_ok=True)
        options = {"cwd": self.home / folder, "env": self.env | env, "stderr": subprocess.PIPE}
        process = self.world.start(*self.command, "mcp", "serve", **options)
        return Stdio(process) if roots is None else Rooted(process, roots)


class Rooted(Stdio):
    def __init__(self, process, roots):
        super().__init__(process)
        self.roots = roots
        self.become_old({"roots": {"listChanged": True}})

    def exchange(self, message):
        self.send(message)
        while (heard := self.receive()).get("id") != message["id"] or "method" in heard:
            if heard.get("method") == "roots/list":
                roots = [{"uri": folder.as_uri()} for folder in self.roots]
                self.send({"id": heard["id"], "result": {"roots": roots}})
        return heard
