"""Requests a second and p99 over HTTP, against MLServer on the same LightGBM model.

Ours is sent raw rows; MLServer is sent their ready vectors, so it does less of the job. Both get
the same load from `wrk`, which must be installed and shares their cores. MLServer is tried in
several set-ups, and its best figure in each column is the one compared.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lightgbm
import msgspec
import numpy as np

from benchmarks.http_mlserver import mlserver
from clickforest.runtime.threads import cores
from clickforest.scoring import first_rows
from clickforest.serving.loading import load
from tests.serving.server.process import HOST, INFER, PREDICT, Server, ours

CORES = cores()
CONNECTIONS = 8 * CORES
# For each batch size, how many different requests are sent in turn.
REQUESTS = {1: 5_000, 100: 50}
# Independent copies, processes in each one's pool, and the size of adaptive batches.
MLSERVERS = {
    "MLServer, a copy per core": (CORES, 0, 0),
    "MLServer, copies that batch": (CORES, 0, 8),
    "MLServer, a process pool": (1, CORES, 0),
}

# Its arguments are a file of bodies, one a line, and the ports, which wrk's threads share out.
SCRIPT = """
local threads = 0
function setup(thread)
  thread:set("number", threads)
  threads = threads + 1
end
local requests, at = {}, 0
function init(args)
  wrk.thread.addr = wrk.lookup(wrk.host, args[2 + number % (#args - 1)])[1]
  for body in io.lines(args[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body)
  end
  at = number * 7919
end
function request()
  at = at + 1
  return requests[at % #requests + 1]
end
function done(summary, latency)
  local e = summary.errors
  print(string.format('{"rate": %f, "p99_ms": %f, "failed": %d}',
    summary.requests / summary.duration * 1e6, latency:percentile(99) / 1e3,
    e.connect + e.read + e.write + e.status + e.timeout))
end
"""


@dataclass
class Case:
    name: str
    size: int
    servers: list[Server]
    path: str
    bodies: Path

    def check(self, expected: np.ndarray) -> None:
        for server in self.servers:
            status, text = server.ask(self.path, self.bodies.read_bytes().split(b"\n", 1)[0])
            reply = json.loads(text) if status == 200 else {"predictions": [np.nan]}
            scores = reply.get("predictions") or reply["outputs"][0]["data"]
            if not np.allclose(scores, expected[: self.size], rtol=0, atol=1e-6):
                raise SystemExit(f"{self.name} gave a wrong answer: {text[:200]!r}")

    def measure(self, script: Path, seconds: int) -> dict[str, float]:
        ports = [str(server.port) for server in self.servers]
        options = [f"-t{CORES}", f"-c{CONNECTIONS}", f"-d{seconds}s", "--timeout=60s", "-s", script]
        command = ["wrk", *options, f"http://{HOST}:{ports[0]}{self.path}", "--", self.bodies]
        output = subprocess.run([*command, *ports], capture_output=True, text=True, check=True)
        result = json.loads(output.stdout.splitlines()[-1])
        if result.pop("failed") or not result["rate"]:
            raise SystemExit(f"{self.name} failed requests:\n{output.stdout}")
        for server in self.servers:  # What is still queued must not run in the next one's time.
            server.ask("/v2/health/live")
        return result


def as_instances(rows: list[dict[str, Any]]) -> dict[str, Any]:
    return {"instances": rows}


def as_vectors(matrix: np.ndarray) -> dict[str, Any]:
    # The shortest text that gives back each float32 is the least for MLServer to parse.
    data = matrix.astype(np.float32).astype(str).astype(float).ravel().tolist()
    return {"inputs": [{"name": "x", "shape": matrix.shape, "datatype": "FP32", "data": data}]}


def write_bodies(path: Path, layout: Any, rows: Any, size: int) -> Path:
    starts = range(0, len(rows) - size + 1, size)[: REQUESTS[size]]
    path.write_bytes(
        msgspec.json.Encoder().encode_lines([layout(rows[i : i + size]) for i in starts])
    )
    return path


def show(results: list[dict[str, Any]]) -> None:
    for size in dict.fromkeys(result["rows"] for result in results):
        mine, *peers = lines = [result for result in results if result["rows"] == size]
        print(f"\n{f'rows a request: {size}':<30}{'requests/s':>12}{'p99, ms':>10}")
        for line in lines:
            print(f"{line['server']:<30}{line['rate']:>12,.0f}{line['p99_ms']:>10.2f}")
        rate = mine["rate"] / max(peer["rate"] for peer in peers)
        wait = min(peer["p99_ms"] for peer in peers) / mine["p99_ms"]
        print(f"{'ours over the best of those':<30}{rate:>11.1f}x{wait:>9.1f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="a run folder with a forest")
    parser.add_argument("file", help="a log with at least 100 of its rows")
    parser.add_argument("--rows", type=int, nargs="+", choices=REQUESTS, default=list(REQUESTS))
    parser.add_argument("--seconds", type=int, default=5, help="of each measurement")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path, help="also write the results here")
    options = parser.parse_args()
    if not shutil.which("wrk"):
        parser.error("wrk is not installed")

    scorer = load(options.directory)
    rows = first_rows(scorer, options.file, max(REQUESTS.values()))
    vectors = scorer.embed(rows)
    model = options.directory / "forest" / str(scorer.version) / "model.txt"
    our_scores = scorer.score_many(rows[:100])
    their_scores = lightgbm.Booster(model_file=model).predict(vectors[:100])

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (script := folder / "load.lua").write_text(SCRIPT)
        mine = [stack.enter_context(ours(options.directory, workers=CORES))]
        peers = {
            name: stack.enter_context(mlserver(model, *how)) for name, how in MLSERVERS.items()
        }
        cases = []
        for size in options.rows:
            raw = write_bodies(folder / f"raw{size}", as_instances, rows, size)
            ready = write_bodies(folder / f"ready{size}", as_vectors, vectors, size)
            cases.append(Case("clickforest", size, mine, PREDICT, raw))
            cases += [Case(name, size, servers, INFER, ready) for name, servers in peers.items()]
        for case in cases:
            case.check(our_scores if case.servers is mine else their_scores)
            case.measure(script, 1)
        measured = defaultdict(list)
        for _ in range(options.rounds):
            for case in cases:
                measured[case.name, case.size].append(case.measure(script, options.seconds))

    results = [
        {"server": name, "rows": size}
        | {key: statistics.median(one[key] for one in rounds) for key in rounds[0]}
        for (name, size), rounds in measured.items()
    ]
    print(f"{CORES} cores, {CONNECTIONS} connections, medians of {options.rounds} rounds")
    show(results)
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
