"""The CUDA engine. All but its calls into CUDA also runs on a processor."""

import copy
import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from instantforget import Bundle, Predictor
from instantforget.engines import cuda, probe_inputs, start_engine
from instantforget.engines.hardware import best_device
from instantforget.engines.replay import Recording, ReplayEngine
from instantforget.errors import EngineError
from instantforget.images import Preprocessing

VECTORS = Preprocessing(shape=(4,))
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


class Processor:
    """Behaves as a GPU does: work runs later, in order, and a replay spoils other recordings' outputs."""

    name = "cpu"
    on_host = staticmethod(torch.empty_like)

    def __init__(self):
        self.stream, self.outputs = ThreadPoolExecutor(1), []

    def record(self, step):
        outputs = step()
        self.outputs += outputs

        def replay():
            for output in self.outputs:
                output.fill_(torch.nan)
            for output, result in zip(outputs, step(), strict=True):
                output.copy_(result)

        return Recording(replay, outputs)

    def enqueue(self, work):
        return self.stream.submit(work).result


class Doubling(nn.Module):
    def forward(self, inputs):
        return inputs * 2, inputs.sum(1)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_padded_and_split_batches_side_by_side_each_get_their_own_outputs(device):
    if device == "cpu":
        engine = ReplayEngine(Doubling(), VECTORS, Processor(), description="")
    else:
        engine = start_engine(Doubling(), VECTORS, "cuda")
        assert "graphs" in engine.description
    batches = [np.random.default_rng(rows).random((rows, 4), np.float32) for rows in range(1, 140)]

    with ThreadPoolExecutor(5) as threads:
        outputs = list(threads.map(engine, batches))

    for (doubled, sums), batch in zip(outputs, batches, strict=True):
        np.testing.assert_array_equal(doubled, 2 * batch)
        np.testing.assert_allclose(sums, batch.sum(1), rtol=1e-6)


def test_a_model_that_branches_on_a_value_is_not_recorded():
    with pytest.raises(EngineError, match="reads a tensor's value"):
        ReplayEngine(
            lambda rows: [rows + 1 if rows.max() > 9 else rows], VECTORS, Processor(), description=""
        )


class OnTheDeviceAlone(TorchDispatchMode):
    """Meta tensors have no values, so any step that would make the host wait for one raises."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        tensors = [leaf for leaf in tree_leaves((args, kwargs, result)) if isinstance(leaf, torch.Tensor)]
        assert all(tensor.is_meta or not tensor.dim() for tensor in tensors), func
        return result


def test_the_gates_and_corrections_never_wait_for_the_device(demo, paper_bundle):
    for bundle in Bundle.load(demo.bundle), Bundle.load(paper_bundle):
        preprocessing = bundle.manifest.preprocessing
        pipeline = copy.deepcopy(nn.Sequential(preprocessing.normalizer(), bundle.guard.assessor)).to("meta")
        inputs = torch.from_numpy(probe_inputs(preprocessing, 3)).to("meta")

        with OnTheDeviceAlone():
            score = pipeline(inputs)[1]

        assert score.shape == (3,)
        with pytest.raises(RuntimeError):
            bool(score[0] > 0)


@needs_cuda
def test_a_model_s_graphs_outlive_a_replaced_model_s(demo):
    bundle, files = Bundle.load(demo.bundle), demo.clean[:40]
    old = Predictor(bundle, engine="cuda")
    expected = old.predict(files)

    with ThreadPoolExecutor(1) as serving:
        answers = serving.submit(lambda predictor: [predictor.predict(files) for _ in range(30)], old)
        new = Predictor(bundle, engine="cuda")
    del old
    gc.collect()
    torch.cuda.empty_cache()

    assert "graphs" in new.engine.description
    assert answers.result() == [expected] * 30
    assert [each.score for each in new.predict(files)] == pytest.approx([e.score for e in expected], abs=0.05)


def test_a_model_that_copies_from_the_host_is_not_recorded():
    gpu = Processor()
    gpu.name = "meta"
    for step in (
        lambda rows: [rows[:, torch.arange(4).flip(0)]],
        lambda rows: [rows + torch.ones(4).to(rows.device)],
        lambda rows: [rows + torch.tensor([1, 2, 3, 4], device=rows.device)],
    ):
        with pytest.raises(EngineError, match="copies data from the host"):
            ReplayEngine(step, VECTORS, gpu, description="")
    assert not gpu.outputs


class Viewing(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(3, 4, 3)

    def forward(self, inputs):
        return (self.convolution(inputs).view(len(inputs), -1),)


def test_a_model_that_calls_view_still_gets_graphs(monkeypatch):
    monkeypatch.setattr(cuda, "_on_gpu", copy.deepcopy)
    monkeypatch.setattr(cuda, "CudaDevice", Processor)
    monkeypatch.setattr(nn.Module, "half", lambda layer: layer)

    assert "graphs" in start_engine(Viewing(), Preprocessing(size=(8, 8)), "cuda").description


@pytest.fixture
def listed_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    best_device.cache_clear()
    yield
    best_device.cache_clear()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a working GPU")
def test_a_gpu_that_is_listed_but_unusable_is_passed_over(listed_gpu, caplog):
    assert "cpu" in start_engine(Doubling(), VECTORS, "auto").description
    assert "The GPU is not used" in caplog.text
    with pytest.raises(EngineError, match="no CUDA device that it can use"):
        start_engine(Doubling(), VECTORS, "cuda")


def test_tf32_is_off_before_any_engine_starts(listed_gpu, monkeypatch):
    monkeypatch.setattr(torch, "ones", lambda *_, **__: torch.zeros(1))

    assert (best_device(), torch.backends.cudnn.allow_tf32) == ("cuda", False)
