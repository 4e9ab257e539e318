import numpy as np
import pyarrow as pa
import pytest

from clickforest.pipeline import partitions
from clickforest.pipeline.beam import runs, shuffle
from clickforest.pipeline.beam.steps import Step
from clickforest.pipeline.runner import BeamSettings, Runner

TASKS, ROWS = 12, 500


def numbers(count, task):
    """Multiples of 7 get no rows."""
    values = np.arange(task * ROWS, (task + 1) * ROWS)
    values = values[values % count % 7 > 0]
    yield partitions.tagged(pa.table({"value": values}), values % count)
    words = pa.array([f"task {task}"]).dictionary_encode()
    yield partitions.tagged(pa.table({"word": words}), 1)


def collect(_, partition):
    rows = [row for table in partition.tables for row in table.to_pylist()]
    yield partition.number, sorted(map(str, rows))


@pytest.mark.parametrize(("count", "rounds"), [(4, 1), (5, 2), (30, 3)])
def test_each_row_reaches_its_partition_once(count, rounds, tmp_path, monkeypatch):
    monkeypatch.setattr(shuffle, "FAN_OUT", 4)
    monkeypatch.setattr(shuffle, "RUN_BYTES", 8000)
    written, write = [], runs.RunBuffer.write

    def noted(buffer, folder):
        size, segments = buffer.size, write(buffer, folder)
        written.append((size, len(segments)))
        return segments

    monkeypatch.setattr(runs.RunBuffer, "write", noted)
    transform = "Make" >> Step(numbers) | shuffle.Shuffle(count) | "Collect" >> Step(collect)
    found = Runner(BeamSettings(workers=2), str(tmp_path)).run("", transform, count, TASKS)

    expected = {
        number: [{"value": value} for value in range(number, TASKS * ROWS, count)]
        for number in range(count)
        if number % 7
    }
    expected[1] += [{"word": f"task {task}"} for task in range(TASKS)]
    assert found == {number: sorted(map(str, rows)) for number, rows in expected.items()}
    assert len(shuffle.spans(count)) == rounds
    sizes, segments = np.array(written).T
    assert sizes.max() < 2 * shuffle.RUN_BYTES
    assert segments.max() <= shuffle.FAN_OUT
    assert not list(tmp_path.iterdir())
