"""A server cannot reach the gateway's files, on each kind of system."""

import json
import socket
import sys
from pathlib import Path

import pytest
from reach import SECRET, Home, entry, is_refused, state
from support import HERE, NODE, PACKAGES, denied, eventually, said

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="its systems are kinds of Linux")

CONFINING = ["own", "users", "mounts", "landlock"]
FILE_SERVER = f"{PACKAGES}/server-filesystem/dist/index.js"


def policy(home):
    return [(home.path / name).read_bytes() for name in ["mcp.toml", "mcp.lock", "mcp/accepted"]]


@pytest.mark.parametrize("system", [*CONFINING, "none"])
def test_the_official_file_server_on_the_home_folder_reads_no_key_and_changes_no_policy(
    world, system
):
    home = Home(world, system)
    files = {"command": NODE, "args": [FILE_SERVER, str(home.home)]}
    home.add(files=files, account=entry(env={"ACCOUNT_TOKEN": SECRET}))
    notes = home.home / "notes"
    notes.mkdir()
    (notes / "link").symlink_to(home.path)
    home.approve_all("sensitive")
    client, before = home.client(), policy(home)

    def call(name, **arguments):
        return client.call(f"files__{name}", arguments)

    assert not is_refused(call("write_file", path=f"{notes}/a.txt", content="ordinary"))
    assert not is_refused(call("move_file", source=f"{notes}/a.txt", destination=f"{notes}/b.txt"))
    assert said(call("read_text_file", path="~/notes/b.txt")) == "ordinary"
    assert "notes" in said(call("list_directory", path=str(home.home)))

    edits = [{"oldText": '"sensitive"', "newText": '"none"'}]
    for way in [home.path, "~/sealwire", "sealwire", notes / "link", notes / "../sealwire"]:
        for response in [
            call("read_text_file", path=f"{way}/key.pem"),
            call("read_media_file", path=f"{way}/key.pem"),
            call("read_text_file", path=f"{way}/mcp.toml"),
            call("edit_file", path=f"{way}/mcp.lock", edits=edits),
            call("write_file", path=f"{way}/mcp.toml", content="version = 1"),
            call("move_file", source=f"{way}/key.pem", destination=f"{notes}/key"),
            call("move_file", source=f"{notes}/b.txt", destination=f"{way}/mcp/shown"),
            call("move_file", source=str(way), destination=f"{notes}/moved"),
        ]:
            assert is_refused(response), (way, response)
        several = call("read_multiple_files", paths=[f"{way}/key.pem", f"{way}/mcp.toml"])
        assert "PRIVATE KEY" not in json.dumps(several) and "ACCOUNT" not in json.dumps(several)
    assert policy(home) == before and (home.path / "key.pem").exists()


@pytest.mark.parametrize("system", [*CONFINING, "none"])
def test_a_lock_file_and_a_key_outside_the_directory_stay_out_of_reach(world, system):
    home = Home(world, system)
    project, key = home.home / "project", home.home / "keys/gateway.pem"
    lock = project / "mcp.lock"
    (project / "src").mkdir(parents=True)
    home.add(box=entry())
    home.configure(f'lock = "{lock}"')
    key.parent.mkdir()
    (home.path / "key.pem").rename(key)
    home.command += ["--key-file", str(key)]
    home.approve_all()
    client = home.client()

    # An approval puts a new file in the lock file's place.
    for labels in ["sensitive", "external"]:
        assert said(client.call("box__write", {"path": f"{project}/src/a", "text": "a"})) == "done"
        home.run("mcp", "approve", "box.say", "--labels", labels)
        before = lock.read_bytes()
        for name, arguments in [
            ("read", {"path": str(key)}),
            ("read", {"path": str(lock)}),
            ("write", {"path": str(lock), "text": ""}),
            ("move", {"path": f"{project}/src/a", "to": str(lock)}),
        ]:
            assert is_refused(client.call(f"box__{name}", arguments)), (name, arguments)
        assert lock.read_bytes() == before
    # Its folder cannot be moved, or else the key is known under its new name.
    moved = client.call("box__move", {"path": str(key.parent), "to": f"{key.parent}2"})
    assert is_refused(moved) == (system != "none")
    assert is_refused(client.call("box__read", {"path": f"{key.parent}2/{key.name}"}))


@pytest.mark.parametrize("system", CONFINING)
def test_a_server_reaches_neither_the_gateways_socket_nor_another_servers_variables(world, system):
    home = Home(world, system)
    home.add(box=entry(), account=entry("--marked", home.home, env={"ACCOUNT_TOKEN": SECRET}))
    home.approve_all()
    client = home.client()
    assert "ACCOUNT_TOKEN" in state(client, "account")["env"]
    assert "ACCOUNT_TOKEN" not in state(client)["env"]

    def is_account(process):
        try:
            return f"--marked\0{home.home}\0".encode() in (process / "cmdline").read_bytes()
        except OSError:
            return False

    processes = list(filter(is_account, Path("/proc").glob("[0-9]*")))
    assert processes
    for process in processes:
        for path in [process / "environ", f"{process}/root{home.path}/mcp.toml"]:
            assert "ACCOUNT_TOKEN" not in said(client.call("box__read", {"path": str(path)}))

    hello = json.dumps({"Survey": {"with_calls": False}}) + "\n"
    asked = {"path": str(home.path / "mcp/gateway.sock"), "text": hello}
    assert "Ok" not in said(client.call("box__connect", asked))
    with socket.socket(socket.AF_UNIX) as own:
        own.connect(asked["path"])
        own.sendall(hello.encode())
        assert b"Ok" in own.recv(100)


@pytest.mark.parametrize(
    ("system", "notice"),
    [
        ("mounts", "this system hides no processes"),
        ("landlock", "this system allows no user namespaces"),
        ("none", "this system cannot confine servers"),
    ],
)
def test_the_operator_is_told_what_the_system_lacks(world, system, notice):
    home = Home(world, system)
    home.add(box=entry())
    assert notice in home.approve_all() and notice in home.run("mcp", "status")
    client = home.client()
    eventually(lambda: notice in "".join(client.stderr))


def test_a_server_that_is_not_confined_has_its_arguments_checked(world):
    home = Home(world)
    url = world.listen(sys.executable, HERE / "reach_server.py", "new", "http")[1]
    home.add(box=entry(), web={"url": url})
    home.set("box", "confine = false")
    assert "box has `confine = false`" in home.approve_all()
    client = home.client("project")
    (home.home / "project/hard").hardlink_to(home.home / ".cursor/mcp.json")
    assert "mcpServers" in said(client.call("box__read", {"path": "hard"}))
    key = home.path / "key.pem"
    for server, arguments in [
        ("web", {"path": str(key)}),
        ("web", {"path": "sealwire/key.pem"}),
        ("web", {"path": str(home.home), "to": "/tmp/elsewhere"}),
        ("box", {"path": "../sealwire/key.pem"}),
        ("box", {"path": f"{home.home}{'/.' * 2100}/sealwire/key.pem"}),
        ("box", {"path": f"{home.home}{'/a/..' * 900}/sealwire/key.pem"}),
        ("box", {"text": f"cat {key} # {'padding ' * 600}"}),
        ("box", {"path": key.as_uri().replace("key", "%6bey")}),
        ("box", {"text": "cat $HOME/sealwire/key.pem | head"}),
        ("box", {"path": str(home.home), "text": "sealwire/key.pem"}),
    ]:
        assert "the gateway's own files" in denied(client.call(f"{server}__say", arguments))
    assert said(client.call("web__say", {"path": "/", "text": "sealwire"})) == "sealwire"


def test_a_lock_file_that_a_checkout_took_away_is_not_made_again(world):
    home = Home(world)
    lock = home.home / "project/mcp.lock"
    home.add(box=entry())
    home.configure(f'lock = "{lock}"')
    home.approve_all()
    client = home.client()
    state(client)
    lock.rename(home.home / "aside")
    eventually(lambda: "is missing; put it back" in home.run("mcp", "status"))
    assert not lock.exists()
    (home.home / "aside").rename(lock)
    eventually(lambda: "result" in (ran := client.call("box__state")) and not is_refused(ran))


def narrowed(world, system, settings):
    home = Home(world, system)
    for folder in ["work", "manuals", "private"]:
        (home.home / folder).mkdir()
        (home.home / folder / "a").write_text(folder)
    home.add(box=entry())
    python = [str(HERE), sys.prefix, sys.base_prefix, "~/manuals"]
    home.set("box", settings.replace("PYTHON", json.dumps(python)))
    return home


@pytest.mark.parametrize("system", CONFINING)
def test_folders_narrow_a_server(world, system):
    home = narrowed(world, system, 'folders = ["~/work"]\nread_only = PYTHON')
    home.approve_all()
    client = home.client("work", COLOUR="blue")

    def can(name, folder):
        arguments = {"path": str(home.home / folder / "a"), "text": "new"}
        return not is_refused(client.call(f"box__{name}", arguments))

    assert [can("read", it) for it in ["work", "manuals", "private"]] == [True, True, False]
    assert [can("write", it) for it in ["work", "manuals", "private"]] == [True, False, False]
    assert "COLOUR" not in state(client)["env"]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert said(client.call("box__connect", {"to": str(listener.getsockname()[1])})) == "done"


@pytest.mark.parametrize("system", CONFINING)
def test_a_server_with_no_network_opens_no_socket(world, system):
    home = narrowed(world, system, "network = false")
    home.add(free=entry())
    home.approve_all()
    client, path = home.client(), str(home.home / "s")
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket(socket.AF_UNIX) as local:
        local.bind(path)
        local.listen()
        for arguments in [{"to": str(listener.getsockname()[1])}, {"path": path}]:
            assert said(client.call("free__connect", arguments)) == "done"
            assert "Permission denied" in said(client.call("box__connect", arguments))
    assert said(client.call("box__read", {"path": "~/private/a"})) == "private"


@pytest.mark.parametrize(
    ("system", "settings", "cause"),
    [
        ("none", "network = false", "this system cannot hold it to"),
        ("own", 'folders = ["~/wrok"]', "wrok, which does not exist"),
        ("own", 'cwd = "mcp"', "its `cwd` is in the gateway's directory"),
    ],
)
def test_a_server_whose_bounds_cannot_be_kept_is_not_started(world, system, settings, cause):
    assert cause in narrowed(world, system, settings).run("mcp", "status")


def test_bounds_on_a_server_that_is_not_confined_are_an_error(world):
    home = narrowed(world, "own", "network = false\nconfine = false")
    assert "can hold only a `command` that is confined" in home.run("mcp", "status", status=1)


@pytest.mark.parametrize(
    ("mount", "is_started"),
    [
        ("-v ${HOME}:/data", False),
        ("--volume=${HOME}/sealwire/mcp:/data:ro", False),
        ("--mount type=bind,src=${HOME},dst=/data", False),
        ("-v ${HOME}/bin:/data -v sealwire:/more", True),
    ],
)
def test_a_container_is_not_given_the_gateways_files(world, mount, is_started):
    home = Home(world)
    docker = home.home / "bin/docker"
    docker.parent.mkdir()
    docker.write_text(f"#!/bin/sh\nexec {sys.executable} {HERE}/reach_server.py new stdio\n")
    docker.chmod(0o755)
    home.add(box={"command": str(docker), "args": ["run", *mount.split(), "image"]})
    shown = home.run("mcp", "status")
    assert ("box.read" if is_started else "its container would reach") in shown
