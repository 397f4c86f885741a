"""What the official clients accept from a server: its messages, lists, schemas, names and links."""

import hashlib
import json
import subprocess
import sys

import pytest
from quirks import Quirky, line, text
from support import FORMS, HERE, NODE, PATIENCE, denied, eventually, is_asked, said, tool

OK = json.dumps(text("ok"))
READABLE = {
    "noise": 'Ready\n\xff\xfe\n[INFO] 1\n{"id":$ID,"level":"info"}\n$BIG\n' + line(text("ok")),
    "logged": 'sending {"jsonrpc":"2.0","id":$ID,"result":{"cont...\n' + line(text("ok")),
    "unbroken": "Working..." + line(text("ok")),
    "bom": "\xef\xbb\xbf" + line(text("ok")).replace("\n", "\r\n"),
    "text_id": line(text("ok"), '"$ID"'),
    "batch": '[{"jsonrpc":"2.0","method":"notifications/x"},' + line(text("ok"))[:-1] + "]\n",
    "nan": line(text("ok") | {"structuredContent": {"mean": float("nan")}}),
    "null_error": f'{{"jsonrpc":"2.0","id":$ID,"error":null,"result":{OK}}}\n',
}
UNREADABLE = {
    "big": (line(text("$BIG")), "is over 32 MiB"),
    "big_id_last": ('{"result":{"id":1,"a":"$BIG"},"jsonrpc":"2.0","id":$ID}\n', "is over 32 MiB"),
    "latin": ('{"jsonrpc":"2.0","id":$ID,"result":{"a":"caf\xe9"}}\n', "is not UTF-8"),
    "cut": ('{"jsonrpc":"2.0","id":$ID,"result":{"content":[\n', "is not valid JSON"),
    "empty": ('{"jsonrpc":"2.0","id":$ID}\n', "no result"),
    "code": ('{"jsonrpc":"2.0","id":$ID,"error":{"code":"ENOENT","message":"gone"}}\n', "gone"),
    "half": ('{"jsonrpc":"2.0","id":$ID,"error":{"code":1,"message":"a \\ud83d"}}\n', "a \ufffd"),
}


@pytest.fixture(scope="module")
def messages(shared_world):
    script = READABLE | {name: answer for name, (answer, _) in UNREADABLE.items()}
    script |= {"pid": line(text("$PID")), "silent": ""}
    server = Quirky(shared_world, "s", *map(tool, script), script=script)
    return shared_world.gateway(server)[1], server


@pytest.mark.parametrize("name", READABLE)
def test_an_answer_is_found_among_noise_and_flaws(messages, name):
    assert said(messages[0].call(f"s__{name}")) == "ok"


@pytest.mark.parametrize("name", UNREADABLE)
def test_an_unreadable_answer_ends_only_its_own_call(messages, name):
    client, server = messages
    process, before = said(client.call("s__pid")), len(server.heard())
    other = client.open(client.message("tools/call", name="s__silent"))
    (waiting,) = eventually(lambda: server.heard()[before:])
    assert UNREADABLE[name][1] in client.call(f"s__{name}")["error"]["message"]

    server.say({"pid": line(text("late"), waiting["id"]) + line(text("$PID"))})
    assert said(client.call("s__pid")) == process
    assert b'"late"' in other.getresponse().read()
    assert len(server.heard()) == before + 3


def test_lists_may_be_null_broken_undeclared_or_stuck(world):
    def page(name, cursor):
        return line({"tools": [tool(name)], "nextCursor": cursor})

    refusal = '{"jsonrpc":"2.0","id":$ID,"error":{"code":-32602,"message":"bad cursor"}}\n'
    scripts = {
        "null": {"resources/list": line({"resources": None})},
        "broken": {"resources/list": line({"resources": 7})},
        "silent": {"resources/templates/list": ""},
        "repeated": {"tools/list": page("a", None).replace('"name"', '"name": "b", "name"')},
        "same": {"tools/list": page("a", "1")},
        "fresh": {"tools/list": page("a", "$ID")},
        "cycle": {"tools/list": page("a", "1"), "tools/list 1": page("b", "0")},
        "blank": {"tools/list": page("a", ""), "tools/list ": refusal},
        "endless": {
            "tools/list None": page("a", "1"),
            "tools/list": line({"tools": [], "nextCursor": "$ID"}),
        },
        "latin": {"tools/list": line({"tools": [tool("a", "cafe")]}).replace("cafe", "caf\xe9")},
    }
    servers = [Quirky(world, name, tool("a"), script=one) for name, one in scripts.items()]
    servers.append(Quirky(world, "draft", tool("a"), capabilities={}, protocolVersion="2024-10-07"))
    _, client = world.gateway(*servers)
    assert set(client.tools()) == {f"{one.name}__a" for one in servers} | {"cycle__b"}
    for server in servers:
        assert said(client.call(f"{server.name}__a")) == "ok", server.name


def test_a_list_that_fails_is_not_taken_for_a_change_or_for_a_dead_server(world):
    listed = {"resources/list": line({"resources": [{"uri": "x://a", "name": "a"}]})}
    server = Quirky(
        world, "s", tool("a"), script=listed | {"resources/read": line({"contents": []})}
    )
    _, client = world.gateway(server)
    server.say({"resources/list": line({"resources": 7})})
    assert "has changed" not in client.read("x://a")["error"]["message"]
    assert said(client.call("s__a")) == "ok"
    server.say(listed)
    assert len(client.request("resources/list")["result"]["resources"]) == 1
    assert client.read("x://a")["result"]["contents"] == []


NUMBER = {"type": "number"}
FIRST_ITEM = {"$ref": "#/properties/value/items/0"}
# A schema, a value that fits it, and one that does not.
SCHEMAS = {
    "tuple": ({"items": [NUMBER, FIRST_ITEM], "additionalItems": False}, [1, 2], [1, "2"]),
    "prefix": ({"prefixItems": [NUMBER]}, [1, "2"], ["1"]),
    "exclusive": ({"minimum": 0, "exclusiveMinimum": True}, 5, 0),
    "inclusive": ({"maximum": 0, "exclusiveMaximum": False}, 0, 1),
    "dash": ({"pattern": r"^[\w-.]+$"}, "a-b.c", "a b"),
    "escapes": ({"pattern": r"^\_{a}[[]\d{2}[^]$"}, "_{a}[12\n", "_{a}[1\n"),
    "nil": ({"type": "object", "properties": None, "required": None}, {}, 1),
    "nullable": ({"type": "string", "enum": ["a"], "nullable": True}, None, "b"),
    "draft3": ({"properties": {"a": {"required": True}}}, {"a": 1}, {}),
    "format": ({"type": "string", "format": "uri"}, "https://example.com/Köln?q=a|b", 1),
    "int64": ({"minimum": -(2**63) - 192, "maximum": 2**63 - 1}, 2**63 - 1, 2**63),
    "wide": ({"type": "integer", "maximum": 2**128}, 5, "5"),
    "double": ({"minimum": -sys.float_info.max, "maximum": 3.4028234663852886e38}, 1.5, 1e39),
    "length": ({"minLength": 2.0, "maxLength": 2**64}, "ab", "a"),
    "cents": ({"multipleOf": 0.01}, 19.99, 0.001),
    "python": ({"pattern": r"^(?P<a>\d+)(?!x)\Z"}, "12", "12x"),
    "unnamed": ({"properties": {"a": {}}, "required": ["b"]}, {"b": 1}, {"b": 1, "c": 1}),
    "meta": ({"$ref": "http://json-schema.org/draft-07/schema#"}, {"type": "string"}, 1),
    "malformed": ({"type": "int", "$ref": "#/components/a", "maximum": 3, "pattern": "("}, 3, 4),
}
DIALECTS = [None, "http://json-schema.org/draft-07/schema#", "https://example.test/own"]


def test_a_schema_of_any_dialect_admits_what_fits_and_only_that(world):
    def described(name, schema, dialect):
        whole = {"type": "object", "properties": {"value": schema}}
        return tool(name) | {"inputSchema": whole | ({"$schema": dialect} if dialect else {})}

    cases = {
        f"{name}{number}": (described(f"{name}{number}", schema, dialect), good, bad)
        for name, (schema, good, bad) in SCHEMAS.items()
        for number, dialect in enumerate(DIALECTS)
    }
    server = Quirky(world, "s", *(one for one, _, _ in cases.values()))
    _, client = world.gateway(server)
    for name, (_, good, bad) in cases.items():
        assert said(client.call(f"s__{name}", {"value": good})) == "ok", name
        assert "arguments/value" in denied(client.call(f"s__{name}", {"value": bad})), name
    assert [call["params"]["arguments"]["value"] for call in server.heard()] == [
        good for _, good, _ in cases.values()
    ]
    assert client.tools()["s__int640"]["inputSchema"]["properties"]["value"]["maximum"] == 2**63 - 1
    assert client.tools()["s__tuple1"]["inputSchema"] == cases["tuple1"][0]["inputSchema"]


def test_a_schema_that_refers_to_another_document_is_withheld(world):
    remote = tool("a") | {"inputSchema": {"$ref": "https://example.test/a.json"}}
    assert "invalid" in world.node(Quirky(world, "s", remote)).status()["s.a"]["standing"]


def test_one_tools_nulls_do_not_spoil_the_list_for_strict_clients(world):
    nil = {"name": "a", "description": None, "inputSchema": {"required": None}, "unknown": None}
    _, client = world.gateway(Quirky(world, "s", nil))
    served = {"name": "s__a", "inputSchema": {"type": "object"}, "unknown": None}
    assert client.tools() == {"s__a": served}


@pytest.mark.parametrize("era", ["old", "new"])
def test_the_typescript_client_takes_lists_that_only_lenient_clients_would(world, era):
    loose = {"type": "object", "properties": {"any": True, "never": False, "nil": None}}
    tools = [
        tool("loose", title=None, annotations={"title": None}) | {"inputSchema": loose},
        tool("rows", outputSchema={"type": "array"}),
    ]
    prompt = {"name": "a", "title": None, "arguments": [{"name": "b", "required": None}]}
    resource = {"uri": "x://a", "name": "a", "size": None, "annotations": {"priority": None}}
    script = {
        "rows": line({"content": [], "structuredContent": [1]}),
        "prompts/list": line({"prompts": [prompt, {"name": "b", "arguments": None}]}),
        "resources/list": line({"resources": [resource]}),
    }
    capabilities = {"tools": {}, "prompts": {}, "resources": {}}
    _, client = world.gateway(Quirky(world, "s", *tools, script=script, capabilities=capabilities))
    job = {"era": era, "url": client.url, "calls": [["s__loose", {"any": 1}], ["s__rows", {}]]}
    command = [NODE, HERE / "client.mjs", json.dumps(job)]
    ran = json.loads(subprocess.check_output(command, timeout=PATIENCE))
    assert ran["results"] == [[False, "ok"], [False, "[1]" if era == "old" else ""]]
    served = client.tools()["s__loose"]["inputSchema"]["properties"]
    assert served == {"any": {}, "never": {"not": {}}, "nil": {}}
    assert client.request("prompts/list")["result"]["prompts"] == [
        {"name": "s__a", "arguments": [{"name": "b"}]},
        {"name": "s__b"},
    ]
    (served,) = client.request("resources/list")["result"]["resources"]
    assert served == {"uri": "x://a", "name": "a", "annotations": {}}


def test_sets_in_another_order_keep_their_approval_and_the_approved_text(world):
    def listed(*names):
        properties = {name: {"enum": names} for name in "abc"}
        schema = {"type": "object", "properties": properties, "required": names}
        return {"tools/list": line({"tools": [tool("t") | {"inputSchema": schema}]})}

    server = Quirky(world, "s", tool("t"), script=listed("c", "a", "b"))
    node = world.node(server)
    client = node.serve_http("--no-token")
    node.run("mcp", "review")
    server.say(listed("b", "a", "c"))
    node.run("mcp", "approve", "s", "--labels", "none")
    arguments = dict.fromkeys("abc", "a")
    for order in ("cba", "abc", "acb"):
        server.say(listed(*order))
        assert said(client.call("s__t", arguments)) == "ok"
        assert client.tools()["s__t"]["inputSchema"]["required"] == ["b", "a", "c"]
    assert not node.status()["s.t"]["differs_from_review"]
    server.say(listed("a", "b"))
    assert "has changed" in denied(client.call("s__t", arguments))


def test_a_slow_servers_approved_texts_are_shown_and_its_call_waits(world):
    server = Quirky(world, "s", tool("a"), tool("gone"), instructions="Dates are in UTC.")
    node = world.node(server)
    first = node.serve_http("--no-token")
    node.approve_all()
    assert len(first.tools()) == 2
    node.process.terminate()
    node.process.wait()
    (server.folder / "hold").touch()
    server.say({"tools/list": line({"tools": [tool("a")]})})

    client = node.serve_stdio()
    assert "Dates are in UTC." in client.become_old()["instructions"]
    client.send(call := client.message("tools/call", name="s__a"))
    assert list(client.tools()) == ["s__a", "s__gone"]
    (server.folder / "hold").unlink()
    assert said(client.receive(id=call["id"])) == "ok"
    client.receive(method="notifications/tools/list_changed")
    assert list(client.tools()) == ["s__a"]


def test_a_server_of_both_eras_speaks_the_same_one_however_slowly_it_starts(world):
    serve = """
import time
time.sleep(4)
from mcp.server.mcpserver import Context, MCPServer
server = MCPServer("slow")
@server.tool()
def era(context: Context) -> str:
    return str(context.request_context.protocol_version)
server.run()
"""
    _, client = world.gateway({"s": {"command": sys.executable, "args": ["-c", serve]}})
    assert said(client.call("s__era")) == "2026-07-28"


def test_names_fit_in_64_characters_and_stay_distinct(world):
    name = "a-server-with-a-long-name-of-its-own"
    own = ["short", "get_deployment_template_validation", "x" * 70 + "1", "x" * 70 + "2"]
    server = Quirky(world, name, *map(tool, own))
    node, client = world.gateway(server)
    names = list(client.tools())
    assert max(map(len, names)) == 64 and f"{name}__short" in names
    for exposed in [*names, f"{name}__{own[1]}"]:
        assert said(client.call(exposed)) == "ok"
    assert [call["params"]["name"] for call in server.heard()] == [*sorted(own), own[1]]
    assert own[1] in names[0]
    node.edit(f"[servers.{name}]", f'[servers.{name}]\nhide = ["{names[0]}"]')
    assert list(client.tools()) == names[1:]


def test_a_collision_names_both_tools_and_spares_the_approved_one(world):
    server = Quirky(world, "s", tool("x_y"))
    node, client = world.gateway(server)
    server.say({"tools/list": line({"tools": [tool("x.y"), tool("x_y")]})})
    standings = [item["standing"] for item in node.status()["s"]["items"]]
    assert standings == [{"collides": 'its server\'s "x_y" (this is "x.y")'}, "approved"]
    assert said(client.call("s__x_y")) == "ok"
    assert server.heard()[0]["params"]["name"] == "x_y"


def linking(world, name, *uris, **more):
    links = [{"type": "resource_link", "name": "a", "uri": uri} for uri in uris]
    contents = {"contents": [{"uri": "x://any", "text": name}]}
    script = {"find": line({"content": links}), "resources/read": line(contents)}
    return Quirky(world, name, tool("find", **more), script=script)


def test_a_linked_resource_is_read_by_whom_it_was_given_to_under_its_tools_approval(world):
    uris = ["x://report", "x://hidden", "x://both"]
    one = linking(world, "one", *uris, _meta={"ui": {"resourceUri": "ui://page"}})
    node, client = world.gateway(one, linking(world, "two", "x://both"))
    node.edit("[servers.one]", '[servers.one]\nhide = ["x://hidden"]')
    bob = client.of(node.run("mcp", "token", "bob", "--allow", "*"))
    carol = client.of(node.run("mcp", "token", "carol", "--allow", "one.find"))
    client.tools()
    assert client.read("ui://page")["result"]["contents"][0]["text"] == "one"
    assert "error" in client.read("x://report")
    for caller, name in [(client, "one"), (client, "two"), (carol, "one")]:
        caller.call(f"{name}__find")
    assert client.read("x://report")["result"]["contents"][0]["text"] == "one"
    for caller, uri in [(bob, uris[0]), (carol, uris[0]), (client, uris[1]), (client, uris[2])]:
        assert caller.read(uri)["error"]["message"] == "resource not found"

    node.run("mcp", "approve", "one.find", "--confirm")
    assert is_asked(client.read("x://report", can=FORMS))
    node.run("mcp", "withdraw", "one.find")
    assert "error" in client.read("x://report") and "error" in client.read("ui://page")
    assert len(one.heard("resources/read")) == 2


def test_a_host_reads_no_unlisted_resource_that_its_server_did_not_link_to(world):
    server = linking(world, "s", "x://report")
    host = world.node(server, name="host")
    host.host()
    gateway = host.gateway_for("s")
    gateway.approve_all()
    client = gateway.serve_http("--no-token")
    client.call("s__find")
    for status, uri in enumerate(["x://report", "x://secret"]):
        pin = hashlib.sha256(f'{{"uri":"{uri}"}}'.encode()).hexdigest()
        carried = {"method": "resources/read", "params": {}, "kind": "resource", "name": uri}
        body = json.dumps({"@mcp": carried | {"pin": pin}, "uri": uri})
        gateway.run("call", "tools", "s.resources.read", body, status=status)
    assert len(server.heard("resources/read")) == 1


def test_an_old_server_may_send_a_person_to_a_url_if_the_client_can(world):
    params = {"mode": "url", "url": "https://example.test", "elicitationId": "1", "message": "Go"}
    question = {"jsonrpc": "2.0", "id": "q", "method": "elicitation/create", "params": params}
    server = Quirky(world, "s", tool("a"), script={"a": json.dumps(question) + "\n"})
    _, client = world.gateway(server)
    assert "url" in server.heard("initialize")[0]["params"]["capabilities"]["elicitation"]
    unable = client.open(client.message("tools/call", name="s__a", can=FORMS))
    assert eventually(lambda: server.heard(None))[0]["error"]["code"] == -32601
    unable.close()
    asked = client.call("s__a", can={"elicitation": {"url": {}}})
    assert [one["params"] for one in asked["result"]["inputRequests"].values()] == [params]
