import pytest

from tests.deploy.image import Image


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    return Image(tmp_path_factory.mktemp("image"), device="cpu")
