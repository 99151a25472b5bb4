"""Results as Markdown tables."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import median

from benchmarks.compare.bodies import BODIES, NATIVE
from benchmarks.compare.launch import OURS, PEERS
from benchmarks.compare.results import BARE, Result
from benchmarks.compare.workloads import WORKLOADS

FLOAT32, LENT = f"{OURS} in float32", "Best peer, given our engine"
ORDER = (OURS, FLOAT32, *PEERS, LENT, BARE)
FIGURES = "per_second", "p50_ms", "p99_ms"
MOST_LATENCY = {"resnet18": 1 / 3, "resnet50": 1 / 2}
"""Its keys are the workloads that have targets."""

Medians = dict[tuple[str, str, str | None], dict[int, Result]]
"""By workload, row and body (None for the server's usual one), then by connections."""


def medians(results: Iterable[Result]) -> Medians:
    rounds = defaultdict(list)
    for result in results:
        trial = result.trial
        body = None if trial.body == NATIVE.get(trial.setup.server, trial.body) else trial.body
        rounds[trial.workload, _row_name(result), body, trial.connections].append(result)
    table: Medians = defaultdict(dict)
    for (workload, row, body, connections), own in rounds.items():
        figures = {name: median(getattr(result, name) for result in own) for name in FIGURES}
        table[workload, row, body][connections] = replace(own[-1], **figures)
    return dict(table)


def _row_name(result: Result) -> str:
    setup = result.trial.setup
    if setup.server == OURS:
        return FLOAT32 if setup.engine in ("openvino-float32", "eager") else OURS
    return LENT if setup.engine and setup.server in PEERS else setup.server


def targets(table: Medians) -> list[Sequence[str]]:
    rows = []
    for name, workload in WORKLOADS.items():
        ours = table.get((name, OURS, None), {})
        for what, rivals, connections, bound in (
            ("Throughput against the best peer", PEERS, 64, 3),
            ("Lone latency against the best peer", PEERS, 1, MOST_LATENCY.get(name)),
            ("Throughput against the best peer given our engine", [LENT], 64, 1),
            ("Throughput against our engine alone", [BARE], 64, 0.85),
        ):
            others = [each for row in rivals if (each := table.get((name, row, None), {}).get(connections))]
            if not others or connections not in ours:
                continue
            if connections == 1:
                ratio = ours[1].p50_ms / min(each.p50_ms for each in others)
            else:
                ratio = ours[connections].per_second / max(each.per_second for each in others)
            verdict = ""
            if name in MOST_LATENCY:
                side, met = ("most", ratio <= bound) if connections == 1 else ("least", ratio >= bound)
                verdict = f"at {side} {bound:.2f}: {'met' if met else 'missed'}"
            rows.append((workload.title, what, f"{ratio:.3f}" if verdict else f"{ratio:.2f}", verdict))
    return rows


def markdown(results: Iterable[Result]) -> str:
    table = medians(results)
    parts = ["### Ratios", _table(("Workload", "Measure", "Ratio", "Target"), targets(table))]
    columns = "1 connection", "8 connections", "64 connections"
    for name, workload in WORKLOADS.items():
        if rows := [_server_row(row, table[name, row, None]) for row in ORDER if (name, row, None) in table]:
            header = "Server", "Precision", *columns, "MB", "Settings under load"
            parts += [f"### {workload.title}", _table(header, rows)]
    if names := [name for name in WORKLOADS if any(key[0] == name and key[2] for key in table)]:
        header = "Body", *(f"{WORKLOADS[name].title}: {count}" for name in names for count in (1, 8, 64))
        rows = [
            (
                body,
                *(
                    _cell(table.get((name, OURS, key), {}).get(count))
                    for name in names
                    for count in (1, 8, 64)
                ),
            )
            for body, key in zip(BODIES, (None, *BODIES[1:]), strict=True)
        ]
        parts += ["### Bodies", _table(header, rows)]
    return "\n\n".join(parts)


def _server_row(row: str, own: dict[int, Result]) -> Sequence[str]:
    loaded = own[max(own)]
    setup = loaded.trial.setup
    _, precision, _, *remarks = loaded.engine.split(", ")
    settings = setup.describe() if setup.server in PEERS else ""
    return (
        row,
        ", ".join([precision, *remarks]),
        *(_cell(own.get(count)) for count in (1, 8, 64)),
        f"{loaded.megabytes:,.0f}" if loaded.megabytes else "",
        f"{setup.server}, {settings}" if row == LENT else settings,
    )


def _cell(result: Result | None) -> str:
    return "{} ({}, {})".format(*(_figure(getattr(result, name)) for name in FIGURES)) if result else ""


def _figure(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 3 else 2}f}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])
