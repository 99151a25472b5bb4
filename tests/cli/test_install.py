import os
import re
import shlex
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


def test_the_wheel_runs_the_demo_outside_the_checkout_with_no_hub(tmp_path):
    site = unpacked_wheel(ROOT, tmp_path)
    no_hub = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    outside = {"cwd": tmp_path, "env": os.environ | no_hub | {"PYTHONPATH": str(site)}, "text": True}
    where = "import instantforget_cli; print(instantforget_cli.__file__)"
    assert subprocess.check_output([sys.executable, "-c", where], **outside).startswith(str(site))

    printed = subprocess.check_output([sys.executable, "-m", "instantforget_cli", "demo"], **outside)

    def row(title):
        return [float(value) for value in re.search(rf"{title} +([\d.]+)% +([\d.]+)%", printed).groups()]

    assert row("Attack success rate")[0] > 90 > 3 > row("Attack success rate")[1]
    assert min(row("Clean accuracy")) > 95
    serve, curl = (shlex.split(line) for line in printed.splitlines()[-2:])
    assert (tmp_path / serve[2] / "manifest.json").exists()
    assert (tmp_path / curl[2].removeprefix("@")).exists()


def test_the_client_builds_alone_and_needs_only_httpx(tmp_path):
    site = unpacked_wheel(ROOT / "clients", tmp_path)

    assert (site / "instantforget_client/py.typed").exists()
    assert re.findall(r"Requires-Dist: (\w+)", next(site.glob("*/METADATA")).read_text()) == ["httpx"]
