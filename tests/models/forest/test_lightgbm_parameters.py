import subprocess
import sys

import numpy as np
import pytest

from clickforest.job import yamltext
from clickforest.models.forest import boosting, lightgbm_trees
from clickforest.models.forest.options import ForestOptions
from clickforest.models.matrix import Matrix
from clickforest.pipeline.measures.task import REGRESSION
from clickforest.runtime.errors import UserError

X = np.random.default_rng(0).normal(size=(2000, 3)).astype(np.float32)
TARGET = np.sign(X[:, 0]) + X[:, 1]


def read(text):
    with ForestOptions.within("forest"):
        return ForestOptions.model_validate(yamltext.parse(text, "job"))


def grown(text):
    options = read(f"{{trees: 20, {text}}}")
    chosen = boosting.parameters(REGRESSION, options, 0, {"learning_rate": 0.2})
    rows = Matrix(X, TARGET, None, np.zeros(len(X)))
    return boosting.grow([rows], 1, chosen, options.most_trees)


def model_txt(text):
    return lightgbm_trees.serialize(grown(text), 3, REGRESSION)


def test_an_alias_does_what_our_own_key_does():
    ours = model_txt("rate: 0.05, leaves: 4")
    assert ours == model_txt(
        "rate: 0.9, lightgbm: {eta: 0.05, shrinkage_rate: 5e-2, max_leaves: 4}"
    )
    assert "shrinkage=0.05" in ours and "num_leaves=4" in ours
    assert len(grown("lightgbm: {n_estimators: 7}")) == 7


@pytest.mark.parametrize(
    "entry",
    [
        "reg_lambda: 50",
        "min_child_samples: 200",
        "subsample: 0.5",
        "colsample_bytree: 0.7",
        "max_bins: 63, force_row_wise: true",
        "extra_tree: yes",
        "boosting_type: dart",
        "boosting: goss, top_rate: 0.3",
        "max_depth: -1, num_leaves: 200, min_data: 2",
    ],
)
def test_an_entry_changes_the_trees_and_they_still_fit(entry):
    text = model_txt(f"lightgbm: {{{entry}}}")
    assert text != model_txt("lightgbm: {extra_tree: false}")
    scores = lightgbm_trees.for_scoring(lightgbm_trees.parse(text), 3).predict(X)
    assert np.mean((scores - TARGET) ** 2) < 0.15 * TARGET.var()


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("learning_rat: 0.1", "unknown parameter 'learning_rat'; did you mean 'learning_rate'"),
        ("objective: binary", "'objective' cannot be set"),
        ("loss: huber", "'loss' cannot be set"),
        ("linear_trees: true", "constant leaves"),
        ("zero_as_missing: true", "numerical splits"),
        ("cat_feature: 0", "numerical splits"),
        ("monotone_constraints: [1, 0]", "embeddings"),
        ("early_stopping: 5", "validation rows"),
        ("output_model: x", "no part in fitting"),
        ("boosting: rf", "should be 'gbdt'.*not 'rf'"),
        ("eta: fast", "'eta' should be a valid number"),
        ("eta: nan", "'eta' should be"),
        ("subsample: 1.5", "less than or equal to 1"),
        ("num_leaves: 3.5", "valid integer"),
        ("eta: 0.1, learning_rate: 0.2", "'eta' and 'learning_rate' are one parameter"),
        ("drop_rate: 0.2", "no effect without `boosting: dart`"),
        ("boosting: goss, subsample: 0.5", "Cannot use bagging in GOSS"),
    ],
)
def test_what_would_not_work_is_refused_as_the_job_is_read(entry, message):
    with pytest.raises(UserError, match=f"forest: lightgbm: .*{message}"):
        read(f"lightgbm: {{{entry}}}")


def test_a_job_without_entries_does_not_import_lightgbm():
    script = (
        "import sys; from clickforest.models.forest.options import ForestOptions;"
        "ForestOptions(lightgbm={}); print('lightgbm' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
