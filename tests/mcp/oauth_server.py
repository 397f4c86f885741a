"""A server that wants OAuth, and its authorization server, both from the official Python SDK.

Its user agrees to everything. Refresh tokens rotate, and one that is used twice ends every sign-in.
A test reads and changes its `state` at /control.
"""

import asyncio
import secrets
import socket
import sys
import time
from typing import Any

import uvicorn
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    AuthorizationParams,
    OAuthAuthorizationServerProvider,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthClientInformationFull as Client
from mcp.shared.auth import OAuthToken
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

listener = socket.create_server((sys.argv[1], 0))
origin = f"http://{sys.argv[1]}:{listener.getsockname()[1]}"
state: dict[str, Any] = {
    "life": 3600,
    # How long the answer to a refresh takes, after the old token is spent.
    "delay": 0,
    # By path, a status, headers and a body in place of the SDK's.
    "answers": {},
    "access": {},
    "refresh": {},
    "spent": [],
    "clients": {},
    "paths": [],
    "calls": 0,
}
codes: dict[str, AuthorizationCode] = {}


def issue(client: Client, scopes: list[str], resource: str | None) -> OAuthToken:
    access, refresh = secrets.token_urlsafe(), secrets.token_urlsafe()
    terms = {"client_id": client.client_id, "scopes": scopes, "resource": resource}
    state["access"][access] = state["refresh"][refresh] = terms
    return OAuthToken(access_token=access, refresh_token=refresh, expires_in=state["life"])


class Provider(OAuthAuthorizationServerProvider[AuthorizationCode, RefreshToken, AccessToken]):
    async def get_client(self, client_id: str) -> Client | None:
        client = state["clients"].get(client_id)
        return Client.model_validate(client) if client else None

    async def register_client(self, client_info: Client) -> None:
        state["clients"][client_info.client_id] = client_info.model_dump(mode="json")

    async def authorize(self, client: Client, params: AuthorizationParams) -> str:
        code = secrets.token_urlsafe()
        terms = {"code": code, "client_id": client.client_id, "expires_at": time.time() + 600}
        terms["scopes"] = params.scopes or ["read"]
        codes[code] = AuthorizationCode.model_validate(params.model_dump() | terms)
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(
        self, client: Client, authorization_code: str
    ) -> AuthorizationCode | None:
        return codes.pop(authorization_code, None)

    async def exchange_authorization_code(
        self, client: Client, authorization_code: AuthorizationCode
    ) -> OAuthToken:
        return issue(client, authorization_code.scopes, authorization_code.resource)

    async def load_refresh_token(self, client: Client, refresh_token: str) -> RefreshToken | None:
        if refresh_token in state["spent"]:
            state.update(access={}, refresh={})
        terms = state["refresh"].get(refresh_token)
        return RefreshToken(token=refresh_token, **terms) if terms else None

    async def exchange_refresh_token(
        self, client: Client, refresh_token: RefreshToken, scopes: list[str]
    ) -> OAuthToken:
        del state["refresh"][refresh_token.token]
        state["spent"].append(refresh_token.token)
        await asyncio.sleep(state["delay"])
        return issue(client, scopes, refresh_token.resource)

    async def load_access_token(self, token: str) -> AccessToken | None:
        terms = state["access"].get(token)
        return AccessToken(token=token, **terms) if terms else None

    async def revoke_token(self, token: AccessToken | RefreshToken) -> None:
        state["refresh" if isinstance(token, RefreshToken) else "access"].pop(token.token)


settings = {
    # The SDK takes plain HTTP only at this address.
    "issuer_url": origin.replace(sys.argv[1], "127.0.0.1"),
    "resource_server_url": f"{origin}/mcp",
    "validate_token_resource": True,
    "required_scopes": ["read"],
    "client_registration_options": {"enabled": True},
    "revocation_options": {"enabled": True},
}
auth = AuthSettings.model_validate(settings)
server = MCPServer("oauth", log_level="WARNING", auth=auth, auth_server_provider=Provider())


@server.tool()
def scopes() -> str:
    """Says which scopes the caller has."""
    state["calls"] += 1
    token = get_access_token()
    return " ".join(sorted(token.scopes if token else []))


@server.tool()
def write() -> str:
    """Needs the scope `write`."""
    return "written"


@server.tool()
def debug() -> str:
    """Shows the request."""
    token = get_access_token()
    return f"you sent {token and token.token}"


sdk = server.streamable_http_app(host=sys.argv[1])


def intercept(request: Request) -> tuple[int, dict[str, str], Any] | None:
    token = request.headers.get("authorization", "").removeprefix("Bearer ")
    terms = state["access"].get(token)
    if request.headers.get("mcp-name") == "write" and terms and "write" not in terms["scopes"]:
        return 403, {"WWW-Authenticate": 'Bearer error="insufficient_scope", scope="write"'}, {}
    answer: tuple[int, dict[str, str], Any] | None = state["answers"].get(request.url.path)
    return answer


async def app(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] != "http":
        return await sdk(scope, receive, send)
    request = Request(scope, receive)
    if request.url.path == "/control":
        state.update(await request.json())
        return await JSONResponse(state)(scope, receive, send)
    state["paths"].append(request.url.path)
    if answer := intercept(request):
        status, headers, body = answer
        return await JSONResponse(body, status, headers)(scope, receive, send)
    await sdk(scope, receive, send)


print(f"listening on {origin}/mcp", flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1)).run(
    [listener]
)
