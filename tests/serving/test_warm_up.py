import subprocess
import sys

# Numba takes its compiler lock to compile, and also to read from its cache.
FIRST_REQUESTS = """
import json, sys
from pathlib import Path
from numba.core import event
from clickforest.serving.server.options import Options
from clickforest.serving.server.worker import Worker

worker = Worker(Options(Path(sys.argv[1]), "forest", "m"), Path(sys.argv[2]))
worker._follow()
scorer = worker._versions.serving.scorer
rows = scorer.manifest.samples.rows[:3]
unusual = rows[0] | {"tags": "['a', 'b']"}
columns = {name: [row[name] for row in rows] for name in scorer.inputs}
requests = [
    ("predict", {"instances": rows[:1]}),
    ("predict", {"instances": rows}),
    ("predict", {"instances": [unusual]}),
    ("predict", {"inputs": columns}),
    ("rank", {"context": rows[0], "candidates": [{"item": 1}, {"item": 2}]}),
    ("rank", {"context": unusual, "candidates": {"item": [1, 2]}}),
]
with event.install_recorder("numba:compiler_lock") as recorder:
    for route, request in requests:
        body = json.dumps(request).encode()
        assert worker._routes.answer("POST", f"/v1/models/m:{route}", {}, body)[0] == 200
    scorer.embed(rows)
print(len(recorder.buffer))
"""


def test_loading_leaves_nothing_to_compile(trained_on_everything, tmp_path):
    command = [sys.executable, "-c", FIRST_REQUESTS, trained_on_everything, tmp_path]
    assert int(subprocess.check_output(command)) == 0
