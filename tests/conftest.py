import os
import pickle
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from filelock import FileLock

from instantforget_calibration.referee import teaching
from instantforget_cli.local_server import local_server
from tests.brief import SHORT_LESSON

FULL_LESSON = teaching.MOST_PIXELS
LONGEST = "headline", "compose", "ray", "tutorial", "chaos", "processes", "shared_engine", "paper_method"


def pytest_collection_modifyitems(items):
    """The longest go first, so that one process is not left to run them alone at the end."""
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in LONGEST)


@pytest.fixture(scope="session", autouse=True)
def graph_cache(tmp_path_factory):
    """Servers that tests start share this cache, and leave the user's alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("INSTANTFORGET_CACHE", str(tmp_path_factory.mktemp("graphs")))
        yield


@pytest.fixture(scope="session", autouse=True)
def short_lessons():
    """Teaching is most of a calibration, and few tests are about how well it goes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(teaching, "MOST_PIXELS", SHORT_LESSON)
        yield


@pytest.fixture
def full_lessons(monkeypatch):
    monkeypatch.setattr(teaching, "MOST_PIXELS", FULL_LESSON)


@pytest.fixture(scope="session")
def shared_data():
    """The folder with the backdoored checkpoints (zoo/) and the real images (data/)."""
    if not (folder := os.environ.get("INSTANTFORGET_TEST_DATA")):
        pytest.skip("set INSTANTFORGET_TEST_DATA to the folder of real checkpoints and images")
    return Path(folder)


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """A backdoored digit classifier: `bundle`, and `clean` and `triggered` files. Its target is 0."""
    from instantforget_lab.demo.digits import build_demo

    # Built once for all of xdist's processes, whose temporary folders have one parent.
    base = tmp_path_factory.getbasetemp()
    built = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "demo.pickle"
    with FileLock(f"{built}.lock"), mock.patch.multiple(teaching, MOST_PIXELS=FULL_LESSON, USUAL_PICTURES=1):
        if not built.exists():
            built.write_bytes(pickle.dumps(build_demo(built.with_suffix(""))))
    return pickle.loads(built.read_bytes())


@pytest.fixture(scope="session")
def classifier(demo):
    from instantforget import Bundle

    return Bundle.load(demo.bundle).classifier


@pytest.fixture(scope="session")
def digits(demo, classifier):
    """The demo's `calibration`, `clean` and `triggered` sets, each as (pixels, label) pairs."""
    from instantforget_calibration.data import open_dataset

    def read(name):
        images = open_dataset(demo.bundle.parent / name, class_names=None, num_classes=10)
        prepared = images.prepared(range(len(images)), classifier.preprocessing)
        return [(pixels, int(images.labels[index])) for index, pixels in prepared]

    return {name: read(name) for name in ("calibration", "clean", "triggered")}


@pytest.fixture
def start_server(tmp_path):
    """Starts `instantforget serve ARGUMENTS` as a real process, which ends with the test."""
    with ExitStack() as servers:
        yield lambda *arguments, **options: servers.enter_context(
            local_server(*arguments, folder=tmp_path, **options)
        )


@pytest.fixture(scope="session")
def paper_bundle(demo, tmp_path_factory):
    """The demo's model under the paper's method, told the target."""
    from instantforget import Bundle
    from instantforget_calibration import calibrate

    path = tmp_path_factory.mktemp("paper") / "paper"
    classifier = Bundle.load(demo.bundle).classifier
    calibrate(classifier, demo.bundle.parent / "calibration", method="paper", target=0, seed=1).save(path)
    return path


@pytest.fixture
def serve_here(demo, tmp_path):
    """Like `start_server`, but uvicorn runs in a thread: quick to start, and its parts can be reached."""
    from tests.serving import threaded_server

    def start(**settings):
        defaults = {"bundles": [demo.bundle], "state": str(tmp_path / "state"), "engine": "eager"}
        return servers.enter_context(threaded_server(**defaults | settings))

    with ExitStack() as servers:
        yield start


@pytest.fixture
def server(serve_here):
    return serve_here()


@pytest.fixture
def redis_server(tmp_path):
    from tests.redis_server import RedisServer

    server = RedisServer(tmp_path)
    server.start()
    yield server
    server.kill()


@pytest.fixture
def full_disk(tmp_path):
    """A real file system of 2 MB at `folder`, which `fill()` leaves without a free byte."""
    (folder := tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=2m", "small", folder], capture_output=True
    ).returncode:
        pytest.skip("needs the right to mount a file system")

    def fill():
        with suppress(OSError), (folder / "filler").open("ab", buffering=0) as file:
            while file.write(bytes(4096)):
                pass

    yield SimpleNamespace(folder=folder, fill=fill)
    subprocess.run(["umount", "--lazy", folder], check=True)
