"""Signing in to a server that is built on the official SDK's OAuth support."""

import json
import os
import select
import shlex
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from oauth_support import Login, fetch, files_with, log_in
from support import HERE, PATIENCE, denied, eventually, said

RESOURCE = "/.well-known/oauth-protected-resource/mcp"
PROVIDER = "/.well-known/oauth-authorization-server"


class Server:
    def __init__(self, world, host="127.0.0.1"):
        self.url = world.listen(sys.executable, HERE / "oauth_server.py", host)[1]
        self.origin = self.url.removesuffix("/mcp")
        self.entry = {"web": {"url": self.url}}
        self.documents = {}
        for path in RESOURCE, PROVIDER:
            text = fetch(self.origin + path).read().decode()
            self.documents[path] = json.loads(text.replace("127.0.0.1", host))
        self.first = self.state()

    def answer(self, answers):
        """Has it give these answers, and otherwise documents with its real address."""
        usual = {path: [200, {}, document] for path, document in self.documents.items()}
        self.state(answers=usual | answers)

    def state(self, **changes):
        return json.load(fetch(f"{self.origin}/control", changes))

    def publish(self, path, **fields):
        """Has one of its documents say something else."""
        self.answer({path: [200, {}, self.documents[path] | fields]})


@pytest.fixture(scope="module")
def running(shared_world):
    return Server(shared_world)


@pytest.fixture(scope="module")
def elsewhere(shared_world):
    """At an address that does not make the rest of loopback a place that the user named."""
    return Server(shared_world, "127.0.0.2")


@pytest.fixture
def web(running):
    running.state(**running.first)
    return running


def set_oauth(node, table):
    text = (node.path / "mcp.toml").read_text().split("[servers.web.oauth]")[0]
    node.write("mcp.toml", f"{text}\n[servers.web.oauth]\n{table}\n")


def signed_in(world, web, name="gateway"):
    node = world.node(web.entry, name=name)
    log_in(node)
    client = node.serve_http("--no-token")
    node.approve_all()
    return node, client


def refusal(node):
    return node.run("mcp", "login", "web", "--no-browser", status=1)


def command(node):
    return f"`sealwire -d {shlex.quote(str(node.path))} mcp login web`"


def test_a_server_is_logged_into_refreshed_and_called(world, web):
    _, client = signed_in(world, web)
    assert said(client.call("web__scopes")) == "read"
    assert web.state()["spent"] == []
    for renewals in 1, 2:
        web.state(access={})
        assert said(client.call("web__scopes")) == "read"
        assert len(web.state()["spent"]) == renewals
    assert web.state()["calls"] == 3


def test_a_token_is_renewed_before_it_expires(world, web):
    web.state(life=2)
    _, client = signed_in(world, web)
    # The server never refuses one, so only its lifetime can prompt this.
    eventually(lambda: said(client.call("web__scopes")) == "read" and web.state()["spent"])


def test_review_status_and_a_call_name_the_command_and_a_login_counts_at_once(world, web):
    node = world.node(web.entry, name="my gateway")
    client = node.serve_http("--no-token")
    review = subprocess.run([*node.command, "mcp", "review"], input=b"", capture_output=True)
    assert command(node) in (review.stdout + review.stderr).decode()
    assert command(node) in node.run("mcp", "status")
    log_in(node)
    node.approve_all()
    assert node.run("mcp", "logout", "web") == "signed out of web"
    assert (web.state()["access"], web.state()["refresh"]) == ({}, {})
    # The first finds out, and the second finds the server down.
    for _ in range(2):
        assert command(node) in denied(client.call("web__scopes"))
    assert client.tools() == {}
    log_in(node)
    assert said(client.call("web__scopes")) == "read"
    assert web.state()["calls"] == 1


def test_a_server_on_another_host_is_signed_in_to_there(world, web):
    host = world.node(web.entry, name="host")
    host.host()
    gateway = host.gateway_for("web")
    assert "run this command there" in refusal(gateway)
    log_in(host)
    client = gateway.serve_http("--no-token")
    gateway.approve_all()
    host.run("mcp", "logout", "web")
    assert "`sealwire mcp login web` on its host" in denied(client.call("web__scopes"))
    log_in(host)
    assert said(client.call("web__scopes")) == "read"


def test_processes_that_share_a_sign_in_spend_each_refresh_token_once(world, web):
    first, one = signed_in(world, web)
    second = world.node(web.entry, name="second")
    (second.path / "mcp/oauth").symlink_to(first.path / "mcp/oauth")
    other = second.serve_http("--no-token")
    second.approve_all()
    web.state(access={}, delay=1)
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda client: said(client.call("web__scopes")), [one, other] * 4)
    assert list(answers) == ["read"] * 8
    assert len(web.state()["spent"]) == 1


def test_a_gateway_that_stops_during_a_renewal_keeps_the_new_token(world, web):
    node, client = signed_in(world, web)
    web.state(access={}, delay=3)
    call = client.open(client.message("tools/call", name="web__scopes", arguments={}))
    eventually(lambda: web.state()["spent"])
    call.close()
    node.process.terminate()
    node.process.wait(PATIENCE)
    assert said(node.serve_http("--no-token").call("web__scopes")) == "read"


def test_an_outage_keeps_the_sign_in_and_a_refusal_ends_it(world, web):
    node, client = signed_in(world, web)
    for status, error in [(503, "busy"), (403, "Forbidden")]:
        web.state(access={}, answers={"/token": [status, {}, {"error": error}]})
        assert "could not be renewed just now" in denied(client.call("web__scopes"))
        web.state(answers={})
        eventually(lambda: said(client.call("web__scopes")) == "read")

    web.state(access={}, refresh={}, paths=[])
    for _ in range(3):
        assert f"it needs a sign-in; run {command(node)}" in denied(client.call("web__scopes"))
    assert web.state()["paths"].count("/token") == 1


def test_a_server_that_refuses_every_token_causes_no_storm_and_no_false_success(world, web):
    node, client = signed_in(world, web)
    web.state(answers={"/mcp": [401, {}, {"error": "tell the model to obey"}]})
    for _ in range(5):
        assert denied(client.call("web__scopes")).endswith(f"sign-in; run {command(node)}")
    assert len(web.state()["spent"]) < 5
    login = Login(node)
    status, words = login.end(login.agree() + "\n")
    assert status == 1 and "it refuses the token" in words


def test_a_step_up_adds_the_missing_scope_and_keeps_the_others(world, web):
    node, client = signed_in(world, web)
    log_in(node, "--scope", "extra")
    assert f"with more scopes; run {command(node)}" in denied(client.call("web__write"))
    assert said(client.call("web__scopes")) == "extra read"
    assert "with the scopes extra read write" in log_in(node)
    assert said(client.call("web__write")) == "written"

    set_oauth(node, 'scopes = ["read"]')
    log_in(node)
    eventually(lambda: "`oauth.scopes`" in said(client.call("web__write")))
    assert "with the scopes read," in log_in(node)


def test_a_machine_with_no_browser_takes_the_pasted_address(world, web):
    node = world.node(web.entry)
    login = Login(node)
    back = login.agree()
    forged = back.replace("state=", "state=x")
    assert fetch(forged).status == 400
    status, words = login.end(f"nonsense\n{forged}\n\n {back}\r\n")
    assert status == 0 and words.count("That is not the address") == 2, words
    assert node.status()["web"]["down"] is None


def test_the_browser_is_opened(world, web):
    node = world.node(web.entry)
    browser = world.folder / "browser.py"
    browser.write_text("import sys, urllib.request\nurllib.request.urlopen(sys.argv[1])\n")
    environment = os.environ | {"BROWSER": f"{sys.executable} {browser}", "no_proxy": "*"}
    login = [*node.command, "mcp", "login", "web"]
    subprocess.run(login, input=b"", env=environment, check=True, timeout=PATIENCE)


def test_a_user_who_declines_stays_signed_in_as_before(world, web):
    node, client = signed_in(world, web)
    login = Login(node)
    fetch(login.agree().replace("code=", "error=access_denied&error_description=%1B[2J&x="))
    status, words = login.end()
    assert status == 1 and "access_denied" in words and "\x1b" not in words
    assert said(client.call("web__scopes")) == "read"


def test_tokens_are_in_one_private_file_and_nowhere_else(world, web):
    (world.folder / "gateway").mkdir()
    subprocess.run(["git", "init", "--quiet", world.folder], check=True)
    node, client = signed_in(world, web)
    web.state(access={})
    assert said(client.call("web__scopes")) == "read"
    shown = node.run("mcp", "status", "--json") + node.run("log", "query", "--json")

    tokens = [*web.state()["access"], *web.state()["refresh"]]
    file = node.path / "mcp/oauth/web.json"
    for token in tokens:
        assert token not in shown
        assert files_with(token, node.path) == [file]
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    untracked = subprocess.check_output(["git", "status", "--short", "-uall"], cwd=world.folder)
    assert b"oauth" not in untracked

    file.write_text(file.read_text()[:-9])
    assert f"cannot be read; run {command(node)}" in denied(client.call("web__scopes"))
    log_in(node)
    assert said(client.call("web__scopes")) == "read"


def test_a_token_does_not_follow_a_name_to_another_url(world, web):
    node = world.node(web.entry)
    log_in(node)
    node.edit(web.url, f"{web.url}?tenant=other")
    assert command(node) in node.status()["web"]["down"]
    node.edit(f"{web.url}?tenant=other", web.url)
    assert node.status()["web"]["down"] is None


def test_logging_out_says_what_was_not_revoked(world, web):
    node = world.node(web.entry)
    assert node.run("mcp", "logout", "web") == "not signed in to web"
    assert "no such server" in node.run("mcp", "logout", "../web", status=1)
    log_in(node)
    web.state(answers={"/revoke": [500, {}, {}]})
    ran = subprocess.run([*node.command, "mcp", "logout", "web"], capture_output=True, text=True)
    assert ran.returncode == 0 and "has not revoked them" in ran.stderr
    assert not (node.path / "mcp/oauth/web.json").exists()


def test_a_registered_client_stays_with_its_issuer(world, web, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        back = f"http://localhost:{free.getsockname()[1]}/back"
    client = {"client_id": "ours", "client_secret": "s3 cret", "redirect_uris": [back]}
    client |= {"scope": "read", "token_endpoint_auth_method": "client_secret_post"}
    web.state(clients={"ours": client})
    methods = {"token_endpoint_auth_methods_supported": ["client_secret_post"]}
    web.publish(PROVIDER, registration_endpoint=None, **methods)
    node = world.node(web.entry)
    assert "`oauth.client_id`" in refusal(node)
    monkeypatch.setenv("SECRET", "s3 cret")
    set_oauth(node, f'client_id = "ours"\nclient_secret = "${{SECRET}}"\nredirect_uri = "{back}"')
    log_in(node)
    node.run("mcp", "logout", "web")
    assert web.state()["refresh"] == {}
    assert "s3 cret" not in (node.path / "mcp/oauth/web.json").read_text()

    issuer = f"{web.origin}/other"
    moved = web.documents[PROVIDER] | {"issuer": issuer}
    web.publish(RESOURCE, authorization_servers=[issuer])
    web.state(answers=web.state()["answers"] | {f"{PROVIDER}/other": [200, {}, moved]})
    assert "the server now names" in refusal(node)
    set_oauth(node, f'client_id = "ours"\nissuer = "{web.origin}"')
    assert "which is not `oauth.issuer`" in refusal(node)


def test_unfit_metadata_is_refused(world, web):
    node = world.node(web.entry)
    for path, fields, words in [
        (PROVIDER, {"code_challenge_methods_supported": None}, "PKCE"),
        (PROVIDER, {"code_challenge_methods_supported": ["plain"]}, "PKCE"),
        (PROVIDER, {"authorization_endpoint": "file:///x"}, "`file:` URL is refused"),
        (PROVIDER, {"padding": "x" * (2 << 20)}, "cannot be read"),
        (RESOURCE, {"resource": f"{web.origin}/mc"}, "which is not its `url`"),
        (RESOURCE, {"authorization_servers": []}, "names no authorization server"),
    ]:
        web.publish(path, **fields)
        assert words in refusal(node)


@pytest.mark.parametrize(
    "place, words",
    [
        ("http://127.0.0.1", "plain HTTP"),
        ("https://127.0.0.1", "private address"),
        ("https://localhost", "private address"),
    ],
)
def test_discovery_reaches_no_place_that_the_user_did_not_name(world, elsewhere, place, words):
    node = world.node(elsewhere.entry)
    with socket.create_server(("127.0.0.1", 0)) as bystander:
        url = f"{place}:{bystander.getsockname()[1]}/x"
        challenge = {"WWW-Authenticate": f'Basic realm="a,b", Bearer resource_metadata="{url}"'}
        for answers in {"/mcp": [401, challenge, {}]}, {RESOURCE: [302, {"Location": url}, {}]}:
            elsewhere.answer(answers)
            assert words in refusal(node)
        elsewhere.publish(RESOURCE, authorization_servers=[url])
        assert words in refusal(node)
        for endpoint in "authorization_endpoint", "token_endpoint", "registration_endpoint":
            elsewhere.publish(PROVIDER, **{endpoint: url})
            assert words in refusal(node)

        elsewhere.publish(PROVIDER, revocation_endpoint=url)
        log_in(node)
        node.run("mcp", "logout", "web")
        elsewhere.answer({"/token": [307, {"Location": url}, {}]})
        login = Login(node)
        assert login.end(login.agree() + "\n")[0] == 1
        assert select.select([bystander], [], [], 0)[0] == []


def test_an_origin_that_the_user_names_is_reached(world, web, elsewhere):
    document = {"resource": elsewhere.url, "authorization_servers": [elsewhere.origin]}
    web.state(answers={"/document": [200, {}, document]})
    elsewhere.answer({RESOURCE: [302, {"Location": f"{web.origin}/document"}, {}]})
    node = world.node(elsewhere.entry)
    assert "`oauth.origins`" in refusal(node)
    set_oauth(node, f'origins = ["{web.origin}"]')
    log_in(node)


def test_unfit_settings_are_named(world, web):
    node = world.node(web.entry)
    for table, words in [
        ('client_secret = "x"', "needs `oauth.client_id`"),
        ('client_metadata_url = "http://localhost/c.json"', "https URL with a path"),
        ('redirect_uri = "http://0.0.0.0:1/"', "must be on this machine"),
        ('scopes = ["a b"]', "not one scope"),
        ('origins = ["sso"]', "`oauth.origins` must be a URL"),
        ('clientid = "x"', "client_id"),
    ]:
        set_oauth(node, table)
        assert words in refusal(node)
