"""The gateway's grants, and what a host tells its callers."""

import json

from support import Node, denied, said, tool

WIDE = '{ tools = "notes.*", where = ["text = hi"] }'


def test_a_narrower_rule_sheds_conditions_only_if_it_says_so(world):
    notes = world.server("notes", tool("search"), tool("erase"))
    narrow = '{ tools = "notes.search", overrides = true }'
    node, client = world.gateway(notes, settings=f"principals.local.allow = [{WIDE}, {narrow}]")
    assert "isError" not in client.call("notes__search", {"text": "any"})["result"]
    assert "text" in denied(client.call("notes__erase", {"text": "any"}))
    assert len(notes.heard()) == 1

    node.edit(narrow, '"notes.search"')
    assert "notes.search would escape the conditions" in node.run("mcp", "status", status=1)


def test_a_principal_needs_a_name(world):
    node = world.node(world.server("notes", tool("search")))
    assert "not a principal's name" in node.run("mcp", "token", " ", "--allow", "*", status=1)


def test_a_planners_uses_outlast_the_gateway_and_can_be_renewed(world):
    notes = world.server("notes", tool("search"))
    host, planner = world.node(notes, name="host"), Node(world, "planner")
    host.run("trust", "add", planner.run("init"), "notes.*")
    host.host()
    gateway = Node(world, "gateway")
    gateway.run("init")
    gateway.run("peer", "add", "tools", f"{host.run('id')}@{host.address}")
    planner.write(
        "grant.toml",
        f'to = "{gateway.run("id")}"\nttl = "1h"\n'
        f'[[rule]]\nallow = "notes.*"\nat = "{host.run("id")}"\nuses = 2\n'
        '[[rule]]\nallow = "notes.server.*"\noverrides = true\n',
    )
    gateway.write("mcp.toml", 'version = 1\n[servers.notes]\nhost = "tools"\ngrant = "g"\n')
    for granted in (2, 4):
        gateway.write("g", planner.run("grant", "--file", planner.path / "grant.toml"))
        for has_room in (True, True, False):
            client = gateway.serve_http("--no-token")
            if not notes.heard():
                gateway.approve_all()
            assert ("exhausted" not in said(client.call("notes__search"))) == has_room
            gateway.process.terminate()
            gateway.process.wait()
        assert len(notes.heard()) == granted


def test_a_host_names_a_callers_mistake_but_does_not_quote_its_settings(world):
    host = world.node(world.server("notes", tool("search")), name="host")
    host.host()
    caller = host.gateway_for("notes")

    def failure(capability, payload):
        return caller.run("call", "tools", capability, json.dumps(payload), status=1)

    assert "missing field `method`" in failure("notes.search", {"@mcp": {}})
    assert "field `id`: it is missing" in failure("notes.server.answer", {})
    assert "too long" in failure("notes.server.decline", "n" * 300)
    host.configure('answer_within = "made-up-secret"')
    told = failure("notes.server.describe", None)
    assert "cannot read its mcp.toml" in told and "made-up-secret" not in told
