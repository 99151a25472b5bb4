"""Writes the report's two files so that neither is ever seen half written."""

import json
import uuid
from pathlib import Path

from instantforget.errors import InstantForgetError
from instantforget_audit.measures import Json


def check_folder(out: Path) -> None:
    """Fails now, not after an hour's work."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        (trial := _scratch(out)).touch()
        trial.unlink()
    except OSError as error:
        raise InstantForgetError(f"cannot write the report in the folder {out}: {error.strerror}") from error


def write_report(report: Json, out: Path) -> Json:
    """Returns what the JSON file holds. That file comes last, so its presence means a whole report."""
    from instantforget_audit.report.page import render

    # A file name that is not UTF-8 reaches Python with lone surrogates, which no encoder takes.
    text = json.dumps(report, ensure_ascii=False, indent=1).encode(errors="replace")
    plain: Json = json.loads(text, parse_constant=lambda _: None)
    for name, content in ("report.html", render(plain)), ("report.json", json.dumps(plain, indent=1)):
        scratch = _scratch(out)
        try:
            scratch.write_text(content, encoding="utf-8")
            scratch.replace(out / name)
        finally:
            scratch.unlink(missing_ok=True)
    return plain


def _scratch(out: Path) -> Path:
    return out / f".{uuid.uuid4().hex}.partial"
