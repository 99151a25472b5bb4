"""Sets the defence beside its alternatives on your own model, and writes a report."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from instantforget_audit.request import AuditRequest
    from instantforget_audit.run import run_audit

__all__ = ["AuditRequest", "run_audit"]


def __getattr__(name: str) -> Any:
    """Late imports, so that `--help` and the request's schema do not wait for torch."""
    if name == "AuditRequest":
        from instantforget_audit.request import AuditRequest

        return AuditRequest
    if name == "run_audit":
        from instantforget_audit.run import run_audit

        return run_audit
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
