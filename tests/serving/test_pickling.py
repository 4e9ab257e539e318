import pickle
import shutil
import subprocess
import sys

import pytest

import clickforest

ELSEWHERE = """
import pickle, sys
scorer, rows = pickle.load(sys.stdin.buffer)
found = scorer.version, scorer.score(rows[0]), scorer.score_many(rows).tolist()
pickle.dump(found, sys.stdout.buffer)
"""


@pytest.fixture
def without_folder(trained_on_everything, tmp_path):
    def load(engine, **options):
        shutil.copytree(trained_on_everything / engine / "1", tmp_path / engine / "12")
        scorer = clickforest.load(tmp_path, engine, **options)
        shutil.rmtree(tmp_path / engine)
        return scorer, scorer.manifest.samples.rows

    return load


@pytest.mark.parametrize("protocol", [4, 5])
def test_a_forest_scores_the_same_in_another_process(without_folder, protocol):
    scorer, rows = without_folder("forest")
    expected = 12, scorer.score(rows[0]), scorer.score_many(rows).tolist()
    sent = pickle.dumps((scorer, rows), protocol)
    returned = subprocess.check_output([sys.executable, "-c", ELSEWHERE], input=sent)
    assert pickle.loads(returned) == expected


def test_a_savedmodel_keeps_its_scores_and_settings_through_two_pickles(without_folder):
    scorer, rows = without_folder("savedmodel", read_files=False)
    copy = pickle.loads(pickle.dumps(scorer))
    copy = pickle.loads(pickle.dumps(copy))
    assert (copy.version, copy.read_files) == (12, False)
    assert copy.score_many(rows).tolist() == scorer.score_many(rows).tolist()
