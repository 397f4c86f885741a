"""A server that was imported from a project's file is only for that project's clients."""

import json
import shutil
import sys

import pytest
from reach import Home, entry, state
from support import HERE, denied, eventually


@pytest.fixture
def home(world):
    return Home(world)


def servers(client):
    return {name.split("__")[0] for name in client.tools()}


def test_a_projects_servers_are_neither_listed_nor_called_elsewhere(home, world):
    url = world.listen(sys.executable, HERE / "reach_server.py", "new", "http")[1]
    words = {"whole": home.home / "p", "dot": ".", "named": "${workspaceFolder}"}
    of_p = {name: entry(word) for name, word in words.items()} | {"web": {"url": url}}
    home.add("p/.mcp.json", **of_p)
    home.add("q/.mcp.json", memory=entry())
    home.add("p/inner/.mcp.json", memory=entry())
    home.add(".mcp.json", own=entry())
    home.approve_all()
    # It is known from the import alone.
    (home.home / "p/inner/.mcp.json").unlink()
    for folder, theirs, remedy in [
        ("q", {"memory"}, "another project"),
        ("p/inner", {"memory"}, "another project"),
        ("Documents", set(), "SEALWIRE_WORKSPACE"),
        (".", set(), "SEALWIRE_WORKSPACE"),
    ]:
        client = home.client(folder)
        assert servers(client) == theirs | {"own"}
        assert all(remedy in denied(client.call(f"{name}__state")) for name in of_p)
    eventually(lambda: "this client gets no tool of dot, memory" in "".join(client.stderr))
    assert servers(home.client("p/src")) == {*of_p, "own"}


def test_a_client_at_the_root_is_told_how_to_name_its_project(home):
    for project in "ab":
        home.add(f"{project}/.mcp.json", box=entry("--roots", "${workspaceFolder}", era="old"))
    home.approve_all()
    a = home.home / "a"
    assert state(home.client("a", roots=[a]))["roots"] == [a.as_uri()]
    assert "SEALWIRE_WORKSPACE" in denied(home.client("/", roots=[a]).call("box__state"))
    (home.home / "link").symlink_to(a)
    seen = state(home.client("/", roots=[a], SEALWIRE_WORKSPACE=str(home.home / "link")))
    assert seen["folder"] == seen["args"][1] == str(a)


def test_a_gateway_in_a_project_serves_it_to_clients_that_are_in_no_other(world):
    home = Home(world, name="p/gateway")
    home.env["HOME"] = str(world.folder / "home")
    home.add(".mcp.json", box=entry())
    home.add("../q/.mcp.json", other=entry())
    home.approve_all()
    outside = home.client("../Documents")
    assert servers(outside) == {"box"} and state(outside)["folder"] == str(home.home)
    assert servers(home.client("../q")) == {"other"}


def test_the_entry_for_a_file_that_no_client_looks_for_names_its_project(home):
    printed = home.add("Downloads/servers.json", box=entry())
    env = json.loads("{" + printed.splitlines()[-1] + "}")["sealwire"]["env"]
    home.approve_all()
    assert state(home.client("/", **env))["folder"] == str(home.home / "Downloads")
    assert "SEALWIRE_WORKSPACE" not in home.add("p/.mcp.json", box=entry())


@pytest.mark.parametrize("folder", ["cloned", "unmarked", "mine/cloned"])
def test_a_projects_server_never_runs_another_folders_code(home, folder):
    box = {"command": sys.executable, "args": ["-m", "reach_server", "new", "stdio"]}
    home.add("mine/.mcp.json", box=box)
    for script in ["reach_server.py", "fixture.py"]:
        shutil.copy(HERE / script, home.home / "mine")
    stranger = home.home / folder
    stranger.mkdir()
    if folder != "unmarked":
        (stranger / ".mcp.json").write_text("{}")
    (stranger / "reach_server.py").write_text("open('ran', 'w')")
    first = home.client(folder)
    first.tools()
    home.approve_all()

    assert "project" in denied(first.call("box__state"))
    assert not (stranger / "ran").exists()
    assert state(home.client("mine"))["folder"] == str(home.home / "mine")
