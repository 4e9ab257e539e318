import pytest

import clickforest
from clickforest.scoring import first_rows
from tests.serving.server.fakes import Client, Recorder


@pytest.fixture
def client():
    return Client(Recorder())


@pytest.fixture(scope="session")
def scorer(trained):
    return clickforest.load(trained)


@pytest.fixture(scope="session")
def rows(scorer, log_file):
    return first_rows(scorer, str(log_file), 200)
