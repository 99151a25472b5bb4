"""The report as one HTML page."""

from html import escape

from instantforget_audit.measures import Json


def render(report: Json) -> str:
    verdict = report["summary"]["verdict"]
    details = "".join(f"<p>{escape(line)}</p>" for line in verdict["details"])
    return f'<!doctype html><meta charset="utf-8"><h1>{escape(verdict["headline"])}</h1>{details}'
