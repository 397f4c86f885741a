"""A user at `mcp login`, with a browser that only follows one redirect."""

import contextlib
import http.client
import json
import subprocess
from urllib.parse import urlsplit

from support import PATIENCE


def fetch(url, body=None):
    """The response, whatever its status."""
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=PATIENCE)
    method, body = ("GET", None) if body is None else ("POST", json.dumps(body))
    connection.request(method, parts.path + (parts.query and f"?{parts.query}"), body)
    return connection.getresponse()


def files_with(text, folder):
    found = []
    for path in folder.rglob("*"):
        # A running node renames some.
        with contextlib.suppress(FileNotFoundError):
            if path.is_file() and text.encode() in path.read_bytes():
                found.append(path)
    return found


class Login:
    def __init__(self, node, *options, name="web"):
        command = [*node.command, "mcp", "login", name, "--no-browser", *options]
        self.process = node.world.start(*command, stderr=subprocess.PIPE)
        # Empty if the command has failed already.
        self.url = self.process.stdout.readline().strip()

    def agree(self):
        """The address that the browser is sent back to."""
        assert self.url, self.process.stderr.read()
        response = fetch(self.url)
        assert response.status == 302, response.read()
        return response.headers["Location"]

    def end(self, typed=""):
        """Its exit status, and all that it said."""
        said = self.process.communicate(typed, PATIENCE)
        return self.process.returncode, "".join(said)


def log_in(node, *options):
    login = Login(node, *options)
    assert fetch(login.agree()).status == 200
    status, said = login.end()
    assert status == 0 and "signed in to web" in said, said
    return said
