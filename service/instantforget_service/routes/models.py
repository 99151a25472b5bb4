from fastapi import APIRouter, Request
from pydantic import BaseModel

from instantforget_service.errors import Unavailable
from instantforget_service.routes.context import BEARER, Admin, caller_of, service_of
from instantforget_service.serving.model import ServedModel
from instantforget_service.state.changes import Change
from instantforget_service.state.store import StoreDown

router = APIRouter()


class ModelFacts(BaseModel):
    name: str
    digest: str | None
    method: str
    engine: str
    ready: bool
    class_names: list[str]
    fpr: float
    """That of a stream which sets none."""


def _facts(model: ServedModel) -> ModelFacts:
    manifest = model.bundle.manifest
    return ModelFacts(
        name=model.name,
        digest=model.bundle.digest,
        method=manifest.method.name,
        engine=model.predictor.engine.description,
        ready=model.ready,
        fpr=manifest.fpr,
        class_names=[model.bundle.class_name(label) for label in range(manifest.num_classes)],
    )


@router.get("/v1/models", tags=["predict"], dependencies=[BEARER])
async def list_models(request: Request) -> dict[str, list[ModelFacts]]:
    caller_of(request)
    return {"models": [_facts(model) for model in service_of(request).models]}


@router.post("/v1/models/{name}/reload", tags=["admin"])
async def reload_model(request: Request, name: str, by: Admin) -> ModelFacts:
    """Read the bundle's folder again. Other workers and replicas follow. A bad bundle changes nothing."""
    service = service_of(request)
    model = await service.models.reload(name)
    try:
        await service.record(
            Change(by=by, action="reload model", name=name, values={"digest": model.bundle.digest})
        )
    except StoreDown:
        raise Unavailable("this process reloaded, but the shared state is down and no other knows") from None
    return _facts(model)
