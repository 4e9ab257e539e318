"""Python values in the scratch folder, for the way between the driver and its workers."""

import pickle
from typing import Any

from clickforest.runtime import storage


def load(path: str) -> Any:
    with storage.open_file(path) as file:
        return pickle.loads(file.read())


def store(path: str, value: object) -> None:
    with storage.create(path) as file:
        file.write(pickle.dumps(value, protocol=5))
