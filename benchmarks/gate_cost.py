"""Times the default defence against the bare model on the same engine and one thread, turn and turn about.

INSTANTFORGET_TEST_DATA=DIR python -m benchmarks.gate_cost FOLDER [resnet18] [resnet50] [vit]

FOLDER keeps the bundles, and may be the one that benchmarks.compare uses.
"""

import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
from torch import Tensor, nn

from benchmarks.compare.workloads import bundle
from instantforget import Bundle
from instantforget.engines import Engine, probe_inputs
from instantforget.engines.openvino import Graph, OpenVinoEngine, convert, has_bfloat16, ov
from instantforget.models import logits_of

SECONDS, FEWEST_TURNS = 3, 5
PROFILED_SECONDS, PROFILED_KINDS = 1, 5


class Bare(nn.Sequential):
    def forward(self, inputs: Tensor) -> tuple[Tensor]:
        return (logits_of(super().forward(inputs)),)


def extra_time(engines: list[Engine], batch: np.ndarray) -> float:
    times: list[float] = []
    while sum(times) < SECONDS or len(times) < 2 * FEWEST_TURNS:
        for engine in engines:
            start = time.process_time()
            engine(batch)
            times.append(time.process_time() - start)
    return float(np.median(np.divide(times[1::2], times[::2]))) - 1


def microseconds_by_kind(graph: Graph, batch: np.ndarray) -> Counter[str]:
    """From OpenVINO's own counters."""
    graph.reshape(list(batch.shape))
    settings = {"PERF_COUNT": True, "INFERENCE_NUM_THREADS": 1}
    request = ov.Core().compile_model(graph, "CPU", settings).create_infer_request()
    end = time.perf_counter() + PROFILED_SECONDS
    while time.perf_counter() < end:
        request.infer([batch])
    kinds: Counter[str] = Counter()
    for node in request.profiling_info:
        kinds[node.node_type] += round(1e6 * node.real_time.total_seconds())
    return kinds


def main() -> None:
    (folder := Path(sys.argv[1])).mkdir(exist_ok=True)
    print("| Model | Batch of 1 | Batch of 8 | Extra microseconds for a batch of 1 |\n|---|---|---|---|")
    for model in sys.argv[2:] or ("resnet18", "resnet50", "vit"):
        opened = Bundle.load(bundle(folder, model))
        preprocessing = opened.manifest.preprocessing
        images = probe_inputs(preprocessing, 8)
        graphs = [
            convert(nn.Sequential(preprocessing.normalizer(), module).eval(), images[:2])
            for module in (Bare(opened.classifier.module), opened.guard.assessor)
        ]
        engines = [OpenVinoEngine(graph, bfloat16=has_bfloat16(), threads=1, lanes=1) for graph in graphs]
        costs = " | ".join(f"{extra_time(engines, batch):+.1%}" for batch in (images[:1], images))
        profile = ""
        if model != "vit":  # whose own work is of the same kinds as the gate's
            bare, guarded = (microseconds_by_kind(graph, images[:1]) for graph in graphs)
            del guarded["Convolution"]  # The model's own vary by more than the whole gate costs.
            profile = ", ".join(f"{kind} {n}" for kind, n in (guarded - bare).most_common(PROFILED_KINDS))
        print(f"| {model} | {costs} | {profile} |", flush=True)


if __name__ == "__main__":
    main()
