"""Prompts, resources, templates, completions and subscriptions pass the checks that tools do."""

import json

import pytest
from support import FORMS, decision, events, eventually, is_asked, said, tool

DOC = "x://doc"
OFFER = {
    "prompts": [{"name": "greet"}],
    "resources": [{"name": "doc", "uri": DOC}],
    "resourceTemplates": [{"name": "fetch", "uriTemplate": "x://fetch/{url}"}],
}


def template(text):
    return {"name": text, "uriTemplate": text}


def complete(client):
    ref = {"type": "ref/resource", "uri": "x://fetch/{url}"}
    return client.request("completion/complete", ref=ref, argument={"name": "url", "value": "a"})


def subscribe(client, *uris):
    """The resources that were agreed to, and the stream that follows."""
    wanted = {"resourceSubscriptions": uris, "toolsListChanged": True}
    message = client.message("subscriptions/listen", notifications=wanted)
    stream = events(client.open(message).getresponse())
    return next(stream)["params"]["notifications"].get("resourceSubscriptions", []), stream


def test_15_whatever_has_no_labels_counts_as_all_three(world):
    server = world.server("s", **OFFER)
    node, client = world.gateway(server)
    node.edit('"labels": "none",', "", "mcp.lock")
    assert is_asked(client.request("prompts/get", name="s__greet", can=FORMS))
    assert is_asked(client.read(DOC, can=FORMS))
    asked = client.read("x://fetch/a", can=FORMS)
    assert "no labels" in complete(client)["error"]["message"]
    assert subscribe(client, DOC, "x://fetch/a")[0] == []
    for method in ("prompts/get", "resources/read", "completion/complete"):
        assert server.heard(method) == []
    assert "x://" not in json.dumps(server.heard("subscriptions/listen"))
    assert decision(node.requests("s.resources.read")[-1])["decision"] == "cannot_confirm"
    assert node.run("mcp", "status").count("with no labels") == 3

    ((key, form),) = asked["result"]["inputRequests"].items()
    assert '"uri" = "x://fetch/a"' in form["params"]["message"]
    yes = {key: {"action": "accept", "content": {"confirm": True}}}
    state = asked["result"]["requestState"]
    assert (
        "contents" in client.read("x://fetch/a", inputResponses=yes, requestState=state)["result"]
    )


def test_15_review_asks_for_every_kinds_labels_and_each_use_counts(world):
    node = world.node(world.server("s", **OFFER))
    node.run("mcp", "review", "--ask", input="1 e\n2 s\n3 u\ny\n")
    labels = [one["labels"] for one in node.approvals().values()]
    assert labels == ["external", "sensitive", "untrusted"]
    client = node.serve_http("--no-token")
    for fetch in (lambda: client.read("x://fetch/a"), lambda: complete(client)):
        assert "result" in fetch()
        assert not is_asked(client.request("prompts/get", name="s__greet"))
        assert not is_asked(client.read(DOC, can=FORMS))
        assert is_asked(client.request("prompts/get", name="s__greet", can=FORMS))
        node.run("mcp", "reset")
    assert subscribe(client, "x://fetch/a")[0] == ["x://fetch/a"]
    client.read(DOC)
    assert is_asked(client.request("prompts/get", name="s__greet", can=FORMS))


def test_15_a_wide_template_is_no_way_round_the_labels_of_what_it_reaches(world):
    templates = ["x://{+any}", "x://fetch/{url}", "x://new/{a}", "x://fetch/docs/{page}"]
    server = world.server("s", **OFFER | {"resourceTemplates": list(map(template, templates))})
    node, client = world.gateway(server)
    node.run("mcp", "approve", f"s.resources.{DOC}", "--confirm")
    node.run("mcp", "approve", "s.templates.x://fetch/{url}", "--labels", "all")
    node.run("mcp", "withdraw", "s.templates.x://new/{a}")
    for uri in ("x://%64oc", "x://fetch/a", "x://FETCH/a", "x://new/a"):
        assert is_asked(client.read(uri, can=FORMS)), uri
    for uri in ("x://other", "x://fetch/docs/a"):
        assert "contents" in client.read(uri)["result"], uri


@pytest.mark.parametrize("where", ["gateway", "host"])
def test_13_what_is_hidden_is_hidden_under_every_spelling(world, where):
    resources = [{"name": name, "uri": f"x://{name}"} for name in ("Secret/", "open")]
    templates = [template("x://{+any}"), template("x://fetch/{url}")]
    offer = {"resources": resources, "resourceTemplates": templates, "instructions": "Hello."}
    server = world.server("s", *map(tool, ["keep", "Erase", "drop_all"]), **offer)
    host = world.node(server, name="host")
    host.host()
    node = host.gateway_for("s")
    hide = ["erase", "s.drop*", "x://secret", "x://fetch/{a}", "instructions"]
    (host if where == "host" else node).edit("[servers.s]", f"[servers.s]\nhide = {hide}")
    client = node.serve_http("--no-token")
    node.approve_all()
    assert list(node.approvals()) == ["s.keep", "s.resources.x://open", "s.templates.x://{+any}"]
    for name in ("secret", "%73ecret", "SECRET", "/secret/", "secret?a", "secret/a", "fetch/a"):
        assert client.read(f"x://{name}")["error"]["code"] == -32602, name
    assert "contents" in client.read("x://secrets")["result"]
    assert len(server.heard("resources/read")) == 1


def test_14_subscriptions_and_reads_share_a_quota(world):
    settings = '[[quotas]]\ntools = "s.*"\ncalls = 2\nper = "1d"'
    node, client = world.gateway(world.server("s", tool("touch"), **OFFER), settings=settings)
    agreed, stream = subscribe(client, DOC)
    assert agreed == [DOC]
    node.run("mcp", "approve", "s.prompts.greet", "--confirm")
    assert "result" in client.read(DOC), "a change to something else spends nothing"
    assert "quota" in client.read(DOC)["error"]["message"]
    assert subscribe(client, DOC)[0] == []
    stream.close()


WITHDRAWALS = {
    "approval": lambda node, _: node.run("mcp", "withdraw", f"s.resources.{DOC}"),
    "labels": lambda node, _: node.run("mcp", "approve", f"s.resources.{DOC}", "--confirm"),
    "grant": lambda node, _: node.configure('[principals.local]\nallow = ["s.touch"]'),
    "descriptor": lambda _, server: server.offer(resources=[{"name": "new", "uri": DOC}]),
}


@pytest.mark.parametrize("what", WITHDRAWALS)
def test_10_a_subscription_ends_with_what_allowed_it_and_returns_with_it(world, what):
    server = world.server("s", tool("touch"), era="old", **OFFER)
    node, client = world.gateway(server)
    settings = (node.path / "mcp.toml").read_text()
    _, stream = subscribe(client, DOC, "x://fetch/a")
    updates = (one["params"]["uri"] for one in stream if one["method"].endswith("/updated"))

    WITHDRAWALS[what](node, server)
    client.tools()
    assert said(client.call("s__touch", {"text": DOC})) == "s ran"
    eventually(lambda: DOC in json.dumps(server.heard("resources/unsubscribe")))

    server.offer(**OFFER)
    node.write("mcp.toml", settings)
    node.approve_all()
    node.run("mcp", "approve", "*", "--confirm=false")
    client.tools()
    eventually(lambda: json.dumps(server.heard("resources/subscribe")).count(DOC) == 2)
    for uri in ("x://fetch/a", DOC):
        eventually(lambda uri=uri: is_subscribed(server, uri))
        client.call("s__touch", {"text": uri})
        assert next(updates) == uri, "nothing came from while it was withdrawn"


def is_subscribed(server, uri):
    asked, ended = (server.heard(f"resources/{verb}") for verb in ("subscribe", "unsubscribe"))
    return json.dumps(asked).count(uri) > json.dumps(ended).count(uri)


def test_03_a_stream_ends_with_the_token_that_opened_it(world):
    server = world.server("s", era="old", **OFFER)
    node, client = world.gateway(server)
    agreed, stream = subscribe(client.of(node.run("mcp", "token", "bob", "--allow", "*")), DOC)
    assert agreed == [DOC]
    node.run("mcp", "token", "bob")
    eventually(lambda: server.heard("resources/unsubscribe"))
    assert [one for one in stream if "list_changed" not in one["method"]] == []
