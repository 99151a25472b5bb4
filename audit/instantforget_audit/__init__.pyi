from .request import AuditRequest
from .run import run_audit

__all__ = ["AuditRequest", "run_audit"]
