import subprocess
import sys

import pytest

from instantforget import load_classifier


@pytest.fixture(scope="session")
def zoo_images(shared_data, tmp_path_factory):
    """Class folders: `calibration`, `clean`, and one for each trigger."""
    folder = tmp_path_factory.mktemp("zoo")
    subprocess.run([sys.executable, "-B", shared_data / "zoo/export.py", folder], check=True)
    return folder


@pytest.fixture(scope="session")
def zoo_model(shared_data):
    return lambda name, architecture="ResNet18": load_classifier(
        f"{shared_data}/zoo/nets.py:{architecture}",
        weights=shared_data / f"zoo/{name}.safetensors",
        size=32,
        mean=(0.4914, 0.4822, 0.4465),
        std=(0.247, 0.243, 0.261),
    )
