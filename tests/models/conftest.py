import pytest

from tests.models import logs


@pytest.fixture(scope="session")
def records(tmp_path_factory):
    return logs.prepare(tmp_path_factory.mktemp("all"), logs.frame(4000), logs.frame(600, 1))


@pytest.fixture(scope="session")
def pair_records(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    return logs.prepare(folder, logs.frame(4000), logs.frame(600, 1), logs.PAIR)
