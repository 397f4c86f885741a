"""Quotas on patterns, and rules and quotas that match nothing."""

import pytest
from support import denied, said, tool


def quota(pattern, calls=2):
    return f'[[quotas]]\ntools = "{pattern}"\ncalls = {calls}\nper = "1h"\n'


def rule(pattern, principal="local"):
    return f'[principals.{principal}]\nallow = ["*", {{ tools = "{pattern}", where = [] }}]\n'


def test_14_a_quota_on_a_pattern_counts_all_that_it_matches_together(world):
    notes = world.server("notes", tool("a"), tool("b"), resources=[{"name": "r", "uri": "x://r"}])
    web = world.server("web", tool("get"))
    node = world.node(notes, web, settings=quota("notes.*") + quota("*", 3))
    node.approve_all()
    client = node.serve_stdio()
    assert said(client.call("notes__a")) == "notes ran" and "result" in client.read("x://r")
    assert "quota of 2" in denied(client.call("notes__b"))
    client.close()

    client = node.serve_stdio()
    assert "quota of 2" in denied(client.call("notes__b"))
    assert said(client.call("web__get")) == "web ran"
    assert "quota of 3" in denied(client.call("web__get"))


@pytest.mark.parametrize("limit", [quota, rule])
def test_13_a_rule_or_quota_that_matches_nothing_is_an_error(world, limit):
    notes = world.server("notes", tool("read"), tool("other"))
    node, client = world.gateway(notes, world.server("web", tool("get")))
    good = (node.path / "mcp.toml").read_text()
    for pattern, remedy in [
        ("notes__read", 'write "notes.read"'),
        ("Notes.read", 'write "notes.read"'),
        ("notes", 'write "notes.*"'),
        ("note.*", "one of: notes, web"),
        ("read", "one of: notes, web"),
    ]:
        node.write("mcp.toml", good + limit(pattern))
        assert remedy in node.run("mcp", "status", status=1)
        assert client.call("notes__read")["status"] == 503
    for pattern in ("notes.raed", "notes.Read", "notes.read.*", "notes.prompts.*"):
        node.write("mcp.toml", good + limit(pattern))
        for command in ("status", "review"):
            assert f'"{pattern}"' in node.run("mcp", command, status=1)
        assert "matches nothing" in denied(client.call("notes__read"))
        assert said(client.call("web__get")) == "web ran"
    assert notes.heard() == []

    node.write("mcp.toml", good + limit("notes.other"))
    notes.offer(tools=[tool("read")])
    node.run("mcp", "status")
    assert said(client.call("notes__read")) == "notes ran", "an approved tool may go away"


def test_13_a_rule_that_matches_nothing_stops_only_its_principal(world):
    node, client = world.gateway(world.server("notes", tool("read")))
    node.configure(rule("notes.raed", "bob"))
    assert said(client.call("notes__read")) == "notes ran"
    bob = node.serve_stdio("--principal", "bob")
    assert "matches nothing" in denied(bob.call("notes__read"))


def test_14_a_quota_cannot_name_the_gateways_own_requests(world):
    node, _ = world.gateway(world.server("notes", tool("read")))
    node.configure(rule("notes.server.*"))
    node.run("mcp", "status")
    node.configure(quota("notes.server.*"))
    assert "matches nothing" in node.run("mcp", "status", status=1)
