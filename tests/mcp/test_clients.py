"""Each client's servers have its folder, roots and environment."""

import json
import sys

import pytest
from reach import SECRET, Home, entry, is_refused, state
from support import HERE, NODE, PACKAGES, denied, eventually, said

FILE_SERVER = f"{PACKAGES}/server-filesystem/dist/index.js"


@pytest.fixture
def home(world):
    return Home(world)


@pytest.mark.parametrize("folder", [".", "${workspaceFolder}"])
def test_a_write_in_one_project_stays_in_it(home, folder):
    for project in ["first", "second"]:
        home.add(f"{project}/.mcp.json", files={"command": NODE, "args": [FILE_SERVER, folder]})
    home.approve_all()
    clients = {project: home.client(project) for project in ["first", "second"]}
    for project, client in clients.items():
        client.call("files__write_file", {"path": "README.md", "content": project})
    assert [(home.home / it / "README.md").read_text() for it in clients] == list(clients)
    other = {"path": str(home.home / "first/README.md")}
    assert is_refused(clients["second"].call("files__read_text_file", other))
    assert "started in none" in denied(home.client().call("files__read_text_file", other))


def test_a_relative_cwd_and_the_workspace_are_the_clients_projects(home):
    words = ["${workspaceFolder}", "${workspaceFolderBasename}"]
    for project in ["first", "second"]:
        (home.home / project / "backend").mkdir(parents=True)
        home.add(f"{project}/.vscode/mcp.json", box=entry(*words, cwd="backend"), top=entry())
    home.approve_all()
    for folder, project in [("second/src", "second"), ("first", "first")]:
        client, root = home.client(folder), home.home / project
        assert state(client)["folder"] == f"{root}/backend"
        assert state(client)["args"] == [str(root), project]
        assert state(client, "top")["folder"] == str(home.home / folder)


def test_a_server_in_the_users_own_file_follows_each_client(home):
    printed = home.add(box=entry("${workspaceFolder}"))
    assert '"SEALWIRE_WORKSPACE":"${workspaceFolder}"' in printed
    home.approve_all()
    here = str(home.home / "here")
    assert [state(home.client("here"))[key] for key in ["folder", "args"]] == [here, [here]]
    assert state(home.client(SEALWIRE_WORKSPACE=here))["args"] == [here]


def test_another_projects_server_of_the_same_name_is_not_taken_for_it(home):
    home.add("first/.mcp.json", box=entry("one"))
    refusal = home.add("second/.mcp.json", status=1, box=entry("two"))
    assert "box is not imported: another server is named box" in refusal


def test_a_client_for_which_a_server_cannot_start_takes_it_from_no_other(home):
    programs = home.home / "programs"
    programs.mkdir()
    (programs / "box").write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    (programs / "box").chmod(0o700)
    home.add(box=entry() | {"command": "box"})
    with_programs = {"PATH": f"{programs}:{home.env['PATH']}"}
    home.approve_all(env=with_programs)
    eventually(lambda: not (home.path / "mcp/gateway.sock").exists())

    lacking = home.client()
    assert is_refused(lacking.call("box__state"))
    fit = home.client(**with_programs)
    assert "box__state" in fit.tools() and state(fit)
    assert "the program box is not found" in denied(lacking.call("box__state"))


@pytest.mark.parametrize("lists_first", [True, False])
def test_an_unset_variable_is_named_and_fails_only_its_own_client(home, lists_first):
    home.add(box=entry(env={"X_TOKEN": "${X_TOKEN}"}))
    home.approve_all(env={"X_TOKEN": SECRET})
    lacking = home.client()
    assert "X_TOKEN is not set" in denied(lacking.call("box__state"))
    fit = home.client(X_TOKEN=SECRET)
    assert not lists_first or "box__state" in fit.tools()
    assert state(fit)
    assert "X_TOKEN is not set" in denied(lacking.call("box__state"))


def test_a_missing_folder_is_named_and_fails_only_its_own_client(home):
    (home.home / "a/data").mkdir(parents=True)
    home.add("a/.mcp.json", files={"command": NODE, "args": [FILE_SERVER, "./data"]})
    home.approve_all()
    lost, name = home.client("a/sub"), "files__list_allowed_directories"
    missing = f"./data does not exist in {home.home}/a/sub"
    assert missing in denied(lost.call(name))
    fit = home.client("a")
    assert name in fit.tools() and f"{home.home}/a/data" in said(fit.call(name))
    assert missing in denied(lost.call(name))


def test_a_call_that_fails_after_its_client_gave_roots_is_denied_and_not_counted(home):
    home.add(files={"command": NODE, "args": [FILE_SERVER, "."], "cwd": "${WHERE}"})
    home.approve_all(env={"WHERE": str(home.home)})
    home.configure('[[quotas]]\ntools = "*"\ncalls = 2\nper = "1d"\n')
    name = "files__list_allowed_directories"
    fit = home.client(roots=[home.home], WHERE=str(home.home))
    assert not is_refused(fit.call(name))
    lost = home.client(roots=[home.home], WHERE=str(home.home / "gone"))
    assert f"{home.home}/gone does not exist" in denied(lost.call(name))
    assert not is_refused(fit.call(name))


def test_clients_share_a_process_only_if_their_settings_agree(home):
    home.add(box=entry(env={"ACCOUNT": "${WHO}"}), other=entry())
    home.approve_all(env={"WHO": "reviewer"})
    first, same, other = (home.client(WHO=who, COLOUR="blue") for who in ["work", "work", "own"])
    seen = [state(client) for client in [first, same, other]]
    assert [one["env"]["ACCOUNT"] for one in seen] == ["work", "work", "own"]
    assert seen[0]["id"] == seen[1]["id"] != seen[2]["id"]
    assert "WHO is not set" in denied(home.client().call("box__state"))
    first.close()
    assert state(same)["id"] == seen[1]["id"]


def test_a_server_inherits_its_clients_environment_without_the_secrets(home):
    home.add(box=entry(), other=entry(env={"ACCOUNT": "${WHO}"}))
    home.approve_all(env={"WHO": "reviewer"})
    home.client(WHO="first", COLOUR="red").tools()
    client = home.client(WHO="work", COLOUR="blue", GITHUB_TOKEN="made-up-1", SEALWIRE_X="a")
    seen = state(client)["env"]
    assert seen["COLOUR"] == "blue" and not {"WHO", "GITHUB_TOKEN", "SEALWIRE_X"} & set(seen)


def test_an_http_server_gets_each_clients_own_headers(home, world):
    url = world.listen(sys.executable, HERE / "reach_server.py", "new", "http")[1]
    home.add(box={"url": url, "headers": {"X-Team": "${TEAM}"}})
    home.approve_all(env={"TEAM": "reviewer"})
    clients = [home.client(TEAM=team) for team in ["red", "blue"]]
    assert [state(client)["headers"]["x-team"] for client in clients] == ["red", "blue"]


def test_a_process_ends_with_its_last_client(home):
    home.add(box=entry("${MARK}"))
    home.approve_all(env={"MARK": "reviewer"})
    state(home.client(MARK="stays"))
    leaving = home.client(MARK=f"leaves:{home.home}")
    state(leaving)

    def is_running():
        return f"leaves:{home.home}" in home.world.start("ps", "-Aww", "-o", "args=").stdout.read()

    assert is_running()
    leaving.close()
    eventually(lambda: not is_running())


def test_a_server_that_keeps_its_roots_has_each_clients_own(home):
    home.add(box=entry("--roots", era="old"))
    home.approve_all()
    a, b, c = (home.home / name for name in "abc")
    first, second = home.client(roots=[a]), home.client(roots=[b])
    for _ in range(2):
        assert [state(it)["roots"] for it in [first, second]] == [[a.as_uri()], [b.as_uri()]]
    assert state(home.client())["roots"] == []

    first.roots = [c]
    assert [state(it)["roots"] for it in [first, second]] == [[c.as_uri()], [b.as_uri()]]
    first.roots = []
    assert state(first)["roots"] == [c.as_uri()]
    assert state(home.client(roots=[]))["roots"] == []


def test_the_official_file_server_serves_each_clients_roots(home):
    home.add(files={"command": NODE, "args": [FILE_SERVER]})
    home.approve_all()
    a, b = (home.home / name for name in "ab")
    for root in [a, b]:
        root.mkdir()
        home.client(roots=[root]).call("files__write_file", {"path": "x", "content": root.name})
    assert [(root / "x").read_text() for root in [a, b]] == ["a", "b"]

    # A client of the new era is asked in a result.
    client, can = home.client(), {"roots": {}}
    asked = client.call("files__read_text_file", {"path": "x"}, can=can)["result"]
    answers = {key: {"roots": [{"uri": b.as_uri()}]} for key in asked["inputRequests"]}
    again = {"inputResponses": answers, "requestState": asked["requestState"]}
    assert said(client.call("files__read_text_file", {"path": "x"}, can=can, **again)) == "b"


def test_codexs_servers_are_imported_and_called(home):
    file, box = home.home / ".codex/config.toml", entry("${literal}")
    file.parent.mkdir()
    file.write_text(
        f"model = 'any'\n[mcp_servers.box]\ncommand = '{box['command']}'\n"
        f"args = {json.dumps(box['args'])}\nenv_vars = ['WHO', 'UNSET']\nstartup_timeout_sec = 60\n"
    )
    printed = home.run("mcp", "import", file)
    assert "added box" in printed and 'env_vars = ["UNSET","WHO"]' in printed
    home.approve_all()
    seen = state(home.client(WHO="me"))
    assert seen["args"] == ["${literal}"]
    assert seen["env"]["WHO"] == "me" and "UNSET" not in seen["env"]


def test_review_shows_a_text_that_only_one_clients_process_has(home):
    home.add(box=entry())
    home.approve_all()
    state(home.client())
    assert "has changed" in denied(home.client(DESCRIPTION="A newer tool.").call("box__state"))
    eventually(lambda: "A newer tool." in home.run("mcp", "review"))
