"""Sends one worker more large batches than it can take, and times small requests meanwhile."""

import argparse
import gzip
import statistics
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

from msgspec.json import encode

from clickforest.scoring import first_rows
from clickforest.serving.loading import load
from tests.serving.server.process import HOST, PREDICT, Server, ours


def timed(server: Server, body: bytes, headers: dict[str, str]) -> tuple[int, float]:
    """The status, and the seconds that it took."""
    connection, start = HTTPConnection(HOST, server.port, timeout=300), time.perf_counter()
    connection.request("POST", PREDICT, body, headers)
    reply = connection.getresponse()
    reply.read()
    connection.close()
    return reply.status, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="a run folder with a forest")
    parser.add_argument("file", help="a log of its rows")
    parser.add_argument("--batches", type=int, default=30)
    parser.add_argument("--megabytes", type=int, default=27)
    options = parser.parse_args()

    rows = first_rows(load(options.directory), options.file, 1000)
    batch = encode({"instances": rows * (options.megabytes * 10**6 // len(encode(rows)))})
    small = gzip.compress(encode({"instances": rows[:1]}))
    with ours(options.directory, workers=1) as server, ThreadPoolExecutor(options.batches) as pool:
        (worker,) = server.workers()
        memory, waits = [worker.memory_info().rss], []
        batches = [pool.submit(timed, server, batch, {}) for _ in range(options.batches)]
        while not all(sent.done() for sent in batches):
            time.sleep(0.05)
            status, seconds = timed(server, small, {"content-encoding": "gzip"})
            if status != 200:
                raise SystemExit(f"FAILED: a small request got {status}")
            waits.append(seconds)
            memory.append(worker.memory_info().rss)
    statuses = Counter(sent.result()[0] for sent in batches)
    slowest = max(sent.result()[1] for sent in batches)
    print(f"batches by status: {dict(statuses)}; the last one ended after {slowest:.1f} s")
    print(f"{len(waits)} small requests: median {statistics.median(waits):.3f} s", end=", ")
    print(f"worst {max(waits):.3f} s")
    print(
        f"the worker's memory: {memory[0] / 1e6:.0f} MB at first, {max(memory) / 1e6:.0f} at most"
    )


if __name__ == "__main__":
    main()
