"""Follows the Dockerfile without a container engine: a folder stands for the image's root."""

import json
import os
import re
import shlex
import shutil
import site
import sys
from pathlib import Path
from string import Template

from tests.deploy.support import ROOT, run

IMAGE_PATH = re.compile(r"(?<![\w/.])/(?:opt|data|bundles|etc/instantforget)\b")


def instructions(**arguments):
    """Each stage's (instruction, text), with those of the stage it comes from, and ARGs filled in."""
    stages, steps, last = {}, [], None
    text = (ROOT / "Dockerfile").read_text().replace("\\\n", " ")
    for instruction, rest in re.findall(r"^([A-Z]+) (.*)$", text, re.MULTILINE):
        rest = Template(rest).safe_substitute(arguments)
        if instruction == "ARG":
            arguments.setdefault(*rest.split("="))
        elif instruction == "FROM":
            parent, _, last = rest.partition(" AS ")
            stages[last] = steps = list(stages.get(parent, []))
        else:
            steps.append((instruction, rest))
    return stages["build"], stages[last]


class Image:
    def __init__(self, root, *, device, borrow_packages=True):
        """With `borrow_packages`, pip finds the dependencies in the tests' environment and asks no index."""
        self.root = self.folder = root
        own = ("INSTANTFORGET_", "PYTHONPATH", "VIRTUAL_ENV")
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith(own)}
        self.environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        build, final = instructions(DEVICE=device)
        for instruction, rest in build:
            self._follow(instruction, rest)
            if instruction == "RUN" and borrow_packages:
                self._borrow_packages()
        shutil.rmtree(self.folder)  # the sources stay behind in the build stage
        self.settings = dict(final)
        for instruction, rest in final:
            if instruction in ("ENV", "WORKDIR"):
                self._follow(instruction, rest)
        self.entrypoint = json.loads(self.settings["ENTRYPOINT"])
        self.health_check = json.loads(self.settings["HEALTHCHECK"].partition(" CMD ")[2])

    def inside(self, text):
        """Moves the image's paths under the root folder."""
        return IMAGE_PATH.sub(lambda path: f"{self.root}{path[0]}", text)

    def options(self, **variables):
        return {"cwd": self.folder, "env": self.environment | variables}

    def _follow(self, instruction, rest):
        if instruction == "ENV":
            for name, value in (pair.split("=") for pair in shlex.split(rest)):
                self.environment[name] = Template(self.inside(value)).substitute(self.environment)
        elif instruction == "WORKDIR":
            self.folder = Path(self.inside(rest))
            self.folder.mkdir(parents=True)
        elif instruction == "COPY":
            assert rest == ". ."
            self._copy_context()
        else:
            assert instruction == "RUN"
            run("sh", "-c", self.inside(rest), **self.options())

    def _borrow_packages(self):
        (packages,) = self.root.glob("opt/venv/lib/*/site-packages")
        (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
        for bundled in packages.glob("setuptools*"):  # older than torch needs, and it would hide ours
            shutil.rmtree(bundled)
        (packages / "distutils-precedence.pth").unlink(missing_ok=True)
        self.environment |= {
            "PIP_NO_INDEX": "1",
            "PIP_NO_BUILD_ISOLATION": "0",
        }  # to pip, 0 is "no isolation"

    def _copy_context(self):
        rules = (ROOT / ".dockerignore").read_text().splitlines()
        assert "*" in rules
        for name in (rule[1:] for rule in rules if rule.startswith("!")):
            if (ROOT / name).is_dir():
                shutil.copytree(ROOT / name, self.folder / name, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                shutil.copy(ROOT / name, self.folder)
