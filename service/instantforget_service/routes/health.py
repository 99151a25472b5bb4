from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from instantforget_service.errors import Unavailable
from instantforget_service.metrics.scrape import scrape
from instantforget_service.routes.context import requiring, service_of

router = APIRouter(tags=["operate"])


@router.get("/healthz")
@router.get("/v2/health/live")
async def live(request: Request) -> dict[str, bool]:
    if not service_of(request).models.is_live:
        raise Unavailable("an engine cannot be rebuilt, so this process must be restarted")
    return {"live": True}


@router.get("/readyz")
@router.get("/v2/health/ready")
async def ready(request: Request) -> dict[str, bool]:
    """The port opens only after warm-up, so this says no only while an engine is being rebuilt."""
    if not service_of(request).models.is_ready:
        raise Unavailable("an engine is restarting")
    return {"ready": True}


@router.get(
    "/metrics",
    response_class=Response,
    responses={200: {"content": {"text/plain": {}}}},
    dependencies=[requiring("metrics")],
)
def metrics(request: Request) -> Response:
    """Where there are keys this needs one, since counters would show a caller their own flags."""
    return Response(scrape(service_of(request)), media_type=CONTENT_TYPE_PLAIN_0_0_4)
