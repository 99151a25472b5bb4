import subprocess

import redis

from instantforget_cli.local_server import free_port
from tests.programs import program
from tests.serving import eventually


class RedisServer:
    def __init__(self, folder):
        self._folder, self._port = folder, free_port()
        self.url = f"redis://127.0.0.1:{self._port}/0"

    def start(self, *, persistent=True):
        options = {"port": self._port, "bind": "127.0.0.1", "dir": self._folder, "save": ""}
        options |= {"appendonly": "yes" if persistent else "no", "appendfsync": "always"}
        command = [
            program("redis-server"),
            *(str(part) for key in options for part in (f"--{key}", options[key])),
        ]
        self._process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        eventually(self._answers)

    def _answers(self):
        try:
            return redis.Redis.from_url(self.url).ping()
        except redis.RedisError:
            return False

    def kill(self):
        self._process.kill()
        self._process.wait()
