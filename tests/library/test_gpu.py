"""The CUDA engine. All but its calls into CUDA also runs on a processor."""

import copy
import gc
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from instantforget import Bundle, Predictor
from instantforget.engines import device_jpeg, probe_inputs, start_engine
from instantforget.engines.device_jpeg import DeviceJpeg
from instantforget.engines.replay import Recording, ReplayEngine
from instantforget.errors import EngineError, InputError, InputTooLarge
from instantforget.images import Preprocessing

VECTORS = Preprocessing(shape=(4,))
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
pytestmark = pytest.mark.filterwarnings("ignore:The image decoding:DeprecationWarning")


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
            score = pipeline(inputs).score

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


def photograph(size=(300, 411), mode="RGB", **options):
    image = Image.fromarray(probe_inputs(Preprocessing(size=size), 1)[0]).convert(mode)
    image.save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


@pytest.fixture(autouse=True)
def few_trials(monkeypatch):
    monkeypatch.setattr(device_jpeg, "TRIALS", 1)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("options", [{}, {"resize": 73, "interpolation": "bicubic"}, {"resize": (70, 90)}])
def test_the_device_prepares_a_photograph_as_pillow_does(device, options):
    preprocessing, file = Preprocessing(size=(64, 48), **options), photograph(subsampling=0)

    ours = DeviceJpeg(preprocessing, device, lambda *_: None).prepare(file)

    assert np.abs(ours.astype(int) - preprocessing.prepare(file)).mean() < (0.02 if device == "cpu" else 0.5)


def test_a_decoder_that_enlarges_colours_roughly_gets_only_files_with_whole_colours(monkeypatch):
    def rough(data, *_):
        image = Image.open(io.BytesIO(data.numpy()))
        is_whole = image.layer[0][1] == 1
        brightness, *colours = image.convert("YCbCr").split()
        colours = [each.reduce(2).resize(image.size, Image.Resampling.NEAREST) for each in colours]
        image = image if is_whole else Image.merge("YCbCr", (brightness, *colours)).convert("RGB")
        return torch.tensor(np.asarray(image)).permute(2, 0, 1)

    monkeypatch.setattr("torchvision.io.decode_jpeg", rough)

    decoder = DeviceJpeg(Preprocessing(size=(224, 224), resize=256), "cpu", lambda *_: None)

    assert decoder.pixels(photograph(subsampling=0)) == 300 * 411
    assert decoder.pixels(photograph(subsampling=2)) is None


def test_a_decoder_that_changes_the_answers_is_refused():
    def differ(*_):
        raise EngineError("other scores")

    with pytest.raises(EngineError, match=r"--engine cuda\): other scores"):
        DeviceJpeg(Preprocessing(size=(32, 32)), "cpu", differ)


def test_unusual_files_and_limits_are_left_to_the_ordinary_decoder(demo, monkeypatch):
    predictor, file = Predictor(Bundle.load(demo.bundle), engine="eager"), photograph()
    predictor._jpeg = decoder = DeviceJpeg(Preprocessing(size=(32, 32)), "cpu", lambda *_: None)
    (turned := Image.Exif())[0x0112] = 6
    unusual = [{"exif": turned}, {"progressive": True}, {"mode": "CMYK"}, {"mode": "L"}, {"size": (20, 20)}]
    spent = []

    assert [decoder.pixels(photograph(**options)) for options in unusual] == [None] * 5
    assert np.array_equal(predictor.prepare_all(file, spend=spent.append), [decoder.prepare(file)])
    with pytest.raises(InputError, match="cut short"):
        predictor.prepare_all(file[:2000])
    with pytest.raises(InputTooLarge):
        predictor.prepare_all(file, max_pixels=1000)
    monkeypatch.setattr(decoder, "_fit", lambda picture: picture.view(7, 7))
    assert np.array_equal(
        predictor.prepare_all(file, spend=spent.append), predictor.preprocessing.prepare_all(file)
    )
    assert spent == [300 * 411] * 2
