"""Servers on loopback that end with their test. Their programs must be on PATH."""

import http.client
import json
import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest

PATIENCE = 30


def eventually(holds):
    end = time.monotonic() + PATIENCE
    while not (result := holds()):
        assert time.monotonic() < end, "it never became true"
        time.sleep(0.02)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


class Server:
    def __init__(self, command, env):
        self.port = free_port()

        def spelled(word):
            return str(word).replace("PORT", str(self.port))

        self.process = subprocess.Popen(
            list(map(spelled, command)),
            env={**os.environ, **{name: spelled(value) for name, value in env.items()}},
            cwd=os.path.dirname(__file__),
            start_new_session=True,
        )

    def listens(self):
        assert self.process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    @contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def open(self, target, headers=None, body=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        headers = {"Connection": "close", **(headers or {})}
        connection.request("POST" if body else "GET", target, body, headers)
        return connection.getresponse()

    def get(self, target, headers=None, body=None):
        with self.open(target, headers, body) as response:
            response.text = response.read().decode()
        return response

    def check(self, cost):
        return json.loads(self.get("/v1/check", body=json.dumps({"cost": cost})).text)


@pytest.fixture
def start():
    servers = []

    def start(*command, **env):
        servers.append(Server(command, env))
        eventually(servers[-1].listens)
        return servers[-1]

    yield start
    for server in servers:
        os.killpg(server.process.pid, signal.SIGKILL)
        server.process.wait()


@pytest.fixture
def redis(start, tmp_path):
    server = start(
        *["redis-server", "--bind", "127.0.0.1", "--port", "PORT", "--save"], "", "--dir", tmp_path
    )
    server.url = f"redis://127.0.0.1:{server.port}"
    return server


@pytest.fixture
def rules(tmp_path):
    def write(text):
        (tmp_path / "rules.yaml").write_text(text)
        return tmp_path / "rules.yaml"

    return write
