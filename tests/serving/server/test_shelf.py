import shutil

import pytest

from clickforest.pipeline.errors import UserError
from clickforest.serving.server import shelf as shelf_module
from clickforest.serving.server.board import Report
from clickforest.serving.server.shelf import Shelf
from tests.serving.server.doors import Recorder


class Disk:
    """Version folders with one file each, which loads if it says "whole"."""

    def __init__(self, root):
        self.root, self.loads = root, []
        self.shelf = Shelf(root, "forest", "m", self.load)

    def write(self, version, text="whole"):
        (self.root / f"forest/{version}").mkdir(parents=True, exist_ok=True)
        (self.root / f"forest/{version}/table").write_text(text)

    def remove(self, version):
        shutil.rmtree(self.root / f"forest/{version}")

    def load(self, version):
        self.loads.append(version)
        if not (self.root / f"forest/{version}/table").read_text().startswith("whole"):
            raise UserError("cut short")
        return Recorder(version)

    def ticks(self, *others, count=3):
        """The versions served, tick by tick."""
        served = []
        for _ in range(count):
            self.shelf.look()
            self.shelf.advance(others)
            served.append(self.shelf.serving.version)
        return served


@pytest.fixture
def disk(tmp_path):
    disk = Disk(tmp_path)
    disk.write(1)
    disk.write(2)
    return disk


def test_a_start_falls_back_to_the_highest_sound_version(disk):
    disk.write(10, "wh")
    assert disk.ticks() == [2, 2, 2]
    assert disk.shelf.refused == {10: "cut short"}
    assert disk.loads == [10, 2]


def test_a_half_copied_version_is_taken_once_it_is_whole(disk, capsys):
    disk.ticks()
    for size in range(5):
        disk.write(3, "whole"[:size])
        assert disk.ticks(count=1) == [2]
    assert disk.loads == [2, 3]
    disk.write(3)
    assert disk.ticks() == [2, 3, 3]
    assert (list(disk.shelf.models), disk.shelf.refused) == ([3], {})
    assert capsys.readouterr().err.count("version 3 is not served: cut short") == 1


def test_a_passing_failure_is_tried_again(disk, monkeypatch):
    disk.ticks()
    disk.write(3)
    with monkeypatch.context() as patch:
        patch.setattr(shelf_module, "Model", lambda *_: [][0])
        assert disk.ticks() == [2, 2, 2]
    assert disk.ticks() == [2, 2, 2]
    monkeypatch.setattr(shelf_module, "_RETRY_SECONDS", 0)
    assert disk.ticks() == [3, 3, 3]


def test_removing_a_version_rolls_back_but_never_to_nothing(disk):
    disk.ticks()
    disk.write(3)
    disk.ticks()
    disk.write(2, "whole again")
    disk.remove(3)
    assert disk.ticks() == [3, 2, 2]
    shutil.rmtree(disk.root / "forest")
    assert disk.ticks() == [2, 2, 2]


def test_a_version_replaced_under_its_own_number(disk):
    disk.ticks()
    first = disk.shelf.serving
    disk.write(2, "broken")
    assert disk.ticks() == [2, 2, 2] and disk.shelf.serving is first
    disk.write(2, "whole, and new")
    assert disk.ticks() == [2, 2, 2] and disk.shelf.serving is not first


def test_workers_swap_together(disk):
    disk.ticks()
    disk.write(3)
    assert disk.ticks(Report(serving=2, newest=2)) == [2, 2, 2]
    assert disk.ticks(Report(serving=2, newest=3), Report()) == [3, 3, 3]
    assert sorted(disk.shelf.models) == [2, 3]
    disk.ticks(Report(serving=3, newest=3))
    assert list(disk.shelf.models) == [3]


def test_counts_outlast_a_swap_and_leave_out_the_warm_up(disk):
    disk.ticks()
    disk.shelf.serving.score([{"user": "new"}, {"user": "old"}])
    disk.write(3)
    disk.ticks()
    disk.shelf.serving.score([{"user": "new"}])
    assert disk.shelf.usage() == {("rows", ""): 3, ("ids", "user"): 3, ("unknown", "user"): 2}
