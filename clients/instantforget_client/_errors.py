"""
ClientError
├── NotAnImage         something else was given to send; also a TypeError
├── ServerUnreachable  no answer came
└── RequestRefused     the answer was an error, after any retries
"""


class ClientError(Exception):
    pass


class NotAnImage(ClientError, TypeError):
    pass


class ServerUnreachable(ClientError):
    pass


class RequestRefused(ClientError):
    def __init__(self, message: str, status: int, code: str | None, request_id: str | None) -> None:
        super().__init__(message, status, code, request_id)
        self.message = message
        self.status = status
        self.code = code
        self.request_id = request_id

    def __str__(self) -> str:
        return f"{self.message} (HTTP {self.status})"
