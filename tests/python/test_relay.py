"""Python's nodes reach each other through the command's relay."""

import os
import sys

import pytest
import sealwire


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in [name for name in os.environ if name.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)


async def test_a_node_is_called_through_a_relay_under_a_grant(spawn, tmp_path):
    alice = sealwire.Node(tmp_path / "alice")
    command = "relay", "--listen", "127.0.0.1:0", "--allow", alice.identity
    url = spawn(sys.executable, "-m", "sealwire", *command).stdout.readline().split()[-1]
    grant = alice.grant(sealwire.Node(tmp_path / "tools").identity, allow="relay.use", ttl="1h")
    tools = sealwire.Node(
        tmp_path / "tools", relay=url, relay_grant=grant, relay_only=True, trust={alice: "*"}
    )
    tools.handle("upper")(lambda request: request.args.upper())
    async with alice, tools:
        assert tools.peer == f"{tools.identity}@{url}"
        assert await alice.task().call(tools.peer, "upper", "hi") == "HI"
        [peer] = (await alice.status()).peers
        assert (peer.path, peer.relay) == ("relay", url)
        assert (await tools.status()).relays == [sealwire.RelayStatus(url, True, None)]


def test_a_mistake_in_a_relays_settings_names_its_cause(tmp_path):
    with pytest.raises(sealwire.Invalid, match="starts with https://"):
        sealwire.Node(tmp_path, relay=["relay.test:443"]).start().wait()
    with pytest.raises(sealwire.IoError, match=r"absent\.pem"):
        sealwire.Node(tmp_path, relay_ca=tmp_path / "absent.pem").start().wait()
