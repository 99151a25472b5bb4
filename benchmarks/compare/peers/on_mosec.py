"""mosec, in one stage or, as in its PyTorch example, with preprocessing in a stage of its own."""

import os

import mosec

from benchmarks.compare.launch import HOST, TIMEOUT_SECONDS, Launch
from benchmarks.compare.peers.model import Model, decoder


class Preprocess(mosec.Worker):
    def __init__(self):
        super().__init__()
        self.decode = decoder(Launch.given())

    def deserialize(self, data):
        return data

    def forward(self, data):
        return self.decode(data)


class Inference(mosec.Worker):
    def __init__(self):
        super().__init__()
        self.model = Model(Launch.given())

    def deserialize(self, data):
        """Called only when this is the first stage."""
        return self.model.decode(data)

    def forward(self, data):
        return self.model.classify(data) if self.max_batch_size > 1 else self.model.classify([data])[0]


if __name__ == "__main__":
    launch = Launch.given()
    setup = launch.setup
    os.environ |= {
        "MOSEC_ADDRESS": HOST,
        "MOSEC_PORT": str(launch.port),
        "MOSEC_TIMEOUT": str(1000 * TIMEOUT_SECONDS),
        "MOSEC_LOG_LEVEL": "warning",
    }
    server = mosec.Server()
    if setup.decoders:
        server.append_worker(Preprocess, num=setup.decoders, route="/predict")
    server.append_worker(
        Inference,
        num=setup.workers,
        max_batch_size=setup.batch,
        max_wait_time=setup.wait_ms,
        route="/predict",
    )
    server.run()
