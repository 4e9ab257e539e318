import dataclasses
import html
import json
import re
import shutil
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import clickforest
from clickforest import evaluate, explain
from clickforest.cli import views
from clickforest.models.manifest import NetworkManifest
from clickforest.report import page, write_report
from clickforest.stages.run import prepared

SECTIONS = [
    "verdict",
    "learning",
    "ranking",
    "calibration",
    "slices",
    "importance",
    "engines",
    "data",
]
MARKUP = "<img src=x>{{7*7}}"


def section(text, name):
    return re.search(f'<section id="{name}".*?</section>', text, re.S)[0]


def words(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def assert_stands_alone(text):
    parser, tags = HTMLParser(), []
    parser.handle_starttag = lambda name, attributes: tags.append((name, dict(attributes)))
    parser.feed(text)
    assert not {name for name, _ in tags} & {"script", "link", "img", "iframe"}
    links = {attributes["href"] for _, attributes in tags if "href" in attributes}
    assert links <= {f"#{attributes.get('id')}" for _, attributes in tags}
    assert not re.search(r"url\(|\b(nan|inf|None)\b", text)


@pytest.fixture
def opened(job, trained, tmp_path):
    with prepared(job, shutil.copytree(trained, tmp_path / "run")) as run:
        yield run


def test_a_run_ends_with_its_report(trained):
    text = (trained / "report.html").read_text()
    assert re.findall('<section id="(.*?)"', text) == SECTIONS
    assert_stands_alone(text)
    forest = json.loads((trained / "metrics.json").read_text())["engines"]["forest"]
    assert "is clearly better" in text
    assert f"AUC {forest['test']['auc']:.4f}" in words(section(text, "verdict"))
    for title, key in (("NDCG@10", "ndcg_at_10"), ("MRR", "mrr")):
        assert f"{title} {forest['test'][key]:.4f}" in words(section(text, "ranking"))
        assert title in section(text, "engines")
    assert "some id unseen" in text and not re.search(r"\b[uis][0-9]+\b", words(text))


def test_slices_count_the_test_rows(opened):
    test, schema = opened.records.sample("test"), opened.records.schema
    rows = test.encoded.ids[:, 3] == schema.block("device").first + 2
    cells = f"{schema.tokens('device')[0]} {rows.mean():.1%} {test.label[rows].mean():.1%}"
    assert cells in words((opened.folder / "report.html").read_text())


def served(run):
    """The network's folder, the forest's, and the summary."""
    summary = json.loads((run.folder / "metrics.json").read_text())
    return run.folder / "network", run.folder / "forest" / "1", summary


def test_a_version_measured_without_ndcg_still_shows(opened, log_file, capsys):
    network, forest, summary = served(opened)
    for engine in summary["engines"].values():
        del engine["test"]["ndcg_at_10"], engine["test"]["mrr"]
    text = page.render(opened.records, NetworkManifest.read(network), forest, summary)
    views.summary(summary)
    for shown in (text, capsys.readouterr().out):
        assert "GAUC" in shown and "NDCG" not in shown
    before = summary["engines"]["forest"]["test"]
    views.evaluation(dataclasses.replace(evaluate(opened.folder, log_file), before=before))
    assert re.search(r"NDCG@10 +0\.\d+ +undefined", capsys.readouterr().out)


def test_it_is_written_again_only_after_a_change(opened, monkeypatch):
    monkeypatch.setattr(page, "render", lambda *_: "new")
    (network, forest, summary), target = served(opened), opened.folder / "report.html"
    assert not write_report(target, opened.records, network, forest, summary)
    assert write_report(target, opened.records, network, forest, summary | {"notes": ["x"]})
    assert target.read_text().startswith("new")


@pytest.mark.parametrize("column", ["label", "weight"])
def test_one_class_and_an_ensemble(opened, monkeypatch, column):
    test = opened.records.sample("test")
    blank = test._replace(**{column: np.zeros(test.rows, np.float32)})
    monkeypatch.setattr(opened.records, "sample", lambda *_: blank)
    network, forest, summary = served(opened)
    ensemble = NetworkManifest.read(network)
    ensemble.members *= 3
    text = page.render(opened.records, ensemble, forest, summary)
    assert "cannot be judged" in text and text.count("<h3>Loss of deepfm") == 3
    assert_stands_alone(text)


def test_regression_on_many_kinds_of_feature_without_a_test_split(tmp_path):
    random, rows = np.random.default_rng(0), 2000

    def some(*options):
        return random.choice(options, rows)

    frame = pd.DataFrame(
        {
            MARKUP: some("<script>", "a\u202eb"),
            "when": random.integers(1e9, 2e9, rows),
            "tags": some("a|b", "b", "", "c|d|e"),
            "query": some("red shoe", "hat"),
            "title": some("red hat", "blue shoe"),
            "place": list(random.normal(size=(rows, 3))),
            "empty": np.nan,
            **{f"n{i}": random.normal(size=rows) for i in range(12)},
        }
    )
    frame["spend"] = 5000 * (frame[MARKUP] == "<script>") + 1000 * frame.n3 + some(-900, 900)
    features = {
        **dict.fromkeys(["empty", *(f"n{i}" for i in range(12))], "numeric"),
        MARKUP: "categorical",
        "when": "time",
        "tags": "set",
        "place": "vector",
        **dict.fromkeys(["query", "title"], "text"),
        "match": {"kind": "overlap", "of": ["query", "title"]},
        "pair": {"kind": "cross", "of": ["n0", "n1"]},
    }
    job = {
        "data": {"train": frame, "test_fraction": 0, "valid_fraction": 0.3},
        "label": "spend",
        "task": "regression",
        "group": "query",
        "features": features,
        "model": "lr",
        "train": {"epochs": 3, "search": False, "batch_size": 64},
        "forest": {"trees": 5},
    }
    clickforest.run(job, tmp_path)
    text = (tmp_path / "report.html").read_text()
    assert_stands_alone(text)
    assert "no test rows" in text and "AUC" not in text and "is blank" in text
    assert "NDCG@10 –" in words(section(text, "ranking")) and "MRR" not in text  # negative gains
    assert "<script> " in words(text) and "a\\u202eb" in text
    ranked = [
        html.unescape(name) for name in re.findall("<tr><th>(.*?)<td", section(text, "importance"))
    ]
    assert ranked[:2] == [MARKUP, "n3"] and sorted(ranked) == sorted(features)

    moved = frame.assign(place=[place + 2 for place in frame.place])
    assert evaluate(tmp_path, moved).fields[0].field == "place"
    found = explain(tmp_path, frame, rows=2)
    total = found.contributions.groupby("row").contribution.sum() + found.scores.baseline
    np.testing.assert_allclose(total, clickforest.predict(tmp_path, frame[:2]))
