"""The `instantforget` command: parsing and printing only.

Commands import what they need when they run, so that `--help` and the admin commands never load torch.
"""

from instantforget_cli.app import main

__all__ = ["main"]
