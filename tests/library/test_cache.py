"""Restarting from a cached graph."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from instantforget import Bundle, Predictor
from instantforget.engines import cache, default_cache, openvino
from instantforget.engines.cache import CacheEntry
from instantforget.errors import BundleError, EngineError

ENGINE = "openvino-float32"


def start(path, folder):
    return Predictor(Bundle.load(path, lazy=True), engine=ENGINE, cache=folder)


def scores(demo, folder):
    return [each.score for each in start(demo.bundle, folder).predict(demo.triggered[:5] + demo.clean[:5])]


@pytest.fixture(scope="module")
def filled(demo, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache") / "new"
    return folder, scores(demo, folder)


@pytest.fixture
def folder(filled, tmp_path):
    return shutil.copytree(filled[0], tmp_path / "cache")


def test_a_restart_neither_builds_nor_converts_the_model(demo, filled, folder, monkeypatch):
    monkeypatch.delattr(openvino, "convert")
    monkeypatch.delattr("instantforget.bundle.bundle.restore_classifier")

    assert scores(demo, folder) == pytest.approx(filled[1], abs=1e-3)
    assert [path.stat().st_mode & 0o077 for path in (filled[0], *filled[0].iterdir())] == [0, 0]


def test_a_damaged_entry_is_replaced(demo, filled, folder):
    (file,) = folder.iterdir()
    content = bytearray(file.read_bytes())
    content[-1000] ^= 1
    file.write_bytes(content)

    assert scores(demo, folder) == pytest.approx(filled[1], abs=1e-3)
    assert CacheEntry(folder, f"{Bundle.load(demo.bundle).digest} assessor").read()


def test_another_model_s_graph_under_this_one_s_name_is_not_served(paper_bundle, demo, folder):
    right, wrong = (
        CacheEntry(folder, f"{Bundle.load(path).digest} assessor") for path in (demo.bundle, paper_bundle)
    )
    wrong.write(right.read)

    (answer,) = start(paper_bundle, folder).predict(demo.clean[0])

    (expected,) = Predictor(Bundle.load(paper_bundle), engine="eager").predict(demo.clean[0])
    assert answer.score == pytest.approx(expected.score, rel=1e-3)
    assert wrong.read() != right.read()


def test_other_software_or_another_model_misses(tmp_path, monkeypatch):
    CacheEntry(tmp_path, "a").write(lambda: {"graph": b"1"})

    assert CacheEntry(tmp_path, "a").read() == {"graph": b"1"}
    with pytest.raises(FileNotFoundError):
        CacheEntry(tmp_path, "b").read()
    monkeypatch.setattr(cache.metadata, "version", lambda library: "0")
    monkeypatch.setattr(cache, "software_digest", cache.software_digest.__wrapped__)
    with pytest.raises(FileNotFoundError):
        CacheEntry(tmp_path, "a").read()


def test_a_folder_that_others_can_write_in_is_not_used(tmp_path):
    entry = CacheEntry(tmp_path, "a")
    entry.write(lambda: {"graph": b"1"})
    tmp_path.chmod(0o777)

    CacheEntry(tmp_path, "b").write(lambda: {"graph": b"2"})

    assert len(list(tmp_path.iterdir())) == 1
    with pytest.raises(EngineError, match="other users"):
        entry.read()


def test_a_cache_that_cannot_be_written_only_costs_time(demo, filled, tmp_path):
    (tmp_path / "file").touch()

    assert scores(demo, tmp_path / "file/cache") == pytest.approx(filled[1], abs=1e-3)


def test_the_least_recently_used_go_first_and_strangers_stay(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 25_000)
    (tmp_path / "notes.zip").write_bytes(bytes(50_000))
    a, b, c = (CacheEntry(tmp_path, name) for name in "abc")
    graph = partial(dict, graph=bytes(10_000))
    for entry in a, b:
        entry.write(graph)
    for file in tmp_path.iterdir():
        os.utime(file, (0, 0))
    a.read()

    c.write(graph)

    assert a.read() == c.read() == graph()
    assert len(list(tmp_path.iterdir())) == 3
    assert (tmp_path / "notes.zip").exists()


def test_writers_side_by_side_never_show_a_reader_half_an_entry(tmp_path):
    entry = CacheEntry(tmp_path, "a")

    def write_and_read(number):
        entry.write(lambda: dict.fromkeys("xy", bytes([number]) * 200_000))
        return entry.read()

    with ThreadPoolExecutor(4) as threads:
        assert all(files["x"] == files["y"] for files in threads.map(write_and_read, range(40)))
    assert len(list(tmp_path.iterdir())) == 1


def test_an_architecture_from_outside_the_bundle_is_never_cached(demo, tmp_path):
    module = Bundle.load(demo.bundle).classifier.module

    Predictor(Bundle.load(demo.bundle, module=module, lazy=True), engine=ENGINE, cache=tmp_path)

    assert not list(tmp_path.iterdir())


def test_a_lazy_bundle_does_not_take_its_model_from_a_later_one(demo, paper_bundle, tmp_path):
    path = shutil.copytree(demo.bundle, tmp_path / "bundle")
    lazy = Bundle.load(path, lazy=True)
    Bundle.load(paper_bundle).save(path)

    with pytest.raises(BundleError, match="replaced"):
        Predictor(lazy, engine="eager")


def test_the_cache_can_be_moved_or_switched_off(monkeypatch, tmp_path):
    monkeypatch.setenv("INSTANTFORGET_CACHE", str(tmp_path))
    assert default_cache() == tmp_path
    monkeypatch.setenv("INSTANTFORGET_CACHE", "off")
    assert default_cache() is None
