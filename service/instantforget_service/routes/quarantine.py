from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response

from instantforget_service.errors import NotFound
from instantforget_service.quarantine import Quarantine, Quarantined
from instantforget_service.routes.context import ADMIN_ONLY, service_of

router = APIRouter(tags=["admin"], dependencies=[ADMIN_ONLY])


BYTES = "application/octet-stream"


def _quarantine(request: Request) -> Quarantine:
    if quarantine := service_of(request).quarantine:
        return quarantine
    raise NotFound("this server keeps no flagged inputs; start it with --quarantine FOLDER")


@router.get("/v1/quarantine")
def list_quarantine(
    request: Request,
    after: Annotated[int, Query(ge=0, lt=2**62)] = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 1000,
    stream: str | None = None,
) -> dict[str, list[Quarantined]]:
    """Flagged inputs, oldest first. For the next page, pass the last `number` as `after`."""
    return {"inputs": _quarantine(request).entries(after=after, limit=limit, stream=stream)}


@router.get("/v1/quarantine/{number}", response_class=Response, responses={200: {"content": {BYTES: {}}}})
def get_quarantined_file(request: Request, number: Annotated[int, Path(ge=0, lt=2**62)]) -> Response:
    """The input as it was sent."""
    return Response(
        _quarantine(request).file(number), media_type=BYTES, headers={"X-Content-Type-Options": "nosniff"}
    )
