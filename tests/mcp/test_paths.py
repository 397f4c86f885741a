"""What a user does: import, review, one command for any number of clients, and a move."""

import json
import subprocess

import pytest
from support import Node, Stdio, denied, eventually, said, tool


def test_import_prints_the_one_entry_that_a_client_needs(world):
    notes = world.server("notes", tool("search"), tool("erase"))
    servers = {
        "My Notes": notes.entry | {"disabledTools": ["erase"]},
        "off": notes.entry | {"disabled": True},
    }
    file, node = world.folder / "client.json", Node(world, "deep" * 30)
    file.write_text("\ufeff" + json.dumps({"mcpServers": servers}))
    assert "make it with" in node.run("mcp", "serve", status=1)
    printed = node.run("mcp", "import", file)
    entry = json.loads("{" + printed.splitlines()[-1] + "}")
    file.write_text(json.dumps({"mcpServers": servers | entry}))
    assert "added" not in node.run("mcp", "import", file)

    command = [entry["sealwire"]["command"], *entry["sealwire"]["args"]]
    client = Stdio(world.start(*command, stderr=-1, cwd="/"))
    assert "sealwire mcp review" in client.become_old()["instructions"]
    assert client.tools() == {}
    node.run("mcp", "review", "--ask", input="y\n")
    client.receive(method="notifications/tools/list_changed")
    assert list(client.tools()) == ["My_Notes__search"]

    subprocess.run(["git", "init", "-q", node.path], check=True)
    added = subprocess.check_output(["git", "-C", node.path, "add", "--verbose", "."], text=True)
    assert added.splitlines() == ["add '.gitignore'", "add 'mcp.lock'"]


def test_clients_start_together_share_the_servers_and_end_in_any_order(world):
    notes = world.server("notes", tool("search"), era="old")
    node = world.node(notes)
    node.approve_all()
    starts = len(notes.heard("initialize"))
    clients = [node.serve_stdio() for _ in range(4)]
    assert [said(client.call("notes__search")) for client in clients] == ["notes ran"] * 4
    while len(clients) > 1:
        clients.pop(0).process.kill()
        assert said(clients[0].call("notes__search")) == "notes ran"
    assert len(notes.heard("initialize")) == starts + 1
    clients[0].close()
    assert not (node.path / "mcp/gateway.sock").exists()


def test_servers_move_to_a_host_that_trusts_only_a_planners_grant(world):
    notes = world.server("notes", tool("search"), tool("erase"), tool("off"))
    quota = '[[quotas]]\ntools = "*"\ncalls = 1\nper = "1d"\n'
    node, client = world.gateway(notes, settings=quota)
    assert said(client.call("notes__search")) == "notes ran"
    notes.entry["disabledTools"] = ["off"]
    host, planner = world.node(notes, name="host"), Node(world, "planner")
    host.run("trust", "add", planner.run("init"), "notes.*")
    host.host()
    allow = ["--allow", "notes.search", "--allow", "notes.off", "--allow", "notes.server.*"]
    node.write("notes.grant", planner.run("grant", "--to", node.run("id"), *allow, "--ttl", "1h"))
    node.run("peer", "add", "tools", f"{host.run('id')}@{host.address}")
    node.write("mcp.toml", quota + '[servers.notes]\nhost = "tools"\ngrant = "notes.grant"\n')

    assert list(client.tools()) == ["notes__search"], "the lock file still holds"
    assert said(client.call("notes__search")) == "notes ran", "a quota is each issuer's"
    assert [row["root"] for row in host.requests("notes.search")] == [planner.run("id")]

    host.process.terminate()
    host.process.wait()
    eventually(lambda: not client.tools())
    assert "down" in denied(client.call("notes__search"))
    host.host(host.address)
    assert list(eventually(client.tools)) == ["notes__search"]


def test_a_mistake_in_the_settings_is_named_and_serves_nothing(world):
    node, client = world.gateway(world.server("notes", tool("search")))
    good = (node.path / "mcp.toml").read_text()
    for mistake, words in [
        (
            '[principals.a]\nalow = ["*"]',
            'line 2: there is no setting "alow"; did you mean "allow"?',
        ),
        ('[principals.a]\nallow = [{tools = "a.b", wher = []}]', 'did you mean "where"?'),
        ('answer_within = "25 hours and 1 minute"', "at most a day"),
        ('[[quotas]]\ntools = "*"\ncalls = 1\nper = "often"', "not a span of time"),
        ('[servers.two]\ncommand = "a"\nurl = "b"', "exactly one of"),
    ]:
        node.write("mcp.toml", good.replace("version = 1", mistake))
        assert words in node.run("mcp", "status", status=1)
        assert client.call("notes__search")["status"] == 503
    node.write("mcp.toml", "")
    assert "has no servers" in node.run("mcp", "status", status=1)
    node.write("mcp.toml", "\ufeff" + good.replace("\n", "\r\n"))
    assert said(client.call("notes__search")) == "notes ran"


@pytest.mark.parametrize(
    "name, ours, newer",
    [
        ("mcp.toml", "version = 1", "later = true\nversion = 2"),
        ("mcp.lock", '"version": 1', '"later": true, "version": 2'),
    ],
)
def test_a_file_of_a_newer_version_is_refused_and_left_as_it_is(world, name, ours, newer):
    node, client = world.gateway(world.server("notes", tool("search")))
    node.edit(ours, newer, name)
    before = (node.path / name).read_bytes()
    commands = [["status"], ["withdraw", "*"], ["approve", "*"]]
    commands += [["import", world.folder / "gateway.json"]] * (name == "mcp.toml")
    for command in commands:
        assert f"{name}: it is of version 2" in node.run("mcp", *command, status=1)
    assert client.call("notes__search")["status"] == 503
    assert (node.path / name).read_bytes() == before


def test_a_lock_file_that_a_merge_left_with_two_entries_of_a_name_is_refused(world):
    node, _ = world.gateway(world.server("notes", tool("search")))
    first = json.dumps(node.approvals()["notes.search"] | {"confirm": True})
    node.edit('"approvals": {', f'"approvals": {{"notes.search": {first},', "mcp.lock")
    assert "notes.search is there twice" in node.run("mcp", "status", status=1)
