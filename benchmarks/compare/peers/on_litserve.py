"""LitServe, with its batched loop and its ZeroMQ queue. It takes JSON, so images come in base64."""

import base64

import litserve

from benchmarks.compare.launch import HOST, TIMEOUT_SECONDS, Launch
from benchmarks.compare.peers.model import Model


class Classifier(litserve.LitAPI):
    def setup(self, device):
        self.model = Model(Launch.given())

    def decode_request(self, request):
        return self.model.decode(base64.b64decode(request["images"][0]))

    def batch(self, inputs):
        return inputs

    def predict(self, x):
        return self.model.classify(x) if self.max_batch_size > 1 else self.model.classify([x])[0]


if __name__ == "__main__":
    launch = Launch.given()
    api = Classifier(max_batch_size=launch.setup.batch, batch_timeout=launch.setup.wait_ms / 1000)
    litserve.LitServer(
        api,
        accelerator=launch.device,
        devices=1,
        workers_per_device=launch.setup.workers,
        timeout=TIMEOUT_SECONDS,
        fast_queue=True,
    ).run(host=HOST, port=launch.port, log_level="warning", generate_client_file=False)
