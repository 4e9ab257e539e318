"""The `serve` command as a process on loopback, for the length of a `with` block."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import psutil

HOST = "127.0.0.1"
PREDICT, RANK = "/v1/models/model:predict", "/v1/models/model:rank"
INFER = "/v2/models/model/infer"


@dataclass
class Server:
    process: subprocess.Popen
    port: int

    def ask(self, path: str, body: Any = None) -> tuple[int, bytes]:
        """GET, or POST if there is a body, on a connection of its own."""
        connection = HTTPConnection(HOST, self.port, timeout=60)
        try:
            method = "GET" if body is None else "POST"
            connection.request(method, path, body, {"content-type": "application/json"})
            reply = connection.getresponse()
            return reply.status, reply.read()
        finally:
            connection.close()

    def workers(self) -> list[psutil.Process]:
        """The oldest first."""
        found = []
        for child in psutil.Process(self.process.pid).children():
            try:
                if "--multiprocessing-fork" in child.cmdline():
                    found.append((child.create_time(), child.pid, child))
            except psutil.NoSuchProcess:
                continue
        return [child for *_, child in sorted(found)]


@contextmanager
def running(command: list[Any], **options: Any) -> Iterator[subprocess.Popen]:
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                process.kill()


@contextmanager
def ours(directory: Path, stderr: Any = None, flags: Any = (), **options: Any) -> Iterator[Server]:
    settings = [f"--{key}={value}" for key, value in ({"host": HOST, "port": 0} | options).items()]
    command = [sys.executable, "-m", "clickforest", "serve", directory, *settings, *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": stderr, "text": True}
    with running(command, start_new_session=True, **pipes) as process:
        if not (line := process.stdout.readline()).startswith("Serving"):
            raise RuntimeError(f"the server did not start: {line}")
        yield Server(process, int(line.split(":")[-1].split("/")[0]))
