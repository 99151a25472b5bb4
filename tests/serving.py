"""A real uvicorn in a thread, and ways to question any server."""

import socket
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass

import httpx
import uvicorn
from prometheus_client.parser import text_string_to_metric_families

from instantforget_client import Client
from instantforget_service.app import create_app
from instantforget_service.service import Service
from instantforget_service.settings import Settings

TOKEN = "the-admin-token"


@dataclass
class ThreadedServer:
    url: str
    port: int
    service: Service
    http: httpx.Client
    """Anonymous."""
    admin: Client
    token: str = TOKEN


@contextmanager
def threaded_server(**settings):
    app = create_app(Settings(**{"admin_token": TOKEN} | settings))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port = listener.getsockname()[1]
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        url = f"http://127.0.0.1:{port}"
        try:
            with httpx.Client(base_url=url, timeout=60) as http, Client(url, token=TOKEN, retries=0) as admin:
                yield ThreadedServer(url, port, app.state.service, http, admin)
        finally:
            server.should_exit = True
            thread.join()


def samples(server, name, **labels):
    """The samples of `instantforget_NAME` that have these labels."""
    page = httpx.get(f"{server.url}/metrics", headers=bearer(server.token), timeout=60).raise_for_status()
    return [
        sample
        for family in text_string_to_metric_families(page.text)
        for sample in family.samples
        if sample.name == f"instantforget_{name}" and labels.items() <= sample.labels.items()
    ]


def metric(server, name, **labels):
    """Their sum, or None if there are none."""
    found = samples(server, name, **labels)
    return sum(sample.value for sample in found) if found else None


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def raw_request(port, head, body=b""):
    """An open socket on which part of a request to /v1/predict has been sent."""
    connection = socket.create_connection(("127.0.0.1", port), timeout=30)
    connection.sendall(f"POST /v1/predict HTTP/1.1\r\nHost: here\r\n{head}\r\n\r\n".encode() + body)
    return connection


class HeldEngine:
    """Wraps a served model's engine so that a test decides when batches run, and sees their sizes."""

    def __init__(self, server):
        predictor = server.service.models.get(None).predictor
        self._engine, predictor.guard.assessor = predictor.engine, self
        self.description = self._engine.description
        self.go = threading.Event()
        self.sizes = []

    def __call__(self, batch):
        self.sizes.append(len(batch))
        assert self.go.wait(60)
        return self._engine(batch)
