"""Plain FastAPI: a request at a time in each worker, with no batching."""

import uvicorn
from fastapi import FastAPI, Request

from benchmarks.compare.launch import HOST, TIMEOUT_SECONDS, Launch
from benchmarks.compare.peers.model import Model


def create_app() -> FastAPI:
    model, app = Model(Launch.given()), FastAPI()

    # On the event loop, which is quicker than FastAPI's pool of 40 threads sharing the cores.
    @app.post("/predict")
    async def predict(request: Request) -> dict[str, object]:
        return model.classify([model.decode(await request.body())])[0]

    return app


if __name__ == "__main__":
    launch = Launch.given()
    uvicorn.run(
        f"{__spec__.name}:create_app",
        factory=True,
        host=HOST,
        port=launch.port,
        workers=launch.setup.workers,
        log_level="warning",
        timeout_worker_healthcheck=10 * TIMEOUT_SECONDS,
    )
