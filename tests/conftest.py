import os
import signal
import uuid

import pytest
from hypothesis import HealthCheck, settings

import clickforest
from tests import everything, servers

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
os.environ.setdefault("GOMP_SPINCOUNT", "300")  # as we load LightGBM; tests also load it first
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def log_file(tmp_path_factory):
    """20,000 simulated rows: click, user, item, site, device, price, position, probability."""
    return clickforest.simulate(tmp_path_factory.mktemp("log") / "clicks.csv", 20_000)


@pytest.fixture(scope="session")
def job(log_file):
    """A quick job. Copy it before changing it."""
    return {
        "data": {"train": str(log_file)},
        "label": "click",
        "group": "user",
        "features": {
            **dict.fromkeys(["user", "item", "site", "device"], "categorical"),
            **dict.fromkeys(["price", "position"], "numeric"),
        },
        "model": {"name": "deepfm", "width": 8, "hidden": [32]},
        "train": {"epochs": 4, "search": False, "batch_size": 256},
        "forest": {"trees": 25, "fuzzify": False},
    }


@pytest.fixture(scope="session")
def trained(job, tmp_path_factory):
    """The folder of a whole run of `job`. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("trained")
    clickforest.run(job, folder)
    return folder


@pytest.fixture(scope="session")
def trained_on_everything(tmp_path_factory):
    """A run with every feature kind. Its pictures lie in the folder above it."""
    folder = tmp_path_factory.mktemp("everything")
    clickforest.run(everything.job(folder), folder / "run")
    return folder / "run"


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """SeaweedFS, as the only S3 server of this process and its children. Gives its `Relay`."""
    with (
        servers.seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as port,
        servers.Relay(port) as relay,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in servers.s3_environment(relay.port).items():
            patch.setenv(name, value)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield relay
        relay.shutdown()


@pytest.fixture
def bucket(s3):
    """The URL of an empty folder in that server."""
    s3.reset()
    yield f"s3://logs/{uuid.uuid4().hex}"
    s3.reset()
