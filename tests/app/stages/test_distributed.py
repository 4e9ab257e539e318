import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import clickforest
from clickforest.models.manifest import NetworkManifest
from clickforest.models.trained import load_arrays
from clickforest.models.training.stream import LEAST_BLOCKS
from clickforest.pipeline.stored.records import Records
from tests.models import logs

TESTS = Path(__file__).parents[2]


def succeed(*command, cwd):
    done = subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert done.returncode == 0, done.stdout.decode()[-6000:]


def test_two_devices():
    file = TESTS / "models" / "training" / "two_devices.py"
    succeed(sys.executable, "-m", "pytest", "-q", "--tb=short", file, cwd=TESTS.parent)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The folder in which two workers have run the jobs `small` and `uneven`."""
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rn", "true"]).returncode:
        pytest.skip("needs a network namespace, to keep TensorFlow's servers on 127.0.0.1")
    folder, valid = tmp_path_factory.mktemp("cluster"), logs.frame(400, 1)
    small = logs.job(folder / "a", logs.frame(700), valid)
    small["model"] = logs.model("din", activation="dice").model_dump()
    small["train"] = logs.settings(epochs=2, dense={"name": "adagrad"}, forget=9, average=0.6)
    uneven = logs.job(folder / "b", logs.frame(2 * LEAST_BLOCKS * 512 + 3), valid, logs.PAIR)
    uneven["model"] = logs.model("fm").model_dump()
    uneven["train"] = logs.settings(epochs=2, batch_size=255, bmuf={"block": 4})
    for name, job in (("small", small), ("uneven", uneven)):
        job["train"]["checkpoint_seconds"] = 0
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(job))
    launcher = Path(__file__).with_name("cluster.py")
    succeed("unshare", "-rn", sys.executable, launcher, "small", "uneven", cwd=folder)
    return folder


def test_two_workers_end_with_the_weights_of_one(cluster):
    clickforest.train(cluster / "small.yaml", cluster / "alone")
    weights = (load_arrays(cluster / name / "network/weights-0.npz") for name in ("small", "alone"))
    logs.assert_close(*weights, 1e-4)


def test_workers_with_uneven_shards_finish_and_the_chief_publishes(cluster):
    folder = cluster / "uneven"
    assert len(Records(folder / "records").index["train"]) == 2 * LEAST_BLOCKS + 1
    member = NetworkManifest.read(folder / "network").members[0]
    assert member.train.batch_size == 256
    assert member.history[-1].valid_auc > 0.8
    assert [path.name for path in (folder / "savedmodel").iterdir()] == ["1"]
    rows = [{"user": "u3", "item": "i1"}, {"user": "u0", "item": "i1"}]
    liked, disliked = clickforest.load(folder, "savedmodel").score_many(rows)
    assert liked > 0.8 > 0.3 > disliked
