"""A peer's own capabilities, served as tools."""

import json
from concurrent.futures import ThreadPoolExecutor

from support import Node, denied, eventually, said

SCHEMA = '{"type": "object", "properties": {"cents": {"type": "integer"}}}'


def serve(world, bank, description):
    process = world.start(
        *bank.command,
        *("serve", "--listen", getattr(bank, "address", "127.0.0.1:0")),
        *("--exec", "pay.send=echo $SEALWIRE_PRINCIPAL", "--exec", "pay.wire=true"),
        *("--describe", f"pay.send={description}", "--input-schema", f"pay.send={SCHEMA}"),
    )
    bank.address = process.stdout.readline().split()[-1]
    return process


def test_a_peers_capabilities_are_reviewed_limited_approved_and_pinned(world):
    bank, owner, gateway = (Node(world, name) for name in ("bank", "owner", "gateway"))
    ids = {node: node.run("init") for node in (bank, owner, gateway)}
    bank.run("trust", "add", ids[owner], "pay.*")
    running = serve(world, bank, "Pays.")
    limits = ["--allow", "pay.send", "--where", "cents <= 900", "--approver", ids[owner]]
    grant = owner.run(
        "grant", "--to", ids[gateway], "--ttl", "1h", *limits, "--approve-when", "cents > 50"
    )
    gateway.write("bank.grant", grant)
    gateway.run("peer", "add", "bank", f"{ids[bank]}@{bank.address}")
    address = world.start(*owner.command, "serve").stdout.readline().split()[-1]
    gateway.run("peer", "add", "owner", f"{ids[owner]}@{address}")
    gateway.write("mcp.toml", '[servers.bank]\npeer = "bank"\ngrant = "bank.grant"\n')
    client = gateway.serve_stdio()
    assert client.tools() == {}

    gateway.approve_all()
    [tool] = client.request("tools/list")["result"]["tools"]
    assert tool["name"] == "bank__pay_send" and "`cents <= 900`" in tool["description"]
    assert "local" in said(client.call("bank__pay_send", {"cents": 5}))
    refused = client.call("bank__pay_send", {"cents": 901})
    assert refused["result"]["isError"] and "cents <= 900" in said(refused)

    with ThreadPoolExecutor() as threads:
        call = threads.submit(client.call, "bank__pay_send", {"cents": 60})
        eventually(lambda: owner.run("approvals", "--json").startswith("{"))
        waiting = json.loads(owner.run("approvals", "--json"))
        assert (waiting["principal"], waiting["arguments"]) == ("local", ['"cents": 60'])
        owner.run("approvals", "allow", waiting["id"])
        assert "local" in said(call.result())

    running.terminate()
    running.wait()
    serve(world, bank, "Pays more.")
    assert "has changed" in denied(client.call("bank__pay_send", {"cents": 5}))
    assert client.tools() == {}
