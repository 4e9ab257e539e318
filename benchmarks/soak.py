"""Keeps the server busy on loopback through model swaps, killed workers and malformed requests.

Every score is compared with the Python API's, for the version that the reply names. It fails on a
wrong answer, a request lost outside a killed worker, a missed swap, or memory that grows.
"""

import argparse
import itertools
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from clickforest.runtime import limits
from clickforest.scoring import first_rows
from clickforest.serving.loading import load
from tests.serving.server.load_clients import EXPECTED, Load, malformed_requests, sound_requests
from tests.serving.server.process import PREDICT, Server, ours
from tests.serving.server.swapped_versions import publish, variant

SWAP_SECONDS = 5
CLIENTS = 8
MOST_GROWTH = 0.05


def disturb(
    server: Server, clients: Load, served: Path, models: list[Path], seconds: float
) -> dict:
    """Publishes versions, every third one cut short at first, and kills the youngest worker."""
    counts = dict.fromkeys(["swaps", "half-copied versions", "kills", "oversized, refused"], 0)
    problems, memory, oldest = [], [], server.workers()[0]
    start = time.monotonic()
    for version in itertools.count(2):
        if time.monotonic() + SWAP_SECONDS > start + seconds:
            break
        turn_ends, model = time.monotonic() + SWAP_SECONDS, models[version % len(models)]
        if version % 3 == 0:
            table = publish(model, served, version, whole=False)
            time.sleep(1)
            if version in clients.versions:
                problems.append(f"version {version} was served half-copied")
            shutil.copyfile(model / table.name, table)
            counts["half-copied versions"] += 1
        else:
            publish(model, served, version)
        deadline = time.monotonic() + 60
        while version not in clients.versions and time.monotonic() < deadline:
            time.sleep(0.05)
        if version not in clients.versions:
            problems.append(f"version {version} was never served")
            break
        counts["swaps"] += 1
        shutil.rmtree(served / "forest" / str(version - 2), ignore_errors=True)
        time.sleep(max(1, turn_ends - time.monotonic()))
        memory.append(oldest.memory_info().rss / 2**20)
        if version % 12 == 3:
            if server.ask(PREDICT, bytes(limits.REQUEST_BYTES + 1))[0] == 413:
                counts["oversized, refused"] += 1
            else:
                problems.append("an oversized request was not refused")
            clients.kill(server.workers()[-1])
            counts["kills"] += 1
    time.sleep(max(0, start + seconds - time.monotonic()))
    return {"counts": counts, "problems": problems, "memory": memory}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="a run folder with a forest; it is only read")
    parser.add_argument("file", help="a log of its rows")
    parser.add_argument("--minutes", type=float, default=10)
    options = parser.parse_args()
    if options.minutes < 0.5:
        parser.error("--minutes must be at least 0.5")

    scorer = load(options.directory)
    rows = first_rows(scorer, options.file, 2000)
    with tempfile.TemporaryDirectory() as folder:
        served = Path(folder, "served")
        models = [scorer.folder, variant(scorer.folder, Path(folder, "variant"))]
        requests = sound_requests([load(model) for model in models], rows)
        requests += malformed_requests(scorer, rows)
        publish(models[1], served, 1)
        with ours(served, workers=2) as server, Load(server, requests).running(CLIENTS) as clients:
            run = disturb(server, clients, served, models, 60 * options.minutes)
            if len(server.workers()) != 2:
                run["problems"].append("a killed worker was not replaced")

    counts, problems, memory = clients.counts, run["problems"], run["memory"]
    shown = dict.fromkeys(["wrong score", "wrong status", "lost", *sorted(EXPECTED)], 0)
    for name, count in ({"requests": counts.total()} | shown | counts | run["counts"]).items():
        print(f"{name:<26}{count:>12,}")
    if quarter := len(memory) // 4:  # The first one is left out, as the warm-up.
        early, late = map(statistics.median, (memory[quarter : 2 * quarter], memory[-quarter:]))
        print(f"one worker's memory: {early:.1f} MiB in the second quarter, {late:.1f} in the last")
        if late > early * (1 + MOST_GROWTH):
            problems.append("memory grew")
    problems += [f"{counts[name]:,} {name}" for name in counts.keys() - EXPECTED]
    if problems:
        raise SystemExit("FAILED: " + "; ".join(problems))


if __name__ == "__main__":
    main()
