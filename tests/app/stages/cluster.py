"""Runs `clickforest train NAME.yaml --out NAME` for each name, on a cluster of two processes.

TensorFlow's server listens on every interface, whatever address TF_CONFIG gives it. So start this
with `unshare -rn`, in a network that has nothing but 127.0.0.1.
"""

import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
import time

SIOCSIFFLAGS, IFF_UP, SECONDS = 0x8914, 1, 300
CLUSTER = {"chief": ["127.0.0.1:20000"], "worker": ["127.0.0.1:20001"]}
# Starting TensorFlow takes longer than a job, so each process runs all of them.
WORKER = """
import sys
from clickforest.cli import app

for name in sys.argv[1:]:
    app(["train", f"{name}.yaml", "--out", name], standalone_mode=False)
"""


def main(names):
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    plain = {key: value for key, value in os.environ.items() if "proxy" not in key.lower()}
    configs = [{"cluster": CLUSTER, "task": {"type": role, "index": 0}} for role in CLUSTER]
    command, deadline = [sys.executable, "-c", WORKER, *names], time.monotonic() + SECONDS
    workers = [subprocess.Popen(command, env=plain | {"TF_CONFIG": json.dumps(c)}) for c in configs]
    try:
        while None in (codes := [worker.poll() for worker in workers]) and not any(codes):
            assert time.monotonic() < deadline, "the workers hang"
            time.sleep(0.1)
        assert codes == [0, 0], codes
    finally:
        for worker in workers:
            worker.kill()


if __name__ == "__main__":
    main(sys.argv[1:])
