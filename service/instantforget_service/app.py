"""The FastAPI application: a table of routes around one `Service`."""

from importlib.metadata import version

from fastapi import FastAPI
from starlette.routing import Route

from instantforget_service.http.envelope import ANSWERED_ERRORS, PREDICT, Envelope, Error, answer_error
from instantforget_service.http.shortcut import Shortcut
from instantforget_service.routes import (
    audits,
    health,
    inference_protocol,
    models,
    predict,
    quarantine,
    streams,
)
from instantforget_service.service import Service
from instantforget_service.settings import Settings


def create_app(settings: Settings) -> FastAPI:
    """Loads, compiles and warms up every bundle. The app's lifespan must run while it serves."""
    service = Service(settings)
    app = FastAPI(
        title="InstantForget",
        version=version("instantforget"),
        lifespan=lambda _: service.running(),
        redirect_slashes=False,
        responses={"4XX": {"model": Error}, "5XX": {"model": Error}},
        # Those pages load their scripts from another host, into a page where tokens are typed.
        docs_url=None,
        redoc_url=None,
    )
    app.state.service = service
    for routes in predict, health, inference_protocol, streams, models, quarantine, audits:
        app.include_router(routes.router)
    for kind in ANSWERED_ERRORS:
        app.add_exception_handler(kind, answer_error)
    hot = [
        Route(PREDICT, predict.predict, methods=["POST"]),
        Route(inference_protocol.INFER, inference_protocol.infer, methods=["POST"]),
    ]
    app.add_middleware(Shortcut, routes=hot)
    app.add_middleware(Envelope, service=service)
    app.openapi()["components"]["schemas"] |= inference_protocol.SCHEMAS
    return app
