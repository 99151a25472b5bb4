"""One line of JSON for each measurement, written as it is made, so that a run can be resumed."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from benchmarks.compare.launch import Setup

BARE = "Our engine alone"


@dataclass(frozen=True)
class Trial:
    workload: str
    setup: Setup
    body: str
    connections: int
    round: int = 0


@dataclass(frozen=True)
class Result:
    trial: Trial
    engine: str
    per_second: float
    p50_ms: float
    p99_ms: float
    megabytes: float | None


class Results(list[Result]):
    def __init__(self, path: Path) -> None:
        super().__init__(map(_parse, path.read_text().splitlines() if path.exists() else []))
        self._path = path

    def add(self, result: Result) -> None:
        figures = {name: round(value, 2) for name, value in vars(result).items() if isinstance(value, float)}
        self.append(replace(result, **figures))
        with self._path.open("a") as file:
            print(json.dumps(asdict(self[-1])), file=file)

    def missing(self, trials: list[Trial]) -> list[Trial]:
        done = {result.trial for result in self}
        return [trial for trial in trials if trial not in done]


def _parse(line: str) -> Result:
    fields = json.loads(line)
    trial = fields["trial"] | {"setup": Setup(**fields["trial"]["setup"])}
    return Result(**fields | {"trial": Trial(**trial)})
