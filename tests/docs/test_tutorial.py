import json
import os
import re
import subprocess
import sys
from pathlib import Path

from instantforget_cli.local_server import free_port
from tests import brief

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"


def test_its_commands_stop_an_attack(shared_data, tmp_path):
    (command := tmp_path / "instantforget").write_text(
        f'#!/bin/sh\nexec {sys.executable} {brief.__file__} "$@"\n'
    )
    command.chmod(0o755)
    given = {
        "PHOTOS": str(shared_data.resolve() / "data/bar-train.parquet"),
        "PORT": str(free_port()),
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
    }
    blocks = re.findall(r"```sh\n(.*?)```", TUTORIAL.read_text(), re.DOTALL)
    script = "\n".join(["trap 'kill $! 2>/dev/null || true' EXIT", *blocks])

    done = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=os.environ | given, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stdout + done.stderr
    before, after = map(float, re.search(r"Attack success rate +([\d.]+)% +([\d.]+)%", done.stdout).groups())
    assert after < 5 < 80 < before
    unguarded, guarded = (json.loads(line)["predictions"][0] for line in done.stdout.splitlines()[-2:])
    assert unguarded["label"] == 0 != guarded["label"]
    assert guarded["corrected"]
