import re
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]


def unpacked_wheel(project, folder):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, project]
    subprocess.run(build, check=True, capture_output=True)
    zipfile.ZipFile(next(folder.glob("*.whl"))).extractall(folder / "site")
    return folder / "site"


def test_the_client_builds_alone_and_needs_only_httpx(tmp_path):
    site = unpacked_wheel(ROOT / "clients", tmp_path)

    assert (site / "instantforget_client/py.typed").exists()
    assert re.findall(r"Requires-Dist: (\w+)", next(site.glob("*/METADATA")).read_text()) == ["httpx"]
