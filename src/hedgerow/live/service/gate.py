"""What a request must pass before the service sees it: who sent it, and how large it is."""

from __future__ import annotations

import base64
import contextlib
import functools
import hmac
import ipaddress
import re
from urllib.parse import quote

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

BODY = "hedgerow.body"
"""The key under which the scope holds the whole body, once it has passed."""
_PUBLIC = ("/", "/health", "/docs", "/openapi.json")
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^:]+))(?::\d+)?")


@functools.lru_cache(maxsize=16)
def is_loopback(host: str) -> bool:
    """Whether a host is this machine by its very spelling. Any other name could be pointed anywhere."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _offered_token(scope: Scope, headers: dict[bytes, bytes]) -> bytes:
    """A browser gives the token as a password. It then sends that unasked, so a password allows only reading."""
    scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"basic" and scope["method"] == "GET":
        with contextlib.suppress(ValueError):
            return base64.b64decode(given).partition(b":")[2]
    return given.strip() if scheme.lower() == b"bearer" else b""


class Gate:
    """ASGI middleware."""

    def __init__(self, app: ASGIApp, token: str | None, most_bytes: int) -> None:
        self._app, self._token, self._most_bytes = app, token, most_bytes

    def _refusal(self, scope: Scope, headers: dict[bytes, bytes]) -> tuple[int, str] | None:
        public = scope["path"].removeprefix(scope.get("root_path", "")) in _PUBLIC
        if self._token is not None:
            if public or hmac.compare_digest(_offered_token(scope, headers), self._token.encode()):
                return None
            return 401, "the token is missing or wrong; send the header Authorization: Bearer TOKEN"
        host = headers.get(b"host", b"").lower()
        match = _HOST.fullmatch(host.decode("latin-1"))
        if not (match and is_loopback(match[1] or match[2])):
            return 403, "without a token, the Host header must be localhost or a loopback address"
        foreign = not public and headers.get(b"sec-fetch-site", b"none") not in (b"none", b"same-origin")
        if foreign or headers.get(b"origin", b"http://" + host).lower() != b"http://" + host:
            return 403, "without a token, requests from web pages of another Origin are refused"
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers, body = dict(scope["headers"]), bytearray()
        refusal, declared = self._refusal(scope, headers), headers.get(b"content-length", b"")
        size, more = float(declared) if declared.isdigit() else 0, refusal is None
        while more and size <= self._most_bytes:
            message = await receive()
            if message["type"] != "http.request":
                return None
            body += message.get("body", b"")
            size, more = len(body), message.get("more_body", False)
        if refusal is None and size > self._most_bytes:
            refusal = 413, f"the body is larger than the limit of {self._most_bytes:,} bytes"
        elif body and headers.get(b"content-type", b"").split(b";")[0].strip().lower() != b"application/json":
            refusal = 415, "the body must be JSON, with the header Content-Type: application/json"
        if refusal is not None:
            scheme = (
                'Basic realm="any name, and the token as password"' if scope["path"].endswith("/status") else "Bearer"
            )
            challenge = {"WWW-Authenticate": scheme} if refusal[0] == 401 else None
            return await JSONResponse({"detail": refusal[1]}, refusal[0], challenge)(scope, receive, send)
        unread: list[Message] = [{"type": "http.request", "body": bytes(body)}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        # Routes see the path still encoded, so that a name may hold a slash.
        path = scope["raw_path"].decode("latin-1") if scope.get("raw_path") else quote(scope["path"])
        inner = {**scope, "path": path, BODY: body}
        try:
            return await self._app(inner, replay, send)
        finally:
            scope["route"] = inner.get("route")  # for the metrics
