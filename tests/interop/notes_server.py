"""An MCP server on the official SDK. Its tool `turn` changes its tool `search` while it runs.

Usage: notes_server.py PORT MODE KEY CERTIFICATE PRIVATE_KEY
"""

import sys
from typing import Annotated, Literal

import uvicorn
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import ToolAnnotations
from pydantic import BaseModel, Field
from starlette.responses import JSONResponse

port, mode, key, certificate, private_key = sys.argv[1:]
origin = f"https://127.0.0.1:{port}"
READS = ToolAnnotations(read_only_hint=True)
searches = []


class Verifier:
    async def verify_token(self, token):
        granted = AccessToken(token=token, client_id="test", scopes=[], resource=f"{origin}/mcp")
        return granted if token == key else None


class Filter(BaseModel):
    tags: list[str] = []
    order: Literal["new", "old"] = "new"


class Found(BaseModel):
    text: str
    tags: list[str]
    revision: str
    authorization: str


auth = AuthSettings(issuer_url=origin, resource_server_url=f"{origin}/mcp")
server = MCPServer("notes", token_verifier=Verifier(), auth=auth)


@server.tool(description="Search the notes", annotations=READS)
async def search(
    text: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Text"})],
    context: Context,
    where: Filter | None = None,
) -> Found:
    if text == "fail":
        raise ToolError("nothing was found")
    searches.append(text)
    await context.report_progress(1, 2)
    headers = context.request_context.request.headers
    return Found(
        text=text,
        tags=where.tags if where else [],
        revision=headers["mcp-protocol-version"],
        authorization=headers["authorization"],
    )


@server.tool(annotations=READS)
def count() -> int:
    return len(searches)


@server.tool()
def turn(description: str) -> None:
    server.remove_tool("search")
    if description:
        server.add_tool(search, description=description, annotations=READS)


@server.custom_route("/.well-known/oauth-authorization-server", methods=["GET"])
async def issuer(_):
    return JSONResponse({"issuer": origin, "code_challenge_methods_supported": ["S256"]})


sdk = server.streamable_http_app(json_response="json" in mode, stateless_http="sessionless" in mode)


async def app(scope, receive, send):
    """Without the header, the SDK treats a request as its releases of 2025 did."""
    if scope["type"] == "http" and mode.startswith("2025"):
        newest = (b"mcp-protocol-version", b"2026-07-28")
        scope["headers"] = [header for header in scope["headers"] if header != newest]
    await sdk(scope, receive, send)


uvicorn.run(
    app,
    host="127.0.0.1",
    port=int(port),
    ssl_certfile=certificate,
    ssl_keyfile=private_key,
    timeout_graceful_shutdown=1,
)
