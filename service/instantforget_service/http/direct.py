"""Calls the routes that take images straight away. FastAPI's layers would cost more than a small model."""

from collections.abc import Sequence

from starlette.requests import Request
from starlette.routing import Match, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from instantforget_service.http.envelope import ANSWERED_ERRORS, answer_error


class DirectRoutes:
    """Each route's endpoint takes the request and its path's parameters, and returns a `Response`."""

    def __init__(self, app: ASGIApp, routes: Sequence[Route]) -> None:
        self._app = app
        self._routes = routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        for route in self._routes:
            match, found = route.matches(scope)
            if match is Match.FULL:
                break
        else:
            await self._app(scope, receive, send)
            return
        scope.update(found, route=route)
        request = Request(scope, receive)
        try:
            response = await route.endpoint(request, **found["path_params"])
        except ANSWERED_ERRORS as error:
            response = await answer_error(request, error)
        await response(scope, receive, send)
