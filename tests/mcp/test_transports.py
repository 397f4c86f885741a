"""HTTP as real servers and clients use it: redirects, refusals, sessions, streams and batches."""

import json
import os
import socket
import subprocess
import threading

import pytest
from quirks import Web, text
from support import NODE, PACKAGES, PATIENCE, denied, events, eventually, said, tool

OLD = {"MCP-Protocol-Version": None, "Mcp-Method": None, "Mcp-Name": None}


@pytest.fixture
def web():
    with Web(tool("a"), tool("b")) as server:
        yield server


def on(method, act, times=None):
    """A quirk for one method, which may be used up."""
    uses = iter(range(times or 10**9))
    return lambda one: one.method == method and next(uses, None) is not None and act(one)


def test_redirects_are_followed_only_within_the_origin(world, web):
    web.quirk = lambda one: one.path == "/mcp" and one.reply(307, headers={"Location": "/mcp/"})
    node, client = world.gateway(web)
    assert said(client.call("web__a")) == "ok"
    assert [one.path for one in web.heard if one.method == "tools/call"] == ["/mcp", "/mcp/"]
    assert all(one.headers["User-Agent"].startswith("sealwire/") for one in web.heard)

    # After a 303 the call has run.
    web.quirk = on("tools/call", lambda one: one.reply(303, headers={"Location": "/mcp/"}))
    assert "HTTP 303" in client.call("web__a")["error"]["message"]
    assert web.count("tools/call") == 3

    web.quirk = lambda one: one.reply(307, headers={"Location": "/mcp"})
    assert "HTTP 307" in denied(client.call("web__a"))
    with Web() as other:
        web.quirk = lambda one: one.reply(307, headers={"Location": other.entry["url"]})
        assert f":{other.server_port} that is not followed" in node.status()["web"]["down"]
        assert other.heard == []


def test_a_busy_servers_list_is_asked_for_again_and_its_call_is_not(world, web):
    node, client = world.gateway(web)

    def refuse(status):
        return lambda one: one.reply(status, '{"error": "no"}', {"Retry-After": "0"})

    web.quirk = on("tools/list", refuse(429), times=2)
    assert said(client.call("web__a")) == "ok"
    for status in (403, 429, 503):
        web.quirk = on("tools/call", refuse(status))
        assert f"HTTP {status}" in client.call("web__a")["error"]["message"]
    assert web.count("tools/call") == 4
    web.quirk = on("tools/list", refuse(403))
    assert "HTTP 403" in denied(client.call("web__a"))
    assert "HTTP 403" in node.status()["web"]["down"]


def test_a_lost_session_is_begun_anew_and_takes_no_running_call_with_it(world, web):
    _, client = world.gateway(web)
    assert web.count("initialize") == 1, "a 404 to its GET is no lost session"
    release = threading.Event()
    web.quirk = on(
        "tools/call", lambda one: release.wait() and one.reply(200, web.response(one)), 1
    )
    running = client.open(client.message("tools/call", name="web__a"))
    eventually(lambda: web.count("tools/call"))
    web.session = "second"
    assert said(client.call("web__b")) == "ok"
    release.set()
    assert b'"ok"' in running.getresponse().read()
    web.session = "third"
    assert len(client.tools()) == 2

    web.quirk = on("tools/call", lambda one: one.reply(404))
    assert "ended its session" in client.call("web__a")["error"]["message"]
    assert web.count("tools/call") == 3


FORGOTTEN = '{"jsonrpc":"2.0","id":$ID,"error":{"code":-32000,"message":"Server not initialized"}}'


@pytest.mark.parametrize(
    "status, body",
    [(400, FORGOTTEN), (200, FORGOTTEN), (500, FORGOTTEN), (401, "Session not found"), (410, "")],
)
def test_a_session_is_begun_anew_however_its_server_says_that_it_is_lost(world, web, status, body):
    def forget(one):
        if one.headers["Mcp-Session-Id"] == "first" and "id" in one.message:
            one.reply(status, body.replace("$ID", str(one.message["id"])))

    _, client = world.gateway(web)
    web.session, web.quirk = "second", forget
    assert said(client.call("web__a")) == "ok"
    assert (web.count("initialize"), web.count("tools/call")) == (2, 1)


def test_a_session_outlasts_a_list_that_fails_for_another_reason(world, web):
    _, client = world.gateway(web)
    web.quirk = on("tools/list", lambda one: one.reply(500), 1)
    assert "HTTP 500" in denied(client.call("web__a"))
    assert said(client.call("web__a")) == "ok"
    assert web.count("initialize") == 1


@pytest.mark.parametrize("status", [401, 403])
def test_a_refused_key_is_reported_by_its_status(world, web, status):
    web.entry["headers"] = {"Authorization": "Bearer wrong"}
    web.quirk = lambda one: one.reply(status, '{"error": "invalid_token"}')
    node = world.node(web)
    assert f"HTTP {status}" in node.status()["web"]["down"]
    # A server of the new era, which takes a handshake for a bad request.
    web.quirk = lambda one: one.reply(status if one.method == "server/discover" else 400)
    assert f"HTTP {status}" in node.status()["web"]["down"]


def test_a_stream_that_the_server_closes_is_resumed(world, web):
    _, client = world.gateway(web)

    def poll(one):
        if one.method == "tools/call":
            web.call = one
            one.stream("id: 1\nretry: 10\ndata:\n\n")
        elif one.headers["Last-Event-ID"] == "1":
            others = web.call.result(text("another call's")).replace('"id":', '"id":9999')
            one.stream(f"id: 2\ndata: {others}\nid: 3\ndata: {{")
        elif one.headers["Last-Event-ID"] == "2":
            one.stream(f"id: 3\rdata: {web.call.result(text('resumed')).strip()}\r\r")

    web.quirk = poll
    assert said(client.call("web__a")) == "resumed"
    web.quirk = on("tools/call", lambda one: one.stream("id: forgotten\nretry: 10\ndata:\n\n"))
    assert "may have run" in client.call("web__a")["error"]["message"]
    assert web.count("tools/call") == 2


def serve_sse(web, endpoint="/messages?session=1"):
    """Makes it a server of HTTP+SSE, whose tool `b` answers in Latin-1."""

    def quirk(one):
        if one.command == "GET":
            web.events, web.ended = one, threading.Event()
            one.stream(f": hello\n\nevent: endpoint\ndata: {endpoint}\n\n")
            web.ended.wait(PATIENCE)
        elif one.path == endpoint:
            one.reply(202, "Accepted")
            if "id" in one.message:
                word = '"\xe9"' if one.message["params"].get("name") == "b" else '"ok"'
                web.events.write(f"data: {web.response(one)}\n".replace('"ok"', word))
        else:
            one.reply(405)

    web.quirk = quirk


def test_a_server_of_http_and_sse_is_found_used_and_reconnected(world, web):
    serve_sse(web)
    web.entry["headers"] = {"X-Key": "given"}
    _, client = world.gateway(web)
    assert "not UTF-8" in client.call("web__b")["error"]["message"]
    assert said(client.call("web__a")) == "ok"
    assert web.count("GET") == 1
    web.ended.set()
    eventually(lambda: web.events.wfile.closed)
    assert said(client.call("web__a")) == "ok"
    assert (web.count("GET"), web.count("tools/call")) == (2, 3)
    assert {one.headers["X-Key"] for one in web.heard} == {"given"}


def test_a_stream_cannot_name_an_endpoint_of_another_origin(world, web):
    with Web() as other:
        serve_sse(web, other.entry["url"])
        assert "outside the origin" in world.node(web).status()["web"]["down"]
        assert other.heard == []


def test_the_official_everything_server_works_over_http_and_sse(world):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    script = PACKAGES / "server-everything/dist/index.js"
    options = {"env": os.environ | {"PORT": str(port)}, "stderr": subprocess.PIPE}
    server = world.start(NODE, script, "sse", **options)
    assert any("running" in line for line in server.stderr)
    _, client = world.gateway({"all": {"type": "sse", "url": f"http://127.0.0.1:{port}/sse"}})
    assert said(client.call("all__echo", {"message": "hi"})) == "Echo: hi"


@pytest.fixture(scope="module")
def front(shared_world):
    server = shared_world.server("s", tool("hang"), tool("echo"))
    return shared_world.gateway(server, settings='http_origins = ["https://app.test"]')


def rpc(method, id=None, **params):
    return {"jsonrpc": "2.0", "method": method, "params": params} | ({"id": id} if id else {})


def session(client, version):
    hello = rpc("initialize", 1, protocolVersion=version, capabilities={})
    return OLD | {"Mcp-Session-Id": client.exchange(hello, OLD)["headers"]["Mcp-Session-Id"]}


def test_a_long_call_gets_bytes_before_it_ends(front):
    _, client = front
    new = client.open(client.message("tools/call", name="s__hang"))
    old = client.open(rpc("tools/call", 2, name="s__hang"), session(client, "2025-11-25"))
    for connection in (new, old):
        assert connection.getresponse().readline() == b":\n"
        connection.close()


def test_only_an_allowed_origin_passes_its_preflight(front):
    _, client = front
    asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "mcp-name"}
    allowed = client.exchange("", asked | {"Origin": "https://app.test"}, "OPTIONS")
    assert (allowed["status"], allowed["headers"]["Access-Control-Allow-Headers"]) == (
        204,
        "mcp-name",
    )
    called = client.exchange(client.message("tools/list"), {"Origin": "https://app.test"})
    for response in (allowed, called):
        assert response["headers"]["Access-Control-Allow-Origin"] == "https://app.test"
    refused = client.exchange("", asked | {"Origin": "https://other.test"}, "OPTIONS")
    assert (refused["status"], refused["headers"]["Access-Control-Allow-Origin"]) == (403, None)


def test_a_ping_needs_no_handshake(front):
    node, client = front
    assert client.exchange(rpc("ping", 1), OLD)["result"] == {}
    assert node.serve_stdio().exchange(rpc("ping", 1))["result"] == {}


def test_a_client_of_2025_03_26_may_send_batches(front):
    node, client = front
    batch = [rpc("tools/call", 1, name="s__echo"), rpc("notifications/x"), rpc("ping", 2), 7]
    batch = json.dumps([*batch, rpc("tools/call", 3, name="s__echo", arguments={"unknown": 1})])
    headers = session(client, "2025-03-26")
    response = client.open(batch, headers).getresponse()
    is_json = response.headers["Content-Type"] == "application/json"
    over_http = json.load(response) if is_json else next(events(response))
    stdio = node.serve_stdio()
    stdio.become_old(version="2025-03-26")
    print(batch, file=stdio.process.stdin, flush=True)
    over_stdio = next(json.loads(one) for one in iter(stdio.lines.get, None) if one[0] == "[")
    for responses in (over_http, over_stdio):
        by_id = {one["id"]: one for one in responses}
        assert len(responses) == 4 and by_id[None]["error"]["code"] == -32600
        assert (said(by_id[1]), by_id[2]["result"]) == ("s ran", {})
        assert "not in the schema" in denied(by_id[3])
    assert client.exchange(json.dumps([rpc("notifications/x")]), headers)["status"] == 202
    assert client.exchange(batch, session(client, "2025-06-18"))["error"]["code"] == -32600
