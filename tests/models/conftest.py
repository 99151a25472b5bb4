import socket

import pytest
import torch


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def offline(monkeypatch):
    """Fails the test if anything looks up or connects to an address, even if that error is swallowed."""
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError("offline")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    yield
    assert not attempts
