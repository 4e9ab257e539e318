import shutil

import pytest

from clickforest.runtime.errors import UserError
from clickforest.serving.server import loaded_versions, loader
from clickforest.serving.server.loaded_versions import LoadedVersions
from clickforest.serving.server.options import Options
from clickforest.serving.server.worker_status import Report
from tests.serving.server.fakes import Recorder


class Disk:
    """Version folders with one file each, which loads if it says "whole"."""

    def __init__(self, root, shadow=None):
        self.root, self.loads = root, []
        self.versions = LoadedVersions(Options(root, "forest", "m", shadow), self.load)

    def write(self, version, text="whole"):
        (self.root / f"forest/{version}").mkdir(parents=True, exist_ok=True)
        (self.root / f"forest/{version}/table").write_text(text)

    def remove(self, version):
        shutil.rmtree(self.root / f"forest/{version}")

    def hold(self, version):
        (self.root / "held/forest").mkdir(parents=True, exist_ok=True)
        (self.root / f"forest/{version}").rename(self.root / f"held/forest/{version}")

    def promote(self, version):
        (self.root / f"held/forest/{version}").rename(self.root / f"forest/{version}")

    def load(self, folder):
        version = int(folder.name)
        self.loads.append(version)
        if not (folder / "table").read_text().startswith("whole"):
            raise UserError("cut short")
        return Recorder(version)

    def ticks(self, *others, count=3):
        """The versions served, tick by tick."""
        served = []
        for _ in range(count):
            self.versions.follow(lambda: others)
            served.append(self.versions.serving.version)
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
    assert disk.versions.refused == {10: "cut short"}
    assert disk.loads == [10, 2, 1]


def test_a_half_copied_version_is_taken_once_it_is_whole(disk, capsys):
    disk.ticks()
    for size in range(5):
        disk.write(3, "whole"[:size])
        assert disk.ticks(count=1) == [2]
    assert disk.loads == [2, 1, 3]
    disk.write(3)
    assert disk.ticks() == [2, 3, 3]
    assert (list(disk.versions.models), disk.versions.refused) == ([3, 2], {})
    assert capsys.readouterr().err.count("version 3 is not served: cut short") == 1


def test_a_passing_failure_is_tried_again(disk, monkeypatch):
    disk.ticks()
    disk.write(3)
    with monkeypatch.context() as patch:
        patch.setattr(loaded_versions, "ServedModel", lambda *_: [][0])
        assert disk.ticks() == [2, 2, 2]
    assert disk.ticks() == [2, 2, 2]
    monkeypatch.setattr(loader, "_RETRY_SECONDS", 0)
    assert disk.ticks() == [3, 3, 3]


def test_removing_a_version_rolls_back_but_never_to_nothing(disk):
    disk.ticks()
    disk.write(3)
    disk.ticks()
    disk.write(2, "whole again")
    disk.remove(3)
    assert disk.ticks() == [2, 2, 2]
    shutil.rmtree(disk.root / "forest")
    assert disk.ticks() == [2, 2, 2]


def test_a_version_replaced_under_its_own_number(disk):
    disk.ticks()
    first = disk.versions.serving
    disk.write(2, "broken")
    assert disk.ticks() == [2, 2, 2] and disk.versions.serving is first
    disk.write(2, "whole, and new")
    assert disk.ticks() == [2, 2, 2] and disk.versions.serving is not first


def test_workers_swap_together(disk):
    disk.ticks()
    disk.write(3)
    disk.write(4)
    assert disk.ticks(Report(serving=2, newest=2)) == [2, 2, 2]
    assert list(disk.versions.models) == [4, 2, 1]
    assert disk.ticks(Report(serving=2, newest=4), Report()) == [4, 4, 4]
    assert list(disk.versions.models) == [4, 3, 2]
    disk.ticks(Report(serving=4, newest=4))
    assert list(disk.versions.models) == [4, 3]


def test_the_previous_version_is_the_next_lower_sound_one(disk):
    disk.write(5, "wh")
    disk.write(9)
    assert disk.ticks(count=1) == [9]
    assert list(disk.versions.models) == [9, 2]
    disk.remove(2)
    disk.ticks(count=1)
    assert list(disk.versions.models) == [9, 1]


def test_a_rollback_waits_for_nobody_and_a_promotion_undoes_it(disk):
    disk.write(7)
    disk.ticks()
    disk.hold(7)
    assert disk.ticks(Report(serving=7, newest=7), count=1) == [2]
    assert list(disk.versions.models) == [2, 1]
    disk.promote(7)
    assert disk.ticks(count=1) == [7]
    assert list(disk.versions.models) == [7, 2]


def test_with_every_version_held_one_goes_on_but_not_by_name(disk):
    disk.ticks()
    disk.hold(1)
    disk.hold(2)
    assert disk.ticks() == [2, 2, 2]
    assert disk.versions.models == {}


@pytest.mark.parametrize(("choice", "expected"), [("held", [3, 4, 3, None]), (3, [3, 3, 3, None])])
def test_the_shadow_follows_the_held_versions(disk, choice, expected):
    def shadow():
        disk.ticks()
        return disk.versions.shadow and disk.versions.shadow.version

    disk, found = Disk(disk.root, choice), []
    for version in 3, 4:
        disk.write(version)
        disk.hold(version)
        found.append(shadow())
        assert list(disk.versions.models) == [2, 1]
    for version in 4, 3:
        disk.promote(version)
        found.append(shadow())
    assert found == expected


def test_a_damaged_shadow_is_reported_and_stops_nothing(disk):
    disk = Disk(disk.root, "held")
    disk.write(3, "wh")
    disk.hold(3)
    assert disk.ticks() == [2, 2, 2]
    assert (disk.versions.shadow, disk.versions.refused) == (None, {3: "cut short"})


def test_counts_outlast_a_swap_and_leave_out_the_warm_up(disk):
    disk.ticks()
    disk.versions.serving.score([{"user": "new"}, {"user": "old"}])
    disk.write(3)
    disk.ticks()
    disk.versions.serving.score([{"user": "new"}])
    assert disk.versions.usage() == {
        ("rows_total", ""): 3,
        ("ids_total", "user"): 3,
        ("unknown_ids_total", "user"): 2,
    }
