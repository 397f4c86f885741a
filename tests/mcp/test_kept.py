"""Erasure, retention and backup cover all that a gateway keeps."""

import json
import shutil

import pytest
from oauth_support import files_with
from reach import Home, entry
from support import Node, eventually, said

PRIVATE = "made-up-patient-4410"


def used(world):
    """A gateway with one call in both logs and in its standard error, and that call's client."""
    home = Home(world)
    home.add(box=entry())
    home.approve_all("sensitive")
    client = home.client()
    assert said(client.call("box__say", {"text": PRIVATE})) == PRIVATE
    eventually(lambda: {"log", "host", "stderr"} <= places(home))
    return home, client


def limit_logs(home, setting):
    file = home.path / "sealwire.toml"
    home.write(file.name, f"{setting}\n{file.read_text() if file.exists() else ''}")


def places(home):
    paths = (str(path.relative_to(home.path)) for path in files_with(PRIVATE, home.path))
    return {path.removeprefix("mcp/").split("/")[0] for path in paths}


@pytest.mark.parametrize("is_running", [False, True])
@pytest.mark.parametrize("by", ["--task", "--before"])
def test_erasure_leaves_a_call_nowhere(world, by, is_running):
    home, client = used(world)
    if not is_running:
        client.close()
    task = home.requests("box.say")[0]["task"]
    home.run("log", "erase", by, task if by == "--task" else "in 1h")
    assert places(home) == set()
    assert said((client if is_running else home.client()).call("box__say", {"text": "a"})) == "a"


@pytest.mark.parametrize("is_running", [False, True])
def test_retention_leaves_a_call_nowhere(world, is_running):
    home, client = used(world)
    if not is_running:
        client.close()
    limit_logs(home, 'retention = "1s"')
    eventually(lambda: (is_running or home.run("log", "head")) and not places(home))


@pytest.mark.parametrize("with_key", [False, True])
def test_a_gateway_goes_on_from_its_backup(world, with_key):
    home, client = used(world)
    shared = home.home / "shared.lock"
    shutil.move(home.path / "mcp.lock", shared)
    home.configure(f'lock = "{shared}"')
    copy = Home(world, name="copy")
    home.run("log", "backup", copy.path, *["--with-key"] * with_key)
    client.close()
    assert bool(files_with("PRIVATE KEY", copy.path)) == with_key
    assert {"log", "host"} == places(copy)

    approvals = shared.read_text()
    shutil.copy(home.path / "key.pem", copy.path)
    shutil.rmtree(home.path)
    shared.unlink()
    copy.run("log", "recover")
    assert (copy.path / "mcp.lock").read_text() == approvals
    assert said(copy.client().call("box__say", {"text": "again"})) == "again"


def test_erasing_a_task_takes_its_clients_answers_too(world):
    home = Home(world)
    home.add(box=entry("--roots", era="old"))
    home.approve_all()
    client = home.client(roots=[home.home / PRIVATE])
    assert said(client.call("box__say", {"text": "a"})) == "a"
    client.close()
    assert places(home) == {"log", "host"}
    home.run("log", "erase", "--task", home.requests("box.say")[0]["task"])
    assert places(home) == set()


def test_the_hosts_log_has_the_gateways_size_limit(world):
    home, _ = used(world)
    limit_logs(home, 'max_log_size = "40MB"')
    host = Node(world, "home/sealwire/mcp/host")

    def limit():
        return json.loads(host.run("status", "--json"))["disk"].get("max_log_bytes")

    assert eventually(limit) == 40_000_000


def test_a_running_gateway_keeps_its_standard_error_small(world):
    home, _client = used(world)
    with (home.path / "mcp/stderr").open("a") as stderr:
        stderr.write("a" * (9 << 20))
    eventually(lambda: (home.path / "mcp/stderr").stat().st_size < 8 << 20)
