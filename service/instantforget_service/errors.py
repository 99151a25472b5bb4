"""Why a request is refused. Each error carries its status, and a code for programs and metrics."""

from typing import ClassVar

from starlette.exceptions import HTTPException

from instantforget.errors import InstantForgetError


class ConfigurationError(InstantForgetError):
    """The server cannot start as it was asked to."""


class ApiError(HTTPException, InstantForgetError):
    status: ClassVar[int]
    code: ClassVar[str]
    extra_headers: ClassVar[dict[str, str]] = {}

    def __init__(self, message: str) -> None:
        super().__init__(self.status, message, self.extra_headers)

    def __str__(self) -> str:
        return self.detail


class BadRequest(ApiError):
    status, code = 400, "bad_request"


class BadInput(ApiError):
    status, code = 400, "bad_input"


class Unauthorized(ApiError):
    status, code = 401, "unauthorized"
    extra_headers: ClassVar = {"WWW-Authenticate": "Bearer"}


class Forbidden(ApiError):
    status, code = 403, "forbidden"


class NotFound(ApiError):
    status, code = 404, "not_found"


class BodyTimeout(ApiError):
    status, code = 408, "body_timeout"
    extra_headers: ClassVar = {"Connection": "close"}


class Conflict(ApiError):
    status, code = 409, "conflict"


class TooLarge(ApiError):
    status, code = 413, "too_large"


class UnsupportedEncoding(ApiError):
    status, code = 415, "unsupported_encoding"


class Overloaded(ApiError):
    status, code = 429, "overloaded"
    extra_headers: ClassVar = {"Retry-After": "1"}


class Disconnected(ApiError):
    status, code = 499, "disconnected"


class InternalError(ApiError):
    status, code = 500, "internal_error"


class EngineFailed(ApiError):
    status, code = 500, "engine_failed"


class Unavailable(ApiError):
    status, code = 503, "unavailable"
    extra_headers: ClassVar = {"Retry-After": "1"}
