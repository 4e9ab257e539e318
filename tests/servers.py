"""Real servers for the tests, on 127.0.0.1. `make tools` installs them."""

import json
import os
import re
import shutil
import socket
import socketserver
import subprocess
import threading
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

_TOOLS = Path(__file__).parent.parent / ".tools" / "bin"
_REQUEST = re.compile(rb"([A-Z]+) (/\S*) HTTP/1\.1\r\n")
KEY, SECRET = "test-key", "test-secret"


def program(name):
    """The path of an installed program. Without it, the test is skipped."""
    path = shutil.which(name, path=f"{_TOOLS}{os.pathsep}{os.environ.get('PATH', '')}")
    if path is None:
        pytest.skip(f"{name} is not installed; `make tools` installs it")
    return path


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [held.getsockname()[1] for held in sockets]


@contextmanager
def running(command, folder, is_ready):
    """A server's process, from when `is_ready()` no longer raises OSError."""
    log = folder / "log.txt"
    with log.open("wb") as output:
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 180
        while True:
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()[-2000:]
            with suppress(OSError):
                is_ready()
                break
            time.sleep(0.1)
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def seaweedfs(folder):
    """An S3 server with the bucket `logs`. Gives its port.

    In its first 15 seconds, it keeps a write waiting.
    """
    keys = {"accessKey": KEY, "secretKey": SECRET}
    identity = {"name": "test", "credentials": [keys], "actions": ["Admin"]}
    (folder / "keys.json").write_text(json.dumps({"identities": [identity]}))
    (folder / "master.toml").write_text("[master.volume_growth]\ncopy_1 = 1\n")
    parts = ("master", "volume", "filer", "s3")
    names = [f"{part}.{port}" for part in parts for port in ("port", "port.grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [program("weed"), "server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-dir=."]
    command += ["-master.telemetry=false", "-master.raftHashicorp", "-volume.max=8"]
    command += [
        "-master.volumeSizeLimitMB=1024",
        "-s3",
        "-s3.config=keys.json",
        "-s3.port.iceberg=0",
    ]
    command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def is_ready():
        socket.create_connection(("127.0.0.1", ports["s3.port"])).close()
        url = f"http://127.0.0.1:{ports['filer.port']}/buckets/logs/ready"
        direct.open(urllib.request.Request(url, b"ready", method="PUT")).close()

    try:
        with running(command, folder, is_ready):
            yield ports["s3.port"]
    finally:
        for part in parts:  # It has no option for where these go.
            Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock").unlink(True)


def s3_environment(port):
    """With these, the AWS SDK looks for nothing but that port."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_SESSION_TOKEN": "",
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "no_proxy": "127.0.0.1",
    }


class Relay(socketserver.ThreadingTCPServer):
    """Stands before an HTTP server, to count what passes and to break the network."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.target, self.port = port, self.server_address[1]
        self.reset()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reset(self):
        self.requests = []
        """Each one's method and path."""
        self.replies = []
        """The path that each part of a reply answers, and its size."""
        self.drops = lambda method, path: False

    def downloaded(self, part=""):
        """Bytes, with the headers, for the paths that hold `part`."""
        return sum(size for path, size in self.replies if part in path)


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        relay, self.path = self.server, ""
        with socket.create_connection(("127.0.0.1", relay.target)) as server, suppress(OSError):
            for end in (server, self.request):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self.reply, args=[server], daemon=True).start()
            while data := self.request.recv(1 << 20):
                if request := _REQUEST.match(data):
                    method, self.path = request[1].decode(), request[2].decode()
                    if relay.drops(method, self.path):
                        break
                    relay.requests.append((method, self.path))
                server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)

    def reply(self, server):
        with suppress(OSError):
            while data := server.recv(1 << 20):
                self.server.replies.append((self.path, len(data)))
                self.request.sendall(data)
            self.request.shutdown(socket.SHUT_RDWR)
