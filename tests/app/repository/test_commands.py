import json
import shutil

import pytest
from typer.testing import CliRunner

import clickforest
from clickforest import UserError
from clickforest.cli import app
from clickforest.repository.lock import claimed
from clickforest.runtime import atomic
from tests import nights
from tests.nights import retrain

SITE, ROWS = nights.Site(users=300, items=60), 4000


def served(folder):
    """All that a rollback must cover."""
    names = ["metrics.json", "report.html", "network/weights-0.npz", "network/state-0.npz"]
    numbers = [clickforest.load(folder).version, max(int(p.name) for p in folder.glob("saved*/*"))]
    return numbers, [(folder / name).read_bytes() for name in names]


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Versions 1 and 3 are published, and 2 is held back. Also what served at 1 and at 3."""
    folder = tmp_path_factory.mktemp("history") / "run"
    retrain(SITE.day(0, ROWS), folder)
    first = served(folder)
    retrain(SITE.day(1, ROWS).assign(item=None), folder)
    retrain(SITE.day(2, ROWS), folder)
    return folder, {1: first, 3: served(folder)}


@pytest.fixture
def folder(history, tmp_path):
    return shutil.copytree(history[0], tmp_path / "run")


def statuses(folder):
    return {version["version"]: version["status"] for version in clickforest.versions(folder)}


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return result.stdout


def test_versions_are_listed_with_their_figures_and_reasons(folder):
    assert statuses(folder) == {1: "earlier", 2: "held back", 3: "served"}
    _, held, newest = json.loads(command("versions", folder, "--json"))
    figures = json.loads((folder / "metrics.json").read_text())["engines"]["forest"]["test"]
    assert newest["engines"]["forest"]["test"] == figures
    assert newest["comparison"]["version"] == 1
    table = command("versions", folder)
    assert held["reason"] in table and f"{figures['auc']:.4f}" in table


def test_a_rollback_is_whole_and_lasts(folder, history):
    assert command("rollback", folder) == "Version 1 is in service.\n"
    assert served(folder) == history[1][1]
    again = retrain(SITE.day(2, ROWS), folder)
    assert (again["published"], again["reason"]) == (False, "it was rolled back")
    assert served(folder) == history[1][1]
    with pytest.raises(UserError, match="no version before 1"):
        clickforest.rollback(folder)
    assert retrain(SITE.day(3, ROWS), folder)["comparison"]["version"] == 1
    assert statuses(folder) == {1: "earlier", 2: "held back", 3: "rolled back", 4: "served"}


def test_removing_the_newest_folder_is_a_rollback_too(folder, history):
    shutil.rmtree(folder / "forest" / "3")
    assert not retrain(SITE.day(2, ROWS), folder)["published"]
    assert served(folder) == history[1][1]


def test_a_promotion_can_be_undone(folder, history):
    command("promote", folder, 2)
    assert served(folder)[0] == [2, 2]
    assert statuses(folder) == {1: "earlier", 2: "served", 3: "rolled back"}
    assert json.loads((folder / "metrics.json").read_text())["published"]
    assert clickforest.rollback(folder) == 3
    assert served(folder) == history[1][3]


def test_what_cannot_be_promoted_changes_nothing(folder, history):
    (folder / "held/forest/2/base.npy").write_bytes(b"")
    for number, message in ((2, "is damaged"), (9, "no version 9; it has 1, 2, 3")):
        with pytest.raises(UserError, match=message):
            clickforest.promote(folder, number)
    with claimed(folder), pytest.raises(UserError, match="another run is using"):
        clickforest.rollback(folder)
    assert served(folder) == history[1][3]


def test_pruning_keeps_what_serves_and_frees_no_number(folder, history):
    assert clickforest.prune(folder, keep=2) == []
    assert command("prune", folder, "--keep", 1) == "Deleted versions: 1, 2.\n"
    assert served(folder) == history[1][3]
    network = json.loads((folder / "versions.json").read_text())["versions"][-1]["network"]
    left = {
        path.name
        for place in ("networks", "reports", "held/*")
        for path in folder.glob(f"{place}/*")
    }
    assert left == {network, f"{network}-measured", "3"}
    for engine in ("forest", "savedmodel"):
        shutil.rmtree(folder / engine)
    assert retrain(SITE.day(3, ROWS), folder)["version"] == 4


def test_a_command_killed_between_its_moves_is_finished_by_the_next(folder, history, monkeypatch):
    move = atomic.move

    def dies(source, target):
        move(source, target)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(atomic, "move", dies)
        clickforest.rollback(folder)
    assert served(folder)[0] == [1, 3]
    clickforest.prepare(nights.job(SITE.day(3, 500), None), folder)
    assert served(folder) == history[1][1]


def test_the_stages_make_one_version_and_other_trees_another(tmp_path):
    job = nights.job(SITE.day(0, ROWS), None)
    clickforest.train(job, tmp_path)
    assert clickforest.forest(job, tmp_path)["version"] == 1
    engines = clickforest.run(job, tmp_path, {"forest.trees": 3})["engines"]
    assert (engines["savedmodel"]["version"], engines["forest"]["version"]) == (1, 2)
    clickforest.rollback(tmp_path)
    assert not clickforest.run(job, tmp_path, {"forest.trees": 3})["published"]
    assert clickforest.run(job, tmp_path)["version"] == 1


def test_a_folder_without_versions_is_left_alone(tmp_path):
    with pytest.raises(UserError, match="has no versions"):
        clickforest.rollback(tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_same_rows_in_a_new_file_are_neither_learned_again_nor_brought_back(folder, history):
    rewritten = SITE.day(2, ROWS)[::-1]
    assert retrain(rewritten, folder)["version"] == 3
    assert served(folder) == history[1][3]
    retrain(SITE.day(3, ROWS), folder)
    for _ in range(2):
        clickforest.rollback(folder)
    assert retrain(SITE.day(3, ROWS)[::-1], folder)["reason"] == "it was rolled back"
