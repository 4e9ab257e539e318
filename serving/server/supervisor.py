"""`serve`: takes the port, starts the workers, and replaces any that dies."""

import functools
import ipaddress
import os
import re
import socket
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path

from clickforest.runtime import imports, storage
from clickforest.runtime.errors import UserError, quoted
from clickforest.runtime.storage import Folder
from clickforest.runtime.threads import cores
from clickforest.serving.live.places import MEMORY, StateChoice, state_folder
from clickforest.serving.locations import held_folder, is_version, version_folders
from clickforest.serving.server.granian_server import OnRequest, Server, bypass_asyncio
from clickforest.serving.server.options import Options, ShadowChoice
from clickforest.serving.server.store_follower import followed
from clickforest.serving.server.worker_status import WorkerStatus, private_folder
from clickforest.serving.versions import check_engine

# By default one per core, up to this. Forest workers share their tables; the others share nothing.
_MOST_WORKERS = {"forest": 8, "savedmodel": 2}


def serve(
    directory: Folder,
    *,
    engine: str = "forest",
    host: str = "127.0.0.1",
    port: int = 8501,
    name: str = "model",
    workers: int | None = None,
    shadow: ShadowChoice = None,
    state: StateChoice = None,
    writes: bool | None = None,
) -> None:
    """Serves the highest valid version in a run's folder or URL, until Ctrl-C or SIGTERM.

    A version's own folder serves that version alone. `shadow` is a held version's number, or
    "held" for the newest held one: it scores a copy of the traffic, which only /metrics shows.
    `state` is as for `load`. `writes` allows :observe and :update_table, which by default only a
    server on a loopback address takes.
    Port 0 takes any free one. Call it from the main thread, under `if __name__ == "__main__"`.
    """
    check_engine(engine)
    if not re.fullmatch(r"[\w.-]*\w[\w.-]*", name):
        raise UserError(f"the name {quoted(name)} may hold only letters, digits, '_', '.' and '-'")
    if workers is None:
        workers = min(cores(), _MOST_WORKERS[engine])
    if workers < 1:
        raise UserError(f"workers must be 1 or more, not {workers}")

    if state == MEMORY and workers > 1:
        raise UserError("workers cannot share a state in memory; name a folder, or have one worker")
    state = state or state_folder(directory, engine)

    with ExitStack() as stack:
        folder = Path(stack.enter_context(private_folder()))
        if store_url := storage.url_of(directory):
            directory = stack.enter_context(followed(store_url, engine, shadow, folder))
        directory = storage.local(directory, "the run's folder").absolute()
        _check_versions(directory, engine)
        _check_shadow(directory, engine, shadow)
        reserved = stack.enter_context(_reserve(host, port))
        address, port = reserved.getsockname()[:2]
        if sys.platform != "linux":
            reserved.close()
        url = f"http://{f'[{address}]' if ':' in address else address}:{port}/v1/models/{name}"
        server = Server(address, port, workers)
        arguments = server, WorkerStatus(folder), engine, url
        threading.Thread(target=_await_start, args=arguments, daemon=True).start()
        takes_writes = ipaddress.ip_address(address).is_loopback if writes is None else writes
        options = Options(directory, engine, name, shadow, os.fspath(state), takes_writes)
        start = functools.partial(_start_worker, options, folder)
        server.serve(target_loader=start, wrap_loader=False)
    if server.problem:
        raise UserError(server.problem)


def _check_versions(directory: Path, engine: str) -> None:
    if not version_folders(directory, engine):
        raise UserError(
            f"no model in {directory}: it has no folder like {engine}/1; `clickforest run` adds it"
        )


def _check_shadow(directory: Path, engine: str, shadow: ShadowChoice) -> None:
    """A number that is in service passes, so that a restart works after `promote`."""
    if shadow is None:
        return
    if is_version(directory):
        raise UserError(f"shadow scoring needs a run's folder, and {directory} is one version's")
    held = version_folders(held_folder(directory, engine), engine)
    if shadow not in ("held", *held, *version_folders(directory, engine)):
        choices = ", ".join(map(repr, ["held", *held]))
        raise UserError(f"no held {engine} version {quoted(shadow)}; shadow one of {choices}")


def _await_start(server: Server, status: WorkerStatus, engine: str, url: str) -> None:
    """Says when every worker has a model, or stops the server if no version is valid."""
    while not server.interrupt_signal:
        reports = status.reports()
        if sum(report.serving is not None for report in reports) >= server.workers:
            server.has_served = True
            _await_listener(server.bind_addr, server.bind_port)
            print(f"Serving {engine} version {reports[0].serving} at {url}", flush=True)
            for version, problem in reports[0].refused.items():
                print(f"Version {version} is not served: {problem}", file=sys.stderr)
            return
        for report in reports:
            if report.newest is None and report.refused:
                server.give_up(report.refused[max(report.refused)])
        time.sleep(0.02)


def _start_worker(options: Options, status_folder: Path) -> OnRequest:
    """Runs in each new process, so the scorers' libraries stay out of the supervisor."""
    if options.engine == "forest":
        # Arrow imports pandas wherever it is installed, though no request can hold a DataFrame.
        imports.forbid("pandas")
    from clickforest.serving.server.transport import Transport
    from clickforest.serving.server.worker import Worker

    bypass_asyncio()
    return Transport(Worker(options, status_folder).start()).on_request


def _reserve(host: str, port: int) -> socket.socket:
    """Holds the port without listening on it.

    Workers bind with SO_REUSEPORT, so by themselves they would quietly share the port, and its
    requests, with another server. This bind fails if there is one, and makes the next one's fail.
    """
    if not 0 <= port < 1 << 16:
        raise UserError(f"the port must be from 0 to 65535, not {port}")
    held = None
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda entry: entry[0])  # IPv4, if it has both.
        held = socket.socket(family)
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(address)
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    except (OSError, UnicodeError) as error:
        if held is not None:
            held.close()
        reason = getattr(error, "strerror", error)
        raise UserError(f"cannot listen on {quoted(host)}, port {port}: {reason}") from None
    return held


def _await_listener(address: str, port: int) -> None:
    """A worker listens a moment after it reports."""
    for _ in range(500):
        try:
            return socket.create_connection((address, port), timeout=1).close()
        except OSError:
            time.sleep(0.01)
