"""MLServer on loopback, for the length of a `with` block."""

import json
import os
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.environments import environment
from tests.serving.server.process import HOST, Server, running

# With httptools, orjson and uvloop, each of which MLServer uses if it is there.
MLSERVER_PINS = [
    "fastapi==0.115.14",
    "httptools==0.9.0",
    "lightgbm==4.7.0",
    "mlserver-lightgbm==1.7.1",
    "mlserver==1.7.1",
    "opentelemetry-instrumentation-fastapi==0.67b1",
    "opentelemetry-instrumentation-grpc==0.67b1",
    "opentelemetry-sdk==1.46.1",
    "orjson==3.13.0",
    "protobuf==6.33.6",
    "uvicorn==0.58.0",
    "uvloop==0.21.0",  # MLServer's process pool does not start on 0.24.
]


@contextmanager
def mlserver(model: Path, copies: int, pool: int, batch: int) -> Iterator[list[Server]]:
    """Independent `copies`, each with a `pool` of processes and adaptive batches, or 0 for none."""
    program = environment("mlserver", MLSERVER_PINS).with_name("mlserver")
    settings = {
        "host": HOST,
        "debug": False,
        "gzip_enabled": False,
        "metrics_endpoint": None,
        "parallel_workers": pool,
    }
    model_settings = {
        "name": "model",
        "implementation": "mlserver_lightgbm.LightGBMModel",
        "parameters": {"uri": str(model.absolute())},
        "max_batch_size": batch,
        "max_batch_time": 0.001 if batch else 0,
    }
    with ExitStack() as stack:
        servers = []
        for _ in range(copies):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            ports = dict(zip(("http_port", "grpc_port"), _free_ports(2), strict=True))
            (folder / "settings.json").write_text(json.dumps(settings | ports))
            (folder / "model-settings.json").write_text(json.dumps(model_settings))
            log = stack.enter_context(open(folder / "log", "w"))
            # The processes already fill the cores, so LightGBM's threads would only collide.
            variables = os.environ | {"OMP_NUM_THREADS": "1"}
            started = running(
                [program, "start", folder], cwd=folder, env=variables, stdout=log, stderr=log
            )
            servers.append(Server(stack.enter_context(started), ports["http_port"]))
            if not _becomes_ready(servers[-1]):
                raise RuntimeError(f"MLServer did not start:\n{(folder / 'log').read_text()}")
        yield servers


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in held]


def _becomes_ready(server: Server) -> bool:
    deadline = time.monotonic() + 120
    while server.process.poll() is None and time.monotonic() < deadline:
        try:
            if server.ask("/v2/models/model/ready")[0] == 200:
                return True
        except OSError:
            pass
        time.sleep(0.1)
    return False
