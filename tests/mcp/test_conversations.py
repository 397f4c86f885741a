"""The rule of two for each connection, resets, and confirmations without a form."""

import json

import pytest
from support import FORMS, denied, eventually, is_asked, said, tool

LABELS = {"read": "sensitive", "browse": "untrusted", "fetch": "u,e", "send": "all"}
HELLO = {"text": "hello"}


@pytest.fixture
def running(world):
    """A gateway that outlasts its stdio clients."""
    server = world.server("s", *map(tool, LABELS))
    node, http = world.gateway(server)
    for name, labels in LABELS.items():
        node.run("mcp", "approve", f"s.{name}", "--labels", labels)
    return node, http, server


def connect(node, name=None):
    """A stdio client: of the new era if it has a name, and else of the old with no forms."""
    client = node.serve_stdio()
    if name:
        info = {"io.modelcontextprotocol/clientInfo": {"name": name, "version": "1"}}
        client.request("server/discover", meta=info)
    else:
        client.become_old()
    return client


def asks(client, name="fetch"):
    return is_asked(client.call(f"s__{name}", can=FORMS))


def waiting(node):
    return [json.loads(line) for line in node.run("mcp", "confirm", "--json").splitlines()]


def test_15_reading_alone_never_asks(running):
    node, _, _ = running
    client = connect(node, "one")
    assert not asks(client) and not asks(client, "read") and asks(client)
    client.answer(client.call("s__fetch", can=FORMS), "s__fetch")
    for reader in (client, connect(node, "two")):
        assert not asks(reader, "read") and not asks(reader, "browse") and asks(reader)


def test_15_each_connection_has_its_own_labels_and_a_new_one_inherits(running):
    node, http, _ = running
    assert not asks(http)
    editor, chat = connect(node, "editor"), connect(node, "chat")
    editor.call("s__read")
    assert asks(editor) and not asks(chat) and asks(connect(node, "later"))
    assert asks(http), "any request with no session may resume the editor's conversation"


def test_15_a_reset_is_of_one_conversation_and_asks_which(running):
    node, _, _ = running
    editor = connect(node, "editor\x1b[2J")
    editor.call("s__read")
    chat = connect(node, "chat")
    listed = node.run("mcp", "reset", status=1)
    assert "editor⟦U+001B⟧[2J" in listed and "last called s.read" in listed
    assert "nothing was reset" in node.run("mcp", "reset", "--ask", input="3\n", status=1)
    assert asks(editor) and asks(chat)

    node.run("mcp", "reset", "--ask", input="2\n")
    assert asks(editor) and not asks(chat) and asks(connect(node, "the editor again"))
    (line,) = node.run("mcp", "reset", "--ended").splitlines()
    assert line.endswith("calls are logged under the task mcp-local-2")
    assert asks(editor) and asks(connect(node, "once more"))
    node.run("mcp", "reset", "--conversation", listed.splitlines()[1].split()[1])
    assert not asks(editor)
    assert "no open conversation" in node.run("mcp", "reset", "--conversation", "a", status=1)


def test_15_an_ended_conversation_is_inherited_until_it_is_forgotten(world):
    node = world.node(world.server("s", tool("read"), tool("fetch")))
    node.run("mcp", "review", "--ask", input="1 u,e\n2 s\ny\n")
    editor = connect(node, "editor")
    editor.call("s__read")
    editor.close()
    for _ in range(2):
        chat = connect(node, "chat")
        assert asks(chat)
        node.run("mcp", "reset")
        assert not asks(chat)
        chat.close()
    node.run("mcp", "reset")
    assert not asks(connect(node, "chat"))


def test_16_a_yes_by_command_is_for_one_call_of_one_conversation(running):
    node, http, server = running
    client, other = connect(node), connect(node)
    arguments = {"text": "x" * 50_000 + "\n\u202eEND"}
    for _ in range(2):
        told = denied(client.call("s__send", arguments))
    (call,) = waiting(node)
    assert "sealwire mcp confirm" in told and call["id"] not in told
    assert f'"text" = "{"x" * 50_000}\\n⟦U+202E⟧END"' in node.run("mcp", "confirm")

    node.run("mcp", "confirm", call["id"])
    denied(client.call("s__send", HELLO))
    denied(other.call("s__send", arguments))
    assert http.call("s__send", arguments)["error"]["code"] == -32021
    assert server.heard() == []
    assert said(client.call("s__send", arguments)) == "s ran"
    denied(client.call("s__send", arguments))
    assert "no call is waiting" in node.run("mcp", "confirm", call["id"], status=1)
    assert len(server.heard()) == node.status()["s.send"]["confirmed_calls"] == 1


def test_16_a_no_a_new_policy_a_reset_or_expiry_leaves_nothing_to_run(running):
    node, client, server = running

    def answered(answer):
        client.call("s__send")
        assert "Let it run once" in node.run("mcp", "confirm", "--ask", input=answer)

    answered("n\n")
    assert "declined" in denied(client.call("s__send"))
    for change in (["approve", "s.read", "--confirm"], ["reset"]):
        answered("y\n")
        node.run("mcp", *change)
        assert "error" in client.call("s__send")
    node.configure('answer_within = "1ms"')
    node.run("mcp", "confirm", waiting(node)[0]["id"])
    assert "error" in client.call("s__send")
    assert server.heard() == []


def test_16_a_dismissed_form_waits_and_is_never_two_yeses(running):
    node, client, server = running
    asked = client.call("s__send", can=FORMS)
    denied(client.answer(asked, "s__send", response={"action": "cancel"}))
    node.run("mcp", "confirm", waiting(node)[0]["id"])
    assert said(client.answer(asked, "s__send")) == "s ran"
    assert asks(client, "send") and len(server.heard()) == 1


def test_16_waiting_calls_are_bounded_and_end_with_their_conversation(running):
    node, _, _ = running
    client = connect(node)
    for number in range(66):
        client.call("s__send", {"text": str(number)})
    calls = waiting(node)
    assert len(calls) == 64 and calls[0]["arguments"] == ['"text" = "2"']
    client.close()
    eventually(lambda: not waiting(node))


def test_20_a_command_lists_recent_calls_without_their_arguments(running):
    node, client, _ = running
    assert node.run("mcp", "calls") == "there are no recent calls"
    client.call("s__read", HELLO)
    client.call("s__send", HELLO)

    def listed():
        return [line.split()[1:] for line in node.run("mcp", "calls").splitlines()[1:]]

    ran = ["s.read", "local", "granted", "done"]
    eventually(lambda: listed() == [ran, ["s.send", "local", "cannot_confirm", "-"]])
    printed = node.run("mcp", "calls", "--json")
    assert [json.loads(line)["name"] for line in printed.splitlines()] == ["s.read", "s.send"]
    assert "hello" not in printed
