"""BentoML, with its adaptive batching, which chooses its own wait. Images come as multipart files."""

import os
import sys

from benchmarks.compare.launch import HOST, TIMEOUT_SECONDS, Launch
from benchmarks.compare.peers.model import Model

os.environ["BENTOML_DO_NOT_TRACK"] = "True"
launch = Launch.given()

if __name__ == "__main__":
    serve = ["serve", f"{__spec__.name}:Classifier", "--host", HOST, "--port", str(launch.port)]
    os.execv(sys.executable, [sys.executable, "-m", "bentoml", *serve, "--do-not-track"])

import bentoml  # noqa: E402
from PIL.Image import Image  # noqa: E402


@bentoml.service(
    workers=launch.setup.workers,
    traffic={"timeout": TIMEOUT_SECONDS},
    metrics={"enabled": False},
    logging={"access": {"enabled": False}},
)
class Classifier:
    def __init__(self) -> None:
        self.model = Model(launch)

    @bentoml.api(
        batchable=launch.setup.batch > 1,
        max_batch_size=max(2, launch.setup.batch),
        max_latency_ms=1000 * TIMEOUT_SECONDS,
    )
    def predict(self, images: list[Image]) -> list[dict]:
        return self.model.classify([self.model.decode(image) for image in images])
