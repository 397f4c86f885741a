"""Points 13 to 19: arguments, grants, quotas, the rule of two and confirmations."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import FORMS, denied, eventually, is_asked, said, tool

SHARED_KEY = f'state_key = "{"k" * 32}"'
HELLO = {"text": "hello"}
SEND = "mail__send"


@pytest.fixture
def mail(world):
    """Tools with all three labels, so that every call needs confirmation."""
    server = world.server("mail", tool("send"), tool("other"), tool("ask"))
    return *world.gateway(server, labels=None), server


def apart(world, server):
    """A host, a gateway in another process and its client. Every call needs confirmation."""
    host = world.node(server, name="host")
    host.host()
    node = host.gateway_for(server.name)
    client = node.serve_http("--no-token")
    node.approve_all(labels=None)
    return host, node, client


def test_13_arguments_are_checked_against_the_pinned_schema(world):
    inner = {"type": "object", "properties": {"n": {"type": "integer"}}}
    properties = {
        "text": {"type": "string"},
        "all": {"items": {"$ref": "#/$defs/inner"}},
        "free": {"type": "object"},
    }
    schema = {"type": "object", "properties": properties, "$defs": {"inner": inner}}
    notes = world.server("notes", tool("put") | {"inputSchema": schema})
    _, client = world.gateway(notes)
    for arguments, reason in [
        ({"text": 1}, "arguments/text"),
        ({"sidenote": ""}, "/sidenote is not in the schema"),
        ({"all": [{"n": 1}, {"m": 1}]}, "/all/1/m is not in the schema"),
        ({"free": {"big": "x" * (8 << 20) + "x"}}, "/free/big is over 8 MiB"),
    ]:
        assert reason in denied(client.call("notes__put", arguments))
    assert notes.heard() == []
    assert said(client.call("notes__put", {"all": [{"n": 1}], "free": {"any": 1}})) == "notes ran"


def test_13_the_grant_bounds_arguments_and_resources_also_on_a_retry(world):
    inside = world.folder / "inside"
    inside.mkdir()
    (inside / "link").symlink_to(world.folder)
    resources = [{"name": name, "uri": f"x://{name}"} for name in "ab"]
    files = world.server("files", tool("read"), resources=resources)
    rules = f'{{ tools = "files.read", where = ["path under {inside}"] }}, '
    rules += """{ tools = "files.resources.read", where = ['uri = "x://a"'] }"""
    node, client = world.gateway(files, settings=f"[principals.local]\nallow = [{rules}]")
    for path in (world.folder, inside / "../gateway"):
        assert "constraint_failed" in denied(client.call("files__read", {"path": str(path)}))
    assert "cannot be followed" in denied(
        client.call("files__read", {"path": f"{inside}/link/gateway"})
    )
    assert "constraint_failed" in client.request("resources/read", uri="x://b")["error"]["message"]
    assert client.request("resources/list")["result"]["resources"] == resources[:1]
    assert "contents" in client.request("resources/read", uri="x://a")["result"]
    allowed = {"path": f"{inside}/a"}
    assert said(client.call("files__read", allowed)) == "files ran"

    node.run("mcp", "approve", "files.read", "--confirm")
    asked = client.call("files__read", allowed, can=FORMS)
    node.edit(f"under {inside}", "under /no")
    assert "constraint_failed" in denied(client.answer(asked, "files__read", allowed))
    assert len(files.heard()) == 1


def test_13_a_template_leads_to_nothing_outside_it(world):
    server = world.server("notes", tool("search"))
    server.offer(resourceTemplates=[{"name": "page", "uriTemplate": "x://public/{name}"}])
    _, client = world.gateway(server)
    for name in ("../secret", "%2E%2e%2Fsecret", "..\\secret", ".\t./secret", "./a"):
        assert client.request("resources/read", uri=f"x://public/{name}")["error"]["code"] == -32602
    assert "contents" in client.request("resources/read", uri="x://public/a..b")["result"]


def test_14_a_quota_is_each_principals_and_outlasts_sessions(world):
    resources = [{"name": name, "uri": f"x://{name}"} for name in "ab"]
    notes = world.server("notes", tool("a"), tool("b"), resources=resources)
    settings = '[principals.bob]\nallow = ["*"]\n' + "".join(
        f'[[quotas]]\ntools = "notes.{name}"\ncalls = 2\nper = "1d"\n'
        for name in ("a", "b", "resources.read")
    )
    node = world.node(notes, settings=settings)
    node.approve_all()
    client = node.serve_stdio()
    denied(client.call("notes__a", {"unknown": 1}))
    assert said(client.call("notes__a")) == "notes ran"
    client.close()

    client = node.serve_stdio()
    client.become_old()
    assert said(client.call("notes__a")) == "notes ran"
    assert "quota of 2 calls" in denied(client.call("notes__a"))
    assert said(client.call("notes__b")) == "notes ran"
    assert said(node.serve_stdio("--principal", "bob").call("notes__a")) == "notes ran"
    reads = [client.request("resources/read", uri=f"x://{name}") for name in "aaab"]
    assert ["result" in read for read in reads] == [True, True, False, True]

    node.edit('"1d"', '"1s"')
    for _ in range(3):
        eventually(lambda: "isError" not in client.call("notes__a")["result"])


def test_15_the_call_that_joins_all_three_needs_confirmation(world):
    names = ["a_web", "b_files", "c_post", "d_clock", "e_marked", "f_all"]
    node = world.node(
        world.server("s", *map(tool, names)), settings='[principals.bob]\nallow = ["*"]'
    )
    labels = ["u", "Sensitive", "what\nexternal", "none", "none confirm", "all"]
    review = node.run("mcp", "review", "--ask", input="\n".join(["o", *labels]))
    assert "proposed labels" in review
    client = node.serve_stdio()
    asks = [is_asked(client.call(f"s__{name}", can=FORMS)) for name in names]
    assert asks == [False, False, True, False, True, True]
    assert not is_asked(client.call("s__b_files", can=FORMS))
    client.close()

    client = node.serve_stdio()
    assert is_asked(client.call("s__c_post", can=FORMS)), "a restart resets nothing"
    assert said(node.serve_stdio("--principal", "bob").call("s__c_post")) == "s ran"
    node.run("mcp", "reset")
    assert said(client.call("s__c_post")) == "s ran"
    assert (
        len({row["task"] for row in node.requests("s.c_post") if row["principal"] == "local"}) == 2
    )


def test_16_the_form_shows_every_argument_uncut(mail):
    _, client, server = mail
    arguments = {"text": "x" * 50_000 + "\n\u202eEND", "path": "/a"}
    for can in (FORMS, {"elicitation": {"form": {}}}):
        asked = client.call(SEND, arguments, can=can)
        (question,) = asked["result"]["inputRequests"].values()
        lines = question["params"]["message"].splitlines()
        assert lines[-2:] == ['"path" = "/a"', f'"text" = "{"x" * 50_000}\\n⟦U+202E⟧END"']
    for can in ({"elicitation": {"url": {}}}, {}):
        refused = client.call(SEND, arguments, can=can)
        assert (refused["status"], refused["error"]["code"]) == (400, -32021)
        assert refused["error"]["data"] == {"requiredCapabilities": {"elicitation": {"form": {}}}}
    assert "a form shows at most" in denied(client.call(SEND, {"text": "x" * 300_000}, can=FORMS))
    assert server.heard() == []
    assert client.answer(asked, SEND, arguments)["result"]["structuredContent"] == arguments
    assert not {"inputResponses", "requestState"} & set(server.heard()[0]["params"])


def test_16_an_older_client_is_asked_by_its_own_elicitation(mail):
    node, _, server = mail
    old, formless = node.serve_stdio(), node.serve_stdio()
    formless.become_old()
    assert "shows no forms" in denied(formless.call(SEND))
    old.become_old(FORMS)
    old.send({"id": "call", "method": "tools/call", "params": {"name": SEND, "arguments": HELLO}})
    question = old.receive(method="elicitation/create")
    assert '"text" = "hello"' in question["params"]["message"] and server.heard() == []
    old.send({"id": question["id"], "result": {"action": "accept", "content": {"confirm": True}}})
    assert said(old.receive(id="call")) == "mail ran"


def test_16_a_servers_own_question_passes_through_inside_our_state(mail):
    _, client, server = mail
    asked = client.answer(client.call("mail__ask", can=FORMS), "mail__ask")
    assert list(asked["result"]["inputRequests"]) == ["who"]
    bare = {"result": asked["result"] | {"requestState": "the server's own"}}
    ada = {"action": "accept", "content": {"name": "Ada"}}
    assert client.answer(bare, "mail__ask", response=ada)["error"]["code"] == -32602
    assert said(client.answer(asked, "mail__ask", response=ada)) == "hello Ada"
    assert server.heard()[-1]["params"]["requestState"] == "the server's own"
    assert "already used" in denied(client.answer(asked, "mail__ask", response=ada))


def test_17_a_confirmation_is_for_one_principal_call_and_question(mail):
    node, client, server = mail
    bob = client.of(node.run("mcp", "token", "bob", "--allow", "*"))
    asked, another = (client.call(SEND, HELLO, can=FORMS) for _ in range(2))
    state = asked["result"]["requestState"]
    body = another["result"]["requestState"].split(".")[0]
    tampered = {"result": another["result"] | {"requestState": f"{body}.{state.split('.')[1]}"}}
    for refused in (
        client.answer(asked, SEND, {"text": "goodbye"}),
        client.answer(asked, "mail__other", HELLO),
        bob.answer(asked, SEND, HELLO),
        client.answer(tampered, SEND, HELLO),
    ):
        assert refused["error"]["code"] == -32602
    crossed = {"result": another["result"] | {"requestState": state}}
    assert is_asked(client.answer(crossed, SEND, HELLO))
    assert server.heard() == []
    assert said(client.answer(asked, SEND, HELLO)) == "mail ran"

    server.offer(tools=[tool("send", "Changed.")])
    node.approve_all(labels=None)
    assert client.answer(another, SEND, HELLO)["error"]["code"] == -32602


def test_17_a_confirmation_is_for_one_server_policy_and_set_of_parameters(world):
    servers = [world.server(name, tool("send")) for name in ("mail", "twin")]
    node, client = world.gateway(*servers, labels=None)
    asked = client.call(SEND, can=FORMS)
    assert client.answer(asked, "twin__send")["error"]["code"] == -32602
    assert client.answer(client.call(SEND, can=FORMS, extra=1), SEND)["error"]["code"] == -32602
    node.run("mcp", "approve", "mail.send", "--confirm")
    assert client.answer(asked, SEND)["error"]["code"] == -32602
    assert [server.heard() for server in servers] == [[], []]


def test_18_only_a_yes_or_a_no_spends_the_nonce(mail):
    _, client, server = mail
    asked = client.call(SEND, can=FORMS)
    assert "dismissed" in denied(client.answer(asked, SEND, response={"action": "cancel"}))
    for malformed in (
        {"action": "accept"},
        {"action": "accept", "content": {"confirm": "true"}},
        5,
    ):
        assert is_asked(client.answer(asked, SEND, response=malformed))
    assert said(client.answer(asked, SEND)) == "mail ran"
    assert "already used" in denied(client.answer(asked, SEND))

    asked = client.call(SEND, can=FORMS)
    denied(client.answer(asked, SEND, response={"action": "decline"}))
    assert "already declined" in denied(client.answer(asked, SEND))
    assert len(server.heard()) == 1


def test_18_of_two_gateway_processes_one_wins_the_nonce(world):
    server = world.server("mail", tool("send"))
    host = world.node(server, name="host")
    host.host()
    nodes = [host.gateway_for("mail", name=name, settings=SHARED_KEY) for name in ("one", "two")]
    clients = [node.serve_http("--no-token") for node in nodes]
    for node in nodes:
        node.approve_all(labels=None)
    assert said(clients[1].answer(clients[0].call(SEND, can=FORMS), SEND)) == "mail ran"

    with ThreadPoolExecutor(4) as pool:
        for _ in range(10):
            asked = [clients[0].call(SEND, can=FORMS)] * 4
            raced = pool.map(lambda client, one: said(client.answer(one, SEND)), clients * 2, asked)
            lost = "Sealwire did not run mail__send: this confirmation was already used"
            assert sorted(raced) == [lost] * 3 + ["mail ran"]
    assert len(server.heard()) == 11


@pytest.mark.parametrize(
    "held, retry, runs, outcomes",
    [
        ("tools/list", "mail ran", 1, ["interrupted", "done"]),
        ("tools/call", "already used", 0, ["interrupted", "failed"]),
        (None, "already used", 1, ["interrupted", "failed"]),
    ],
    ids=["before the claim", "between claim and execution", "during execution"],
)
def test_18_a_crash_of_the_host_is_interrupted_and_never_twice(world, held, retry, runs, outcomes):
    name = "send" if held else "hang"
    server = world.server("mail", tool(name))
    host, _, client = apart(world, server)
    asked = client.call(f"mail__{name}", can=FORMS)
    server.offer(hold=held)
    with ThreadPoolExecutor() as pool:
        confirmed = pool.submit(client.answer, asked, f"mail__{name}")
        eventually(server.is_holding if held else server.heard)
        host.process.kill()
        host.process.wait()
        server.offer(hold=None)
        host.host(host.address)
        assert "interrupted" in confirmed.result()["error"]["message"]
    eventually(client.tools)
    assert retry in said(client.answer(asked, f"mail__{name}"))
    assert len(server.heard()) == runs
    assert [row["outcome"] for row in host.requests(f"mail.{name}")] == [None, *outcomes]


def test_18_a_crash_of_the_gateway_between_claim_and_execution_runs_it_once(world):
    server = world.server("mail", tool("send"))
    _, node, client = apart(world, server)
    asked = client.call(SEND, can=FORMS)
    server.offer(hold="tools/call")
    with ThreadPoolExecutor() as pool:
        pool.submit(client.answer, asked, SEND)
        eventually(server.is_holding)
        node.process.kill()
        node.process.wait()
    client = node.serve_http("--no-token")
    server.offer(hold=None)
    assert "already used" in denied(client.answer(asked, SEND))
    eventually(lambda: node.requests("mail.send")[1]["outcome"] == "done")
    assert len(server.heard()) == 1


def test_19_denial_expiry_and_decline_are_ordinary_results_with_no_effect(world):
    servers = [world.server(name, tool("send")) for name in ("mail", "spare")]
    node, client = world.gateway(*servers, labels=None)
    no = {"action": "accept", "content": {"confirm": False}}
    results = [
        client.call(SEND, {"text": 1}),
        client.answer(client.call(SEND, can=FORMS), SEND, response=no),
    ]
    node.configure('answer_within = "1ms"')
    asked = client.call(SEND, can=FORMS)
    time.sleep(0.01)
    results.append(client.answer(asked, SEND))
    for result, reason in zip(results, ("arguments/text", "declined", "expired"), strict=True):
        assert result["status"] == 200 and reason in denied(result), json.dumps(result["result"])
    assert [server.heard() for server in servers] == [[], []]
