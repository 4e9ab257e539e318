import pytest

from tests.serving.server.doors import Door, Recorder


@pytest.fixture
def door():
    return Door(Recorder())
