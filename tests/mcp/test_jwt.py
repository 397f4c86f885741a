"""JWTs from an identity provider name the principals of HTTP callers."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from oauth_support import fetch, files_with
from support import Node, events, said, tool

RESOURCE = "https://gateway.example/mcp"
METADATA = "/.well-known/oauth-protected-resource/mcp"
KEYS = {
    "RS256": rsa.generate_private_key(65537, 2048),
    "ES256": ec.generate_private_key(ec.SECP256R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate(),
}


def jwk(algorithm, key, kid):
    public = jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True)
    return public | {"kid": kid, "alg": algorithm}


class Provider(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.issuer, self.loads, self.is_up = f"http://127.0.0.1:{self.server_port}/realm", 0, True
        self.keys = [{"kty": "future"}, *(jwk(name, key, name) for name, key in KEYS.items())]

    def token(self, algorithm="RS256", key=None, kid=None, **claims):
        """A claim that is `None` is left out."""
        usual = {"iss": self.issuer, "aud": RESOURCE, "sub": "alice", "exp": time.time() + 600}
        claims = {name: value for name, value in (usual | claims).items() if value is not None}
        return jwt.encode(claims, key or KEYS.get(algorithm), algorithm, {"kid": kid or algorithm})


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        issuer = self.server.issuer
        self.server.loads += self.path == "/realm/keys"
        document = {
            "/realm/.well-known/openid-configuration": {
                "issuer": issuer,
                "jwks_uri": f"{issuer}/keys",
            },
            "/realm/keys": {"keys": self.server.keys},
        }.get(self.path)
        self.send_response((200 if document else 404) if self.server.is_up else 503)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())


@pytest.fixture
def provider():
    with Provider() as provider:
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        yield provider
        provider.shutdown()


def settings(provider, more=""):
    return f"""
[jwt]
issuer = "{provider.issuer}"
resource = "{RESOURCE}"
{more}
[principals.alice]
allow = ["notes.*"]
[principals."bob@example.org"]
allow = ["notes.search"]
[principals.local]
allow = ["notes.*"]
"""


def serve(world, provider, more=""):
    notes = world.server("notes", tool("search"), tool("export"), over="http")
    node = world.node(notes, settings=settings(provider, more))
    client = node.serve_http()
    node.approve_all()
    return node, client


def status(client, token):
    return client.of(token).request("tools/list")["status"]


def test_a_jwt_names_the_principal_whose_grant_applies(world, provider):
    node, client = serve(world, provider)
    for algorithm in KEYS:
        assert len(client.of(provider.token(algorithm)).tools()) == 2
    token = provider.token(sub="bob@example.org", aud=["other", RESOURCE])
    assert list(client.of(token).tools()) == ["notes__search"]
    assert said(client.of(token).call("notes__search"))
    assert [row["principal"] for row in node.requests("notes.search")] == ["bob@example.org"]
    assert provider.loads == 1
    assert files_with(token, world.folder) == []


def test_only_a_valid_jwt_for_this_gateway_gets_in(world, provider):
    provider.keys.append({"kty": "oct", "kid": "HS256", "k": "a2tr" * 11})
    provider.keys.append(jwk("RS256", KEYS["RS256"], "enc") | {"use": "enc"})
    node, client = serve(world, provider)
    now, stranger = time.time(), ec.generate_private_key(ec.SECP256R1())
    for token, words in [
        (provider.token(exp=now - 5), "expired"),
        (provider.token(nbf=now + 3600), "not valid yet"),
        (provider.token(iss=provider.issuer + "/"), "another issuer"),
        (provider.token(aud=RESOURCE + "2"), "another audience"),
        *((provider.token(**{claim: None}), "needs exp") for claim in ("exp", "iss", "aud")),
        (provider.token(sub=None), "names its principal"),
        (provider.token(cnf={"jkt": "x"}), "not a bearer token"),
        (provider.token("ES256", stranger), "not signed"),
        (provider.token("PS256", KEYS["RS256"], "RS256"), "not signed"),
        (provider.token(kid="enc"), "not signed"),
        (provider.token("HS256", b"k" * 33), "algorithm"),
        (provider.token("none"), "unknown"),
        ("a.b.c", "unknown"),
    ]:
        answer = client.of(token).request("tools/list")
        assert answer["status"] == 401 and words in answer["error"]["message"], words
        assert 'error="invalid_token"' in answer["headers"]["WWW-Authenticate"]

    own = node.run("mcp", "token", "ci", "--allow", "notes.*")
    assert status(client, own) == 200
    for name in "mallory", "Alice", "local", "ci":
        assert status(client, provider.token(sub=name)) == 403


def test_clients_are_told_where_to_sign_in_and_for_what(world, provider):
    more = 'scopes = ["mcp"]\nclaim = "email"\naudience = "api://x"\nalgorithms = ["RS256"]'
    _, client = serve(world, provider, more)
    challenge = f'Bearer resource_metadata="https://gateway.example{METADATA}", scope="mcp"'
    answer = client.request("tools/list")
    assert (answer["status"], answer["headers"]["WWW-Authenticate"]) == (401, challenge)
    for path in METADATA, METADATA.removesuffix("/mcp"):
        assert json.load(fetch(client.url.removesuffix("/mcp") + path)) == {
            "resource": RESOURCE,
            "authorization_servers": [provider.issuer],
            "bearer_methods_supported": ["header"],
            "scopes_supported": ["mcp"],
        }

    bob = {"aud": "api://x", "email": "bob@example.org"}
    answer = client.of(provider.token(scope="mcp2", **bob)).request("tools/list")
    assert answer["status"] == 403
    assert f'{challenge}, error="insufficient_scope"' in answer["headers"]["WWW-Authenticate"]
    assert list(client.of(provider.token(scope="a mcp", **bob)).tools()) == ["notes__search"]
    assert status(client, provider.token(scp=["mcp"], **bob)) == 200
    assert status(client, provider.token(scope="mcp", email_verified=False, **bob)) == 401
    assert status(client, provider.token("ES256", scope="mcp", **bob)) == 401


def test_keys_rotate_and_an_outage_lets_nobody_new_in(world, provider):
    provider.is_up = False
    _, client = serve(world, provider)
    assert status(client, provider.token()) == 503
    provider.is_up = True
    assert status(client, provider.token()) == 200

    key = ed25519.Ed25519PrivateKey.generate()
    new = provider.token("EdDSA", key, "new")
    provider.is_up, provider.keys = False, [jwk("EdDSA", key, "new")]
    assert (status(client, new), status(client, provider.token())) == (503, 200)
    provider.is_up = True
    assert (status(client, new), status(client, provider.token())) == (200, 401)


def test_keys_come_from_a_file(world, provider):
    node, client = serve(world, provider, 'keys = "keys.json"')
    assert status(client, provider.token()) == 503
    text = json.dumps({"keys": provider.keys}, indent=1)
    node.write("keys.json", "\ufeff" + text.replace("\n", "\r\n"))
    assert status(client, provider.token()) == 200
    copy = Node(world, "copy")
    node.run("log", "backup", copy.path, "--with-key")
    assert status(copy.serve_http(), provider.token()) == 200
    node.write("keys.json", '{"keys": []}')
    assert (status(client, provider.token()), provider.loads) == (401, 0)


def test_a_subscription_ends_with_its_jwt_or_its_principal(world, provider):
    node, client = serve(world, provider)
    listen = client.message("subscriptions/listen", notifications={"toolsListChanged": True})
    lasting = client.of(provider.token()).open(listen).getresponse()
    brief = client.of(provider.token(exp=time.time() + 5)).open(listen).getresponse()
    assert (lasting.status, brief.status) == (200, 200)
    assert list(events(brief))
    node.edit("principals.alice", "principals.carol")
    assert list(events(lasting))


def test_unsafe_jwt_settings_are_refused(world, provider):
    node = world.node(world.server("notes"))
    for more, words in [
        ('algorithms = ["HS256"]', "public keys"),
        ('keys = "http://127.0.0.2:1/keys"', "must be https"),
        ('audience = ""', "cannot be empty"),
    ]:
        node.write("mcp.toml", settings(provider, more))
        assert words in node.run("mcp", "status", status=1)
