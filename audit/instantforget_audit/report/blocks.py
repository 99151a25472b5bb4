"""What a section of the report is made of. All text here is plain; the template escapes it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from instantforget_audit.measures import Json

MISSING = "-"


@dataclass(frozen=True)
class Cell:
    text: str
    aside: str = ""
    bar: float | None = None
    is_words: bool = False
    is_harm: bool = False


@dataclass(frozen=True)
class Row:
    cells: Sequence[Cell]
    family: str = ""
    not_run: str = ""


@dataclass(frozen=True)
class Table:
    title: str
    headings: Sequence[str]
    rows: Sequence[Row]
    note: str = ""


@dataclass(frozen=True)
class Plot:
    title: str
    url: str
    note: str = ""


@dataclass(frozen=True)
class Tile:
    url: str | None = None
    text: str = ""
    tone: str = ""


@dataclass(frozen=True)
class Gallery:
    title: str
    rows: dict[str, list[Tile]]
    note: str = ""


@dataclass(frozen=True)
class Facts:
    facts: dict[str, Cell]


Block = Table | Plot | Gallery | Facts


@dataclass(frozen=True)
class Section:
    key: str
    title: str
    lead: str
    blocks: Sequence[Block] = field(default_factory=list)


def words(text: str, aside: str = "") -> Cell:
    return Cell(text, aside, is_words=True)


def number(value: float | None, form: str, unit: str = "") -> Cell:
    return Cell(MISSING if value is None else format(value, form) + unit)


def share(rate: Json | float | None, *, bar: bool = False) -> Cell:
    """With its interval, if it has one."""
    if not isinstance(rate, dict):
        return number(rate, ".1%")
    interval = f"{100 * rate['low']:.1f} to {100 * rate['high']:.1f}"
    return Cell(f"{rate['value']:.1%}", interval, rate["value"] if bar else None)


def duration(seconds: float) -> str:
    if seconds < 0.1:
        return "<0.1 s"
    return f"{seconds:.1f} s" if seconds < 100 else f"{seconds / 60:.1f} min"


def method_table(
    title: str, methods: Iterable[Json], columns: dict[str, Callable[[Json], Cell]], note: str = ""
) -> Table:
    """A row for each method, with the reason in place of the figures where it could not run."""
    rows = []
    for method in methods:
        name = words(
            method["name"],
            f"refusing at {method['refuses_at']:.1%} FPR"
            if "ASR" in columns and "refuses_at" in method
            else "",
        )
        cells = [] if "not_run" in method else [column(method) for column in columns.values()]
        rows.append(Row([name, *cells], method["family"], method.get("not_run", "")))
    return Table(title, ["Method", *columns], rows, note)
