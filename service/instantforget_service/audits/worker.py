"""The process that runs one audit, on its own copy of the bundle. Its task is a line on standard input."""

import os
import sys
import threading
from pathlib import Path

from pydantic import BaseModel

from instantforget_service.audits.confinement import check_contents, confine
from instantforget_service.audits.job import Job, Outcome, Progress
from instantforget_service.errors import BadRequest


class Task(BaseModel):
    job: Path
    bundle: Path
    data: Path
    trust_code: bool
    verify_key: Path | None
    engine: str


def run(task: Task) -> None:
    from instantforget import Bundle, InstantForgetError
    from instantforget.engines.hardware import usable_cores, use_threads
    from instantforget_audit import AuditRequest, run_audit

    use_threads(max(1, usable_cores() // 2))  # Threads that get only idle time mostly wait for each other.
    job = Job(task.job)
    order = job.order()
    try:
        bundle = Bundle.load(task.bundle, trust_code=task.trust_code, verify_key=task.verify_key)
        if bundle.digest != order.digest:
            raise BadRequest("the bundle on disk is not the one that was being served; reload, and ask again")
        request = confine(AuditRequest(**order.request), task.data)
        check_contents(request, task.data)
        run_audit(
            bundle,
            request,
            job.folder,
            engine=task.engine,
            progress=lambda stage, done, total: job.write(Progress(stage=stage, done=done, total=total)),
        )
    except InstantForgetError as error:
        job.write(Outcome(state="failed", error=str(error)))


def _end_with_the_server() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    # Before any thread starts, since threads inherit it. SCHED_IDLE gives way the moment the server wakes.
    os.nice(19)
    if sys.platform == "linux":
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    given = Task.model_validate_json(sys.stdin.readline())
    threading.Thread(target=_end_with_the_server, daemon=True).start()
    run(given)
