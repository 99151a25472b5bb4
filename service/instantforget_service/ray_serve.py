"""The same app as a Ray Serve deployment. service/deploy/ray/serve.yaml names `application`."""

import asyncio
from collections.abc import Mapping
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from ray import serve
from ray.serve._private import replica as ray_replica
from ray.util import get_node_ip_address

from instantforget_service.app import create_app
from instantforget_service.errors import BadRequest, ConfigurationError, Unavailable
from instantforget_service.logs import configure_logs
from instantforget_service.metrics.scrape import scrape
from instantforget_service.routes.context import caller_of
from instantforget_service.server import check_exposure
from instantforget_service.settings import Settings

BROADCAST_SECONDS = 5

router = APIRouter()


def application(arguments: Mapping[str, Any]) -> serve.Application:
    """`arguments` are settings, such as `bundles`. The rest come from each node's environment."""
    # Ray's default of 5 requests a replica would leave nothing to batch, and no queue to answer 429 from.
    deployment = serve.deployment(name="InstantForget", max_ongoing_requests=1024)
    return deployment(serve.ingress()(Replica)).bind(arguments)


def replica_settings(arguments: Mapping[str, Any]) -> Settings:
    # Ray's proxy owns the port and by default listens everywhere, whatever `host` says.
    settings = Settings(**{**arguments, "host": "0.0.0.0", "workers": 1})
    check_exposure(settings)
    if settings.grpc_port:
        raise ConfigurationError(
            "Ray's proxy owns the ports, so there is no gRPC: unset INSTANTFORGET_GRPC_PORT"
        )
    if not settings.uses_redis:
        raise ConfigurationError("Ray's replicas must share their state: set INSTANTFORGET_STATE=redis://...")
    return settings


def _confine_internal_port() -> None:
    """Ray is about to open a port that takes pickled calls with no key, on every address, and has no setting
    for it. This keeps it to the node's address like Ray's other ports: loopback, if Ray is on loopback."""
    node = get_node_ip_address()  # type: ignore[no-untyped-call]
    host = f"[{node}]" if ":" in node else node
    names = vars(ray_replica)
    listen = names["add_port_to_grpc_server"]
    names["add_port_to_grpc_server"] = lambda server, address: listen(server, address.replace("[::]", host))


class Replica:
    def __init__(self, arguments: Mapping[str, Any]) -> None:
        settings = replica_settings(arguments)
        configure_logs(settings.log_level)
        _confine_internal_port()
        self._app = create_app(settings)
        self._app.router.routes[:0] = router.routes  # ahead of the app's own /metrics

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self._app

    async def check_health(self) -> None:
        """Ray replaces a replica that fails this three times running."""
        if not self._app.state.service.models.is_ready:
            raise Unavailable("an engine is restarting")

    async def name(self) -> str:
        return str(serve.get_replica_context().replica_id.unique_id)

    async def metrics_if_named(self, name: str) -> bytes | None:
        return await asyncio.to_thread(scrape, self._app.state.service) if name == await self.name() else None


@router.get("/replicas")
async def replicas(request: Request) -> list[dict[str, object]]:
    """Prometheus's HTTP service discovery: one target for each live replica."""
    caller_of(request).require("metrics")
    return [
        {"targets": [request.url.netloc], "labels": {"instance": name, "__param_replica": name}}
        for name in await _ask_all("name")
    ]


@router.get("/metrics")
async def metrics(request: Request, replica: str | None = None) -> Response:
    """The proxy picks a replica at random, and counters from one and then another would mean nothing."""
    caller_of(request).require("metrics")
    if replica is None:
        raise BadRequest("each replica has its own counters: ask for ?replica=NAME, as /replicas lists them")
    if not (pages := await _ask_all("metrics_if_named", replica)):
        raise Unavailable("no live replica has that name")
    return Response(pages[0], media_type=CONTENT_TYPE_PLAIN_0_0_4)


async def _ask_all(method: str, *arguments: str) -> list[Any]:
    """The answers of the replicas that are alive and have one."""
    context = serve.get_replica_context()
    handle = serve.get_deployment_handle(context.deployment, context.app_name)
    asked = handle.broadcast(method, *arguments)
    try:
        answers = await asked.results_async(timeout_s=BROADCAST_SECONDS, return_exceptions=True)
    except TimeoutError:
        raise Unavailable("a replica does not answer, and Ray has not yet replaced it") from None
    return [answer for answer in answers if answer and not isinstance(answer, BaseException)]
