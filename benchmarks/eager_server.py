"""The server to beat: FastAPI around eager float32 torch, with dynamic batching and no defence.

python -m benchmarks.eager_server BUNDLE PORT
"""

import sys

import numpy as np
import torch
import uvicorn
from fastapi import FastAPI, Request

from instantforget import Bundle
from instantforget_service.serving.batcher import Batcher


def main(bundle: str, port: str) -> None:
    classifier = Bundle.load(bundle).classifier
    model = torch.nn.Sequential(classifier.preprocessing.normalizer(), classifier.module)

    @torch.inference_mode()
    def classify(rows: list[np.ndarray]) -> list[int]:
        return model(torch.from_numpy(np.stack(rows))).argmax(1).tolist()

    batcher = Batcher(classify, max_batch=32, lanes=1)
    app = FastAPI()

    @app.post("/v1/predict")
    async def predict(request: Request) -> dict[str, int]:
        (label,) = await batcher.submit([classifier.preprocessing.prepare(await request.body())])
        return {"label": label}

    uvicorn.run(app, host="127.0.0.1", port=int(port), log_level="warning")


if __name__ == "__main__":
    main(*sys.argv[1:])
