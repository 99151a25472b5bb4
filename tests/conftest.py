import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from instantforget_cli.local_server import local_server


@pytest.fixture(scope="session")
def shared_data():
    """The folder with the backdoored checkpoints (zoo/) and the real images (data/)."""
    if not (folder := os.environ.get("INSTANTFORGET_TEST_DATA")):
        pytest.skip("set INSTANTFORGET_TEST_DATA to the folder of real checkpoints and images")
    return Path(folder)


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """A backdoored digit classifier: `bundle`, and `clean` and `triggered` files. Its target is 0."""
    from instantforget_audit.demo import build_demo

    return build_demo(tmp_path_factory.mktemp("demo"))


@pytest.fixture
def start_server(tmp_path):
    """Starts `instantforget serve ARGUMENTS` as a real process, which ends with the test."""
    with ExitStack() as servers:
        yield lambda *arguments, **options: servers.enter_context(
            local_server(*arguments, folder=tmp_path, **options)
        )
