"""What both engines promise, through every form of rows."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import clickforest
from clickforest import UserError
from clickforest.pipeline.measures import metrics
from tests import everything


@pytest.fixture(scope="module", params=["forest", "savedmodel"])
def scorer(request, trained):
    return clickforest.load(trained, request.param)


@pytest.fixture(scope="module")
def frame(tmp_path_factory):
    return pd.read_csv(
        clickforest.simulate(tmp_path_factory.mktemp("later") / "log.csv", 20_000, seed=5)
    )


def test_scores_follow_the_true_probabilities(scorer, frame):
    scores = scorer.score_many(frame)
    assert metrics.auc(frame.click.to_numpy(), scores) > 0.66
    assert scores.mean() == pytest.approx(frame.probability.mean(), rel=0.1)


def test_every_form_of_rows_gives_the_same_scores(scorer, frame):
    some = frame[:70]
    expected, rows = scorer.score_many(some), some.to_dict("records")
    forms = [
        rows,
        iter(rows),
        pa.Table.from_pandas(some),
        some.to_dict("list"),
        {name: some[name].to_numpy() for name in some},
        some.astype(object),
        some.astype({"user": "category", "position": "Int64"}).rename(columns=str.upper),
        [{k: str(v) for k, v in row.items() if v == v} for row in rows],
    ]
    for form in forms:
        np.testing.assert_allclose(scorer.score_many(form), expected, atol=1e-6)
    np.testing.assert_allclose([scorer.score(row) for row in rows], expected, atol=1e-6)
    assert scorer.score_many([]).shape == scorer.score_many(some[:0]).shape == (0,)


def test_rank_is_score_many_with_the_context_filled_in(scorer, frame):
    context, candidates = (
        {"user": "u3", "site": "s1", "item": "i0"},
        frame[["item", "device", "price", "position"]][:90],
    )
    expected = scorer.score_many(candidates.assign(user="u3", site="s1"))
    for form in (candidates, candidates.to_dict("records")):
        np.testing.assert_allclose(scorer.rank(context, form), expected, atol=1e-6)
    mixed = scorer.rank(context, [{}, {"item": "i9"}])
    np.testing.assert_allclose(
        mixed, scorer.score_many([context, context | {"item": "i9"}]), atol=1e-6
    )


def test_missing_and_unknown_are_different_things(scorer):
    fields = ("user", "item", "site")
    missing = {scorer.score(dict.fromkeys(fields, blank)) for blank in (None, "", np.nan)}
    missing.add(scorer.score({}))
    unknown = {scorer.score(dict.fromkeys(fields, new)) for new in ("nobody", 10**30, "日本")}
    assert len(missing) == len(unknown) == 1
    assert missing != unknown
    assert all(0 < score < 1 for score in missing | unknown)


def test_unknown_ids_are_counted(scorer):
    seen, unknown = scorer.lookups()["item"]
    scorer.score_many([{"item": "i0"}, {"item": "new"}, {}])
    scorer.score({"item": "new"})
    assert scorer.lookups()["item"] == (seen + 3, unknown + 2)


def test_mistakes_name_the_row_and_field(scorer, frame):
    bad = pd.concat([frame, frame], ignore_index=True).astype({"price": object})
    bad.loc[27_000, "price"] = "cheap"
    mistakes = {
        "row 27000, field 'price': 'cheap' is not a number": bad,
        "row 1, field 'user'": [{}, {"user": {"a": 1}}],
        "row 0, field 'item'.*UTF-8": [{"item": b"\xff"}],
        "no column 'price'; did you mean 'prize'": frame.rename(columns={"price": "prize"}),
        "row 0, field 'User'.*did you mean 'user'": [{"User": "u1"}],
        "a row is a dict": [["u1"]],
        "`score` takes a single row": {"user": "u1"},
    }
    for message, rows in mistakes.items():
        with pytest.raises(UserError, match=message):
            scorer.score_many(rows)
    with pytest.raises(UserError, match="field 'price'"):
        scorer.score({"price": [1]})


def test_threads_share_a_scorer(scorer, frame):
    rows = frame[:200].to_dict("records")
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_allclose(
            list(pool.map(scorer.score, rows)), scorer.score_many(rows), atol=1e-6
        )


def test_stock_lightgbm_gives_the_forests_scores(trained, frame, trained_on_everything, tmp_path):
    for folder, rows in (
        (trained, frame),
        (trained_on_everything, everything.frame(300, tmp_path, 1)),
    ):
        scorer = clickforest.load(folder)
        booster = lightgbm.Booster(model_file=scorer.folder / "model.txt")
        expected = booster.predict(scorer.embed(rows))
        np.testing.assert_allclose(scorer.score_many(rows), expected, atol=1e-9)
        alone = [scorer.score(row) for row in rows[:300].to_dict("records")]
        np.testing.assert_allclose(alone, expected[:300], atol=1e-9)


def test_images_by_name_path_and_bytes(trained_on_everything):
    path = trained_on_everything.parent / "1.png"
    network, forest = (clickforest.load(trained_on_everything, e) for e in ("savedmodel", "forest"))
    by_bytes = network.score({"photo": path.read_bytes()})
    assert by_bytes == network.score({"photo": str(path)}) == network.score({"photo": path})
    assert by_bytes != network.score({})
    with pytest.raises(UserError, match=r"field 'photo'.*not a whole"):
        network.score({"photo": b"not a picture"})
    with pytest.raises(UserError, match="must be given as its bytes"):
        clickforest.load(trained_on_everything, "savedmodel", read_files=False).score(
            {"photo": str(path)}
        )
    *known, new = forest.embed(
        [{"photo": name} for name in ("0.jpg", "1.png", "2.png", "3.png", "new.png")]
    )
    slot, width = forest.schema.fields["photo"].slot, forest.stack.table.shape[1]
    columns = slice(slot * width, (slot + 1) * width)
    np.testing.assert_allclose(new[columns], np.mean(known, axis=0)[columns], atol=1e-6)
    assert np.ptp(known, axis=0)[columns].any()


def test_a_moved_forest_scores_the_same_without_the_heavy_libraries(trained, tmp_path):
    shutil.copytree(trained / "forest" / "1", tmp_path / "moved")
    row = {"user": "u1", "item": "i2", "price": 9.5}
    code = (
        f"import sys, clickforest; print(clickforest.load(sys.argv[1]).score({row}))\n"
        "assert not {'tensorflow', 'keras', 'apache_beam', 'lightgbm'} & set(sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "moved"])
    assert float(printed) == clickforest.load(trained).score(row)


@pytest.mark.parametrize("engine", ["forest", "savedmodel"])
def test_the_jobs_words_for_missing_hold_outside_files(trained_on_everything, engine):
    scorer = clickforest.load(trained_on_everything, engine)
    row = dict.fromkeys(scorer.inputs) | {"item": "?", "price": "?", "age": -99, "seen": "?"}
    scores = [scorer.score(row), *scorer.score_many(pd.DataFrame([row])), *scorer.rank(row, [{}])]
    assert scores == pytest.approx([scorer.score({})] * 3, abs=1e-7)


def test_candidates_that_would_all_get_one_score_are_refused(scorer, frame):
    context = frame.iloc[0]
    assert scorer.rank(context, [{}])[0] == pytest.approx(scorer.score(context), abs=1e-6)
    for wrong in ([{"Item": 1}], ["i1"], [{"item_id": 1}], pd.DataFrame({"item_id": [1]})):
        with pytest.raises(UserError, match=r"'item'|a row is a dict"):
            scorer.rank(context, wrong)
