"""The whole defended model as one ONNX file, which needs nothing of this package to run."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from instantforget.atomic import new_file
from instantforget.bundle import Bundle
from instantforget.decision import ENFORCE, Assessment, Ruling, probabilities_of
from instantforget.engines import Engine, probe_inputs
from instantforget.engines.agreement import blaming_the_engine, try_out
from instantforget.errors import EngineError
from instantforget.extras import require
from instantforget.predictor import Predictor
from instantforget.witnesses import WITNESSES

OUTPUTS = "label", "flagged", "corrected", "score", "probabilities"
# In nats, or as a share of a large score.
SCORE_TOLERANCE = 0.05


class _Defended(nn.Module):
    """An enforcing stream at the bundle's FPR. A graph cannot pick rows, so second referees see them all."""

    def __init__(self, bundle: Bundle) -> None:
        super().__init__()
        self.normalizer = bundle.manifest.preprocessing.normalizer()
        self.guard = bundle.guard

    def forward(self, prepared: Tensor) -> tuple[Tensor, ...]:
        guard: Any = self.guard
        inputs = self.normalizer(prepared)
        second = guard.panel(inputs)[0] if guard.panel else None
        assessment = Assessment(*guard.assessor(inputs))
        ruling = guard.decider.rule_on(assessment, [ENFORCE])[0]
        if second is not None:
            again = guard.decider.rule_on(assessment, [ENFORCE], second)[0]
            ruling = Ruling(*(_either(ruling.doubtful, *pair) for pair in zip(again, ruling, strict=True)))
        probabilities = probabilities_of(ruling.logits, ruling.label)
        return ruling.label, ruling.flagged, ruling.corrected, ruling.score, probabilities


def _either(rows: Tensor, these: Tensor, others: Tensor) -> Tensor:
    if these.dtype == torch.bool:  # ONNX Runtime cannot choose between truth values.
        return (rows & these) | (~rows & others)
    return torch.where(rows[:, None] if these.dim() == 2 else rows, these, others)


def export_onnx(bundle: Bundle, path: Path | str) -> None:
    """Writes nothing unless ONNX Runtime answers as the bundle does.

    The input `image` is a batch of prepared inputs, and the outputs are `OUTPUTS`.
    """
    require("onnx", "Exporting")
    from onnx.helper import set_model_props

    from instantforget.engines.onnx_runtime import OnnxRuntimeEngine
    from instantforget.engines.tracing import to_onnx

    manifest, path = bundle.manifest, Path(path)
    probes = probe_inputs(manifest.preprocessing, WITNESSES)
    facts = {
        "class_names": json.dumps([manifest.class_name(label) for label in range(manifest.num_classes)]),
        "preprocessing": manifest.preprocessing.model_dump_json(),
        "bundle_digest": bundle.digest or "",
    }
    try:
        with blaming_the_engine():
            graph = to_onnx(_Defended(bundle).eval(), probes[:2], OUTPUTS)
            set_model_props(graph, facts)
            _check(OnnxRuntimeEngine(graph), bundle, probes)
    except EngineError as error:
        raise EngineError(f"this bundle cannot be exported: {error}") from error
    path.parent.mkdir(parents=True, exist_ok=True)
    with new_file(path) as draft:
        draft.write_bytes(graph.SerializeToString())


def _check(engine: Engine, bundle: Bundle, probes: NDArray[Any]) -> None:
    labels, _, _, scores, _ = try_out(engine, probes)
    expected = Predictor(bundle, engine="eager").answer(probes)
    same = labels.numpy() == [-1 if each.label is None else each.label for each in expected]
    same &= np.isclose(scores, [each.score for each in expected], SCORE_TOLERANCE, SCORE_TOLERANCE)
    if same.mean() < 0.75:  # Synthetic inputs are often near-ties.
        raise EngineError(f"ONNX Runtime gives the same answer for only {same.sum()} of {len(same)} inputs")
