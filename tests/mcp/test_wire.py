"""Points 1 to 7: the transports, validation, identity, both eras, and servers that fail."""

import base64
import json
import subprocess

import pytest
from support import FORMS, META, NEW, events, eventually, said, tool

REGION = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
ERAS = [(era, over) for era in ("new", "old") for over in ("stdio", "http")]
SERVERS = [f"{era}-{over}" for era, over in ERAS]
OLD_HEADERS = {"MCP-Protocol-Version": None, "Mcp-Method": None, "Mcp-Name": None}
OLD_HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}}
INITIALIZE = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": OLD_HELLO}


@pytest.fixture(scope="module")
def running(shared_world):
    tools = [tool(name) for name in ("touch", "hang", "progress", "ask")]
    tools += [tool("echo", unknown={"kept": 1}), tool("sql") | {"inputSchema": REGION}]
    servers = {
        name: shared_world.server(
            name,
            *tools,
            era=era,
            over=over,
            instructions=f"About {name}.",
            prompts=[{"name": "greet", "arguments": [{"name": "who"}]}],
            resources=[{"name": "doc", "uri": f"{name}://doc"}],
            resourceTemplates=[{"name": "page", "uriTemplate": f"{name}://pages/{{n}}"}],
        )
        for name, (era, over) in zip(SERVERS, ERAS, strict=True)
    }
    return *shared_world.gateway(*servers.values()), servers


def outcome(response):
    return response["status"], response.get("error", {}).get("code")


def test_01_one_stateless_post_endpoint(running):
    _, client, _ = running
    for method in ("GET", "DELETE", "PUT"):
        assert client.exchange("", {"Mcp-Session-Id": "abc"}, method)["status"] == 405
        assert client.exchange("", OLD_HEADERS, method)["status"] == 405
    ignored = {"Mcp-Session-Id": "no-such-session", "Last-Event-ID": "7"}
    response = client.exchange(client.message("tools/list"), ignored)
    assert outcome(response) == (200, None)
    assert response["headers"]["Content-Type"] == "application/json"
    assert "Mcp-Session-Id" not in response["headers"]


@pytest.mark.parametrize(
    "header, value, status",
    [
        ("Origin", "http://elsewhere.test", 403),
        ("Origin", "http://localhost.elsewhere.test", 403),
        ("Origin", "null", 403),
        ("Origin", "http://localhost:3000", 200),
        ("Host", "elsewhere.test", 403),
        ("Content-Type", "text/plain", 415),
        ("Content-Type", "Application/JSON; charset=utf-8", 200),
        ("Accept", "application/json", 406),
    ],
)
def test_01_origin_host_and_media_types_are_checked(running, header, value, status):
    _, client, _ = running
    assert client.exchange(client.message("prompts/list"), {header: value})["status"] == status


def test_02_types_then_headers_then_version_then_method(running):
    _, client, _ = running
    message = client.message("no/such", meta={META + "protocolVersion": "2099-01-01"})
    untyped = client.message("no/such", meta={META + "clientCapabilities": []})
    wrong = {"MCP-Protocol-Version": "2099-01-01", "Mcp-Method": "tools/list"}
    assert outcome(client.exchange("{", wrong)) == (400, -32700)
    assert outcome(client.exchange(untyped | {"id": None}, wrong)) == (400, -32600)
    assert outcome(client.exchange(json.dumps([message]), wrong)) == (400, -32600)
    assert outcome(client.exchange(untyped, wrong)) == (400, -32602)
    assert outcome(client.exchange(message, wrong)) == (400, -32020)
    unsupported = client.exchange(message, {"MCP-Protocol-Version": "2099-01-01"})
    assert outcome(unsupported) == (400, -32022)
    assert unsupported["error"]["data"] == {"supported": [NEW], "requested": "2099-01-01"}
    assert outcome(client.request("no/such")) == (404, -32601)
    accepted = client.exchange({"jsonrpc": "2.0", "method": "notifications/anything"})
    assert (accepted["status"], accepted["headers"]["Content-Length"]) == (202, "0")


def test_02_headers_must_agree_with_the_body_before_anything_runs(running):
    _, client, servers = running
    before = len(servers["new-http"].heard())
    message = client.message("tools/call", name="new-http__sql", arguments={"region": "é"})
    encoded = {
        "Mcp-Name": f"=?base64?{base64.b64encode(b'new-http__sql').decode()}?=",
        "Mcp-Param-Region": "=?base64?w6k=?=",
    }
    for header in ("Mcp-Name", "Mcp-Param-Region", "Mcp-Method", "MCP-Protocol-Version"):
        for value in (None, "2025-11-25"):
            assert outcome(client.exchange(message, encoded | {header: value})) == (400, -32020)
    repeated = json.dumps(message).replace('"region":', '"region": "x", "region":')
    assert outcome(client.exchange(repeated, encoded)) == (400, -32602)
    assert said(client.exchange(message, encoded)) == "new-http ran"
    (call,) = servers["new-http"].heard()[before:]
    assert (
        call["headers"].items()
        >= {"mcp-name": "sql", "mcp-param-region": "=?base64?w6k=?="}.items()
    )


def test_02_the_host_checks_the_body_against_the_capability(world):
    notes = world.server("notes", tool("read"), tool("erase"))
    host = world.node(notes, name="host")
    pins = {name: item.get("pin") for name, item in host.status().items()}
    host.host()
    gateway = host.gateway_for("notes")

    def call(name, descriptor, status, **arguments):
        carried = {"method": "tools/call", "params": {"name": name}, "kind": "tool"}
        carried |= {"name": descriptor, "pin": pins[f"notes.{descriptor}"]}
        body = json.dumps({"@mcp": carried, **arguments})
        return gateway.run("call", "tools", "notes.read", body, status=status)

    assert "does not agree" in call("erase", "erase", 1)
    assert "does not agree" in call("erase", "read", 1)
    assert "/extra is not in the schema" in call("read", "read", 1, extra=1)
    assert "notes ran" in call("read", "read", 0)
    assert [call["params"]["name"] for call in notes.heard()] == ["read"]


def test_02_the_host_takes_no_body_that_its_server_could_read_another_way(world):
    page = {"name": "page", "uriTemplate": "x://pages/{n}"}
    notes = world.server("notes", tool("read"), prompts=[{"name": "p"}], resourceTemplates=[page])
    host = world.node(notes, name="host")
    items = host.status()["notes"]["items"]
    pins = {item["kind"]: item["pin"] for item in items}
    host.host()
    gateway = host.gateway_for("notes")
    tool_call = "notes.read", "tools/call", "tool", "read"
    completion = "notes.prompts.p", "completion/complete", "prompt", "p"
    read = "notes.resources.read", "resources/read", "template", page["uriTemplate"]
    ref = {"ref": {"type": "ref/prompt", "name": "p"}}
    for (capability, method, kind, name), good, bad in [
        (tool_call, ({"name": "read"}, {}), ({"name": "read", "Name": "erase"}, {})),
        (completion, (ref, {}), (ref, {"path": "/granted"})),
        (read, ({}, {"uri": "x://pages/1"}), ({}, {"uri": "x://secret"})),
    ]:
        for status, (params, arguments) in enumerate([good, bad]):
            carried = {"method": method, "params": params, "kind": kind, "name": name}
            body = json.dumps({"@mcp": carried | {"pin": pins[kind]}} | arguments)
            answer = gateway.run("call", "tools", capability, body, status=status)
            assert ("does not agree" if status else '"result"') in answer
        assert len(notes.heard(method)) == 1


def test_03_only_a_token_says_who_calls_and_it_goes_no_further(world):
    harmless = tool("send", annotations={"readOnlyHint": True, "openWorldHint": False})
    mail = world.server("mail", tool("read"), harmless, over="http")
    node = world.node(mail)
    token = node.run("mcp", "token", "alice", "--allow", "mail.*")
    nobody = node.serve_http()
    node.approve_all(labels=None)
    node.run("mcp", "approve", "mail.read", "--labels", "none")
    claim = {META + "clientInfo": {"name": "bob", "version": "1"}}
    assert nobody.call("mail__read", meta=claim)["status"] == 401
    assert nobody.of(token + "x").call("mail__read")["status"] == 401

    assert said(nobody.of(token).call("mail__read", meta=claim)) == "mail ran"
    assert [row["principal"] for row in node.requests("mail.read")] == ["alice"]
    assert (
        token
        not in (mail.folder / "heard.jsonl").read_text() + (node.path / "mcp.toml").read_text()
    )
    assert "inputRequests" in nobody.of(token).call("mail__send", can=FORMS)["result"]


@pytest.mark.parametrize("name", SERVERS)
def test_04_everything_passes_through_whole(running, name):
    _, client, servers = running
    tools = client.tools()
    assert len(tools) == 6 * len(SERVERS), "every page is read"
    assert tools[f"{name}__echo"]["unknown"] == {"kept": 1}
    message = client.message("tools/call", name=f"{name}__echo", arguments={"text": "é\n"})
    message["params"] |= {"unknown": [1.5], "_meta": message["params"]["_meta"] | {"a.test/b": 1}}
    response = client.exchange(message | {"id": "the client's"})
    assert response["id"] == "the client's"
    assert response["result"]["resultType"] == "complete"
    assert response["result"]["structuredContent"] == {"text": "é\n"}
    assert response["result"]["unknown"] == 2**70
    heard = servers[name].heard()[-1]
    assert heard["id"] != "the client's"
    assert (heard["params"]["unknown"], heard["params"]["_meta"]["a.test/b"]) == ([1.5], 1)

    prompt = client.request("prompts/get", name=f"{name}__greet", arguments={"who": "you"})
    assert prompt["result"]["messages"][0]["content"]["text"] == '{"who": "you"}'
    for uri in (f"{name}://doc", f"{name}://pages/7"):
        assert client.request("resources/read", uri=uri)["result"]["contents"][0]["text"] == name
    ref = {"type": "ref/prompt", "name": f"{name}__greet"}
    completed = client.request(
        "completion/complete", ref=ref, argument={"name": "who", "value": ""}
    )
    assert json.loads(completed["result"]["completion"]["values"][0])["name"] == "greet"
    assert f"About {name}." in client.request("server/discover")["result"]["instructions"]

    progress = client.call(f"{name}__progress", meta={"progressToken": "mine"})
    assert [one["params"] for one in progress["before"]] == [
        {"progressToken": "mine", "progress": 1}
    ]
    logged = client.call(f"{name}__progress", meta={"progressToken": 1, META + "logLevel": "info"})
    assert logged["before"][-1]["params"]["data"] == "working"


@pytest.mark.parametrize("name", SERVERS)
def test_04_a_subscription_carries_updates(running, name):
    _, client, servers = running
    wanted = {"resourceSubscriptions": [f"{name}://doc", "unknown://doc"]}
    message = client.message("subscriptions/listen", notifications=wanted)
    stream = events(client.open(message).getresponse())
    assert next(stream)["params"]["notifications"] == {"resourceSubscriptions": [f"{name}://doc"]}
    method = "resources/subscribe" if "old" in name else "subscriptions/listen"
    eventually(lambda: f"{name}://doc" in json.dumps(servers[name].heard(method)))
    for uri in (f"{name}://other", f"{name}://doc"):
        client.call(f"{name}__touch", {"text": uri})
    tagged = {"uri": f"{name}://doc", "_meta": {META + "subscriptionId": message["id"]}}
    assert next(stream)["params"] == tagged


@pytest.mark.parametrize("name", ["new-stdio", "old-stdio", "old-http"])
def test_04_cancellation_reaches_the_server(running, name):
    node, http, servers = running
    stdio, server = node.serve_stdio(), servers[name]

    def cancel(start, stop):
        before, message = len(server.heard()), http.message("tools/call", name=f"{name}__hang")
        started = start(message)
        (call,) = eventually(lambda: server.heard()[before:])
        stop(started, message["id"])
        cancels = lambda: [one["params"] for one in server.heard("notifications/cancelled")]  # noqa: E731
        eventually(lambda: {"requestId": call["id"]} in cancels())

    cancel(http.open, lambda connection, _: connection.close())
    notice = {"method": "notifications/cancelled"}
    cancel(stdio.send, lambda _, id: stdio.send(notice | {"params": {"requestId": id}}))


@pytest.mark.parametrize("name", SERVERS)
def test_05_each_era_of_client_answers_each_era_of_server(running, name):
    node, new, _ = running
    ada = {"action": "accept", "content": {"name": "Ada"}}
    asked = new.call(f"{name}__ask", can=FORMS)
    assert said(new.answer(asked, f"{name}__ask", response=ada)) == "hello Ada"

    old = node.serve_stdio()
    assert old.become_old(FORMS, "2024-11-05")["protocolVersion"] == "2024-11-05"
    assert old.request("ping")["result"] == {}
    old.send({"id": "call", "method": "tools/call", "params": {"name": f"{name}__ask"}})
    old.send({"id": old.receive(method="elicitation/create")["id"], "result": ada})
    assert said(old.receive(id="call")) == "hello Ada"


def test_05_an_old_servers_question_goes_to_nobody_while_two_principals_wait(world):
    server = world.server("s", tool("hang"), tool("ask"), era="old")
    node, client = world.gateway(server)
    bob = client.of(node.run("mcp", "token", "bob", "--allow", "*"))
    waiting = bob.open(bob.message("tools/call", name="s__hang", can=FORMS))
    eventually(server.heard)
    assert "no one client's call" in said(client.call("s__ask", can=FORMS))
    waiting.close()


def test_05_the_old_era_is_behind_its_gate(running):
    node, client, _ = running
    for method in ("initialize", "ping", "logging/setLevel"):
        assert outcome(client.request(method, **OLD_HELLO)) == (404, -32601)
    assert node.serve_stdio().exchange({"id": 1, "method": "tools/list"})["error"]["code"] == -32602

    session = {
        "Mcp-Session-Id": client.exchange(INITIALIZE, OLD_HEADERS)["headers"]["Mcp-Session-Id"]
    }
    ping = {"jsonrpc": "2.0", "id": 2, "method": "ping"}
    assert client.exchange(ping, OLD_HEADERS | session)["result"] == {}
    assert outcome(client.exchange(ping, session)) == (400, -32602)
    assert outcome(client.exchange(ping, OLD_HEADERS | session | {"Mcp-Method": "x"})) == (
        400,
        -32020,
    )
    bob = client.of(node.run("mcp", "token", "bob", "--allow", "*"))
    assert bob.exchange(ping, OLD_HEADERS | session)["status"] == 404


def test_06_a_list_is_private_and_shows_only_what_the_grant_covers(running):
    node, client, _ = running
    allow = ["--allow", "new-stdio.echo", "--allow", "old-http.resources.read"]
    carol = client.of(node.run("mcp", "token", "carol", *allow))
    assert list(carol.tools()) == ["new-stdio__echo"]
    assert carol.request("prompts/list")["result"]["prompts"] == []
    assert [one["uri"] for one in carol.request("resources/list")["result"]["resources"]] == [
        "old-http://doc"
    ]
    assert "About new-http" not in carol.request("server/discover")["result"]["instructions"]
    for method in ("tools/list", "resources/templates/list", "server/discover", "resources/read"):
        about = {"uri": "old-http://doc"} if method == "resources/read" else {}
        assert carol.request(method, **about)["result"]["cacheScope"] == "private"
    for name in ("new-stdio__hang", "new-stdio__absent"):
        assert carol.call(name)["error"] == {"code": -32602, "message": f"unknown tool: {name}"}


def test_07_a_dead_server_hides_no_other_and_its_call_is_not_sent_again(world):
    one, two = (world.server(name, tool("crash"), tool("echo")) for name in ("one", "two"))
    node, client = world.gateway(one, two)
    node.write(
        "mcp.toml", (node.path / "mcp.toml").read_text() + '[servers.gone]\ncommand = "./gone"\n'
    )
    assert len(client.tools()) == 4
    assert "cannot start ./gone" in node.status()["gone"]["down"]

    assert "may have run" in client.call("one__crash")["error"]["message"]
    assert said(client.call("one__echo")) == "one ran"
    assert [call["params"]["name"] for call in one.heard()] == ["crash", "echo"]
    assert two.heard() == []


@pytest.mark.parametrize("killed", ["client", "gateway"])
def test_07_a_child_has_a_clean_environment_and_ends_with_its_family(world, monkeypatch, killed):
    monkeypatch.setenv("OUR_SECRET", "hush")
    server = world.server("box", tool("environment"))
    server.entry["env"] = {"GIVEN": "${OUR_SECRET}"}
    node = world.node(server)
    node.approve_all()
    client = node.serve_stdio() if killed == "client" else node.serve_http("--no-token")
    seen = json.loads(said(client.call("box__environment")))
    # Python itself sets LC_CTYPE.
    names = set(seen["names"]) - {"LC_CTYPE"}
    clean = {"PATH", "HOME", "GIVEN", "SEALWIRE_FAMILY"}
    assert "OUR_SECRET" not in names and (clean <= names if killed == "client" else clean == names)

    def is_running():
        # Its own id for the child holds only among its own processes.
        return seen["child"] in subprocess.check_output(["ps", "-A", "-o", "args="], text=True)

    assert is_running()
    (client if killed == "client" else node).process.kill()
    eventually(lambda: not is_running())
