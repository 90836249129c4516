"""A direct way to the busiest routes. FastAPI's routing and injection cost more than a decision and its commit."""

from __future__ import annotations

import re
from collections.abc import Mapping

from fastapi.routing import APIRoute
from pydantic import BaseModel, ValidationError
from starlette.types import ASGIApp, Receive, Scope, Send

from hedgerow.live.service.answers import refusal
from hedgerow.live.service.gate import BODY

_PATH = re.compile(r"/learners/([^/]+)/(\w+)")


class Shortcut:
    """ASGI middleware behind the gate. It calls a route's own function, and leaves a faulty body to FastAPI.

    `routes` gives the route and its body's model for the last word of a path.
    """

    def __init__(self, app: ASGIApp, routes: Mapping[str, tuple[APIRoute, type[BaseModel]]]) -> None:
        self._app, self._routes = app, routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "").removeprefix(scope.get("root_path", ""))
        match = _PATH.fullmatch(path) if scope.get("method") == "POST" else None
        if match is None or match[2] not in self._routes:
            return await self._app(scope, receive, send)
        route, model = self._routes[match[2]]
        try:
            body = model.model_validate_json(scope[BODY] or b"{}")
        except ValidationError:
            return await self._app(scope, receive, send)
        scope["route"] = route
        try:
            answer = await route.endpoint(match[1], body)
        except ValueError as error:
            answer = refusal(error)
        await answer(scope, receive, send)
        return None
