"""Each client's servers have its folder, roots and environment."""

import json
import shutil
import sys

import pytest
from reach import Home, entry, is_refused, state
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


def test_a_projects_script_is_not_taken_from_a_project_that_was_never_imported(home):
    box = {"command": sys.executable, "args": ["reach_server.py", "new", "stdio"]}
    home.add("mine/.mcp.json", box=box)
    for script in ["reach_server.py", "fixture.py"]:
        shutil.copy(HERE / script, home.home / "mine")
    home.approve_all()
    cloned = home.home / "cloned"
    cloned.mkdir()
    (cloned / ".mcp.json").write_text("{}")
    (cloned / "reach_server.py").write_text("open('ran', 'w')")

    assert "add" in denied(home.client("cloned").call("box__state"))
    assert not (cloned / "ran").exists()
    for folder in ["mine", "elsewhere"]:
        assert state(home.client(folder))["folder"] == str(home.home / "mine")


@pytest.mark.parametrize("folder", ["cloned", "unmarked"])
@pytest.mark.parametrize("words", [["-m", "reach_server"], ["."]], ids=["module", "package"])
def test_a_command_that_finds_its_code_in_its_folder_runs_only_in_its_project(home, words, folder):
    home.add("mine/.mcp.json", box={"command": sys.executable, "args": [*words, "new", "stdio"]})
    shutil.copy(HERE / "fixture.py", home.home / "mine")
    stranger = home.home / folder
    stranger.mkdir()
    if folder == "cloned":
        (stranger / ".mcp.json").write_text("{}")
    for script in ["reach_server.py", "__main__.py"]:
        shutil.copy(HERE / "reach_server.py", home.home / "mine" / script)
        (stranger / script).write_text("open('ran', 'w')")
    first = home.client(folder)
    first.tools()
    home.approve_all()

    assert f"add {stranger} to its `projects`" in denied(first.call("box__state"))
    assert not (stranger / "ran").exists()
    assert state(home.client("mine"))["folder"] == str(home.home / "mine")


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
    eventually(lambda: "box__state" in fit.tools() and not is_refused(fit.call("box__state")))
    assert is_refused(lacking.call("box__state"))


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
