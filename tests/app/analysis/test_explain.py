import csv
import itertools
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image
from scipy.special import logit, softmax

import clickforest
from clickforest import explain, export_embeddings
from clickforest.analysis.explain.shapley import FeatureGroups
from clickforest.cli import analysis as commands
from clickforest.models.manifest import NetworkManifest
from clickforest.pipeline.stored.records import Records
from clickforest.scoring.sources import SourceReader


def wide(result):
    return result.contributions.pivot(index="row", columns="field", values="contribution")


def exported(folder, tmp_path):
    export_embeddings(folder, tmp_path / "table.parquet")
    return pd.read_parquet(tmp_path / "table.parquet").dropna().set_index(["field", "token"])


def assert_adds_up(result, scores):
    total = wide(result).sum(axis=1).to_numpy() + result.scores.baseline
    np.testing.assert_allclose(total, logit(scores), atol=1e-4)


def test_contributions_add_up_to_the_served_logit(trained, later):
    frame = pd.read_csv(later)
    result = explain(trained, later, rows=7)
    assert_adds_up(result, clickforest.predict(trained, frame[:7]))
    pd.testing.assert_frame_equal(
        explain(trained, frame, rows=7).contributions, result.contributions
    )


def test_contributions_of_lr_are_its_centred_weights(linear, later, tmp_path):
    folder = shutil.copytree(linear, tmp_path / "run", ignore=shutil.ignore_patterns("records"))
    frame, table = pd.read_csv(later), exported(linear, tmp_path)
    frame = frame[frame["item"].isin(table.loc["item"].index)][:20]
    result = explain(folder, frame, "savedmodel", rows=20)
    assert "mean of these rows" in result.notes[0]
    slope = NetworkManifest.read(linear / "network").calibration[0]
    for name in ("item", "site", "device"):
        weights = slope * np.concatenate(table.loc[name].weights[frame[name]].tolist())
        np.testing.assert_allclose(wide(result)[name], weights - weights.mean(), atol=1e-5)


def test_with_pairwise_effects_values_are_exactly_shapleys(trained):
    records = Records(trained / "records")
    pool, groups = records.sample("train", 20).encoded.take(slice(6)), FeatureGroups(records.schema)
    pairs = np.random.default_rng(0).normal(size=(6, 6))

    def model(ids):
        return np.einsum("ri,ij,rj->r", np.sin(ids), pairs, np.cos(ids))

    def worth(fields):
        return model(np.where(np.isin(np.arange(6), fields), pool.ids[0], pool.ids[1:])).mean()

    worths = {s: worth(s) for n in range(7) for s in itertools.combinations(range(6), n)}
    expected = np.zeros(6)
    for order in itertools.permutations(range(6)):
        steps = np.diff([worths[tuple(sorted(order[:n]))] for n in range(7)])
        expected[list(order)] += steps / 720
    found = groups.shapley(lambda encoded: model(encoded.ids), pool, 1)
    np.testing.assert_allclose(found[0], expected, atol=1e-9)


@pytest.fixture(scope="module")
def seen(pictured):
    return explain(pictured[0] / "run", pictured[0] / "log.csv", "savedmodel", rows=18)


def test_the_planted_picture_gets_the_credit_in_both_engines(pictured, seen):
    folder, frame = pictured
    red = np.array([int(name[:-4]) % 2 for name in frame.picture[:18]]) > 0
    for result in (seen, explain(folder / "run", frame, rows=18, images=str(folder))):
        shares = wide(result)
        assert (np.where(red, shares.picture, -shares.picture) > 0.7).all()
        assert shares[["item", "past"]].abs().mean().max() < 0.3
        assert_adds_up(result, result.scores.score)
        assert len(result.saliency) == 18 and len(result.attention) == len(seen.attention)


def test_attention_is_the_formula_on_the_newest_events(pictured, seen, tmp_path):
    folder, frame = pictured
    vectors = exported(folder / "run", tmp_path).loc["item"].embedding
    layers = clickforest.networks(folder / "run")[0].body.layers
    layer = next(layer for layer in layers if hasattr(layer, "by_age"))
    w0, b0, w1, b1 = (w.numpy() for part in layer.stack for w in part.weights)
    assert 0 not in set(seen.attention.row)  # its history is empty
    for row in (3, 5):
        past = frame.past[row].split("|")[-4:]
        e, c = np.stack(vectors[past]), np.tile(vectors[frame["item"][row]], (len(past), 1))
        raw = (np.maximum(np.hstack([e, c, e - c, e * c]) @ w0 + b0, 0) @ w1 + b1)[:, 0]
        expected = softmax(raw + 10 * layer.by_age.numpy()[: len(past)][::-1])
        found = seen.attention[seen.attention.row == row]
        assert list(found["item"]) == past
        np.testing.assert_allclose(found.weight, expected, atol=1e-5)


def test_saliency_is_the_slope_of_the_savedmodel(pictured, seen, tmp_path):
    folder, frame = pictured
    row, _, picture, heat = seen.saliency[17]
    np.testing.assert_array_equal(picture, Image.open(folder / frame.picture[row]))
    y, x = np.unravel_index(heat.argmax(), heat.shape)
    rows = []
    for channel, step in itertools.product(range(3), (1, -1)):
        pixels = picture.astype(int)
        pixels[y, x, channel] += step
        Image.fromarray(pixels.astype(np.uint8)).save(path := tmp_path / f"{len(rows)}.png")
        rows.append(frame.iloc[row].to_dict() | {"picture": str(path)})
    logits = logit(clickforest.load(folder / "run", "savedmodel").score_many(rows))
    assert heat.max() == pytest.approx(np.abs(logits[::2] - logits[1::2]).max() / 2, rel=0.15)
    assert Image.open(seen.save(tmp_path / "out")[-1]).size == (512, 256)


def test_users_text_stays_text(trained, later, tmp_path, capsys):
    sites = ["=1+1", " @SUM(A1)", "-2+3", "[red]\x1b[2J"]
    frame = pd.read_csv(later, nrows=4).assign(site=sites, price=-2.5)
    frame.to_parquet(tmp_path / "odd.parquet")
    commands.explain(trained, [str(tmp_path / "odd.parquet")], out=tmp_path / "out")
    assert "[red]\\x1b[2J" in capsys.readouterr().out
    with open(tmp_path / "out" / "contributions.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    written = [row["value"] for row in rows if row["field"] == "site"]
    assert written == ["'=1+1", "' @SUM(A1)", "'-2+3", sites[3]]
    assert {row["value"] for row in rows if row["field"] == "price"} == {"-2.5"}


def test_bad_rows_keep_their_places(trained, later, tmp_path):
    lines = later.read_text().splitlines()[:8]
    lines[2] += ",one,too many"
    lines[4] = "0,u1,i1,s1,d1,dear,1,0.5"
    (tmp_path / "bad.csv").write_text("\n".join(lines))
    scorer = clickforest.load(trained)
    scorer.manifest.max_bad_rows = 2
    reading = SourceReader(scorer, tmp_path / "bad.csv")
    (piece,) = reading.first(lambda table, _: scorer.score_many(table), 5)
    assert np.flatnonzero(piece.good).tolist() == [0, 2, 4] and "2 bad rows" in reading.notes()[0]
    with pytest.raises(clickforest.UserError, match="line 3"):
        explain(trained, tmp_path / "bad.csv")
    assert len(explain(trained, tmp_path / "bad.csv", rows=1).scores) == 1


def test_no_rows_is_a_mistake(trained, later):
    with pytest.raises(clickforest.UserError, match="no rows"):
        explain(trained, pa.Table.from_pandas(pd.read_csv(later)[:0]))


def test_the_papers_cnn_is_called_without_its_random_crops():
    from clickforest.analysis.explain.networks import _from_floats
    from clickforest.models.image_encoder import ImageEncoder
    from clickforest.pipeline.features.image import Image as Feature

    cnn = ImageEncoder(Feature(tower="paper", size=16), 2).cnn
    pixels = np.random.default_rng(0).integers(256, size=(8, 16, 16, 3), dtype=np.uint8)
    found = _from_floats(cnn)(pixels.astype(np.float32))
    np.testing.assert_allclose(found, cnn(pixels, training=False), rtol=1e-4)
