import os
import shutil

import pytest


def program(name):
    """The path of a program that a test needs. CI installs them all, so there a missing one is a failure."""
    if not (path := shutil.which(name)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"{name} is not installed; see .ci/install-tools"
        )
    return path
