"""Prints docs/cli.md from the commands' own help. `make docs` runs it."""

from collections.abc import Iterator
from typing import Any

import typer

from instantforget_cli.app import app

HEAD = """# Commands

`make docs` writes this page from the commands' help. A shared option is described once.
"""


def reference() -> str:
    return "\n".join([HEAD, *_sections(typer.main.get_command(app), (), set())])


def _sections(command: Any, path: tuple[str, ...], described: set[str]) -> Iterator[str]:
    if hasattr(command, "list_commands"):
        for name in command.list_commands(None):
            yield from _sections(command.get_command(None, name), (*path, name), described)
        return
    shown = [each for each in command.params if not getattr(each, "hidden", False)]
    arguments = [each.metavar or each.name.upper() for each in shown if each.param_type_name == "argument"]
    yield f"## `{' '.join([*path, *arguments])}`\n\n{' '.join(command.help.split())}\n"
    lines = {_name(each): _line(each) for each in shown if each.param_type_name == "option" or each.help}
    yield from (line for line in lines.values() if line not in described)
    if repeated := [f"`{name}`" for name, line in lines.items() if line in described and name[0] == "-"]:
        yield f"- Also {', '.join(repeated)}."
    described.update(lines.values())
    yield ""


def _name(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return str(parameter.metavar or parameter.name.upper())
    return "/".join([*parameter.opts, *parameter.secondary_opts])


def _line(parameter: Any) -> str:
    value = f" {parameter.metavar}" if parameter.metavar and parameter.param_type_name == "option" else ""
    default = f" [{parameter.default}]" if parameter.default and not parameter.required else ""
    return f"- `{_name(parameter)}{value}`: {parameter.help}{default}"


if __name__ == "__main__":
    print(reference(), end="")
