import functools
import re
from concurrent.futures import ThreadPoolExecutor

import lightgbm
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clickforest.models.forest import lightgbm_trees
from clickforest.pipeline.measures.task import REGRESSION
from clickforest.runtime.errors import UserError
from clickforest.serving.forest import kernel
from clickforest.serving.forest.trees import FIELDS, Trees

COLUMNS = 4
ZERO = float(np.float32(1e-35))
EDGES = [0.0, -0.0, ZERO, -ZERO, 1e-36, -1e-36, 1e-46, 1e300, -1e300, np.inf, -np.inf]
SIZES = [1, 2, 7, 40, kernel.BLOCK - 1, kernel.BLOCK, kernel.BLOCK + 1, 200]

seeded = settings(derandomize=True, deadline=None, database=None)
seeds = st.integers(0, 2**32)


@functools.cache
def fitted(rounds=20, **options):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, COLUMNS))
    x[:, 3] = rng.integers(0, 5, len(x))
    label = x[:, 0] * x[:, 1] + x[:, 3] % 2 > rng.logistic(size=len(x))
    x[rng.random(len(x)) < 0.3, 2] = 0
    base = {"objective": "binary", "verbose": -1, "num_threads": 1, "min_data_in_leaf": 2}
    data = lightgbm.Dataset(x, label)
    return lightgbm.train(base | options, data, rounds).model_to_string()


def read(text):
    logistic = "objective=regression" not in text
    return lightgbm_trees.for_scoring(lightgbm_trees.parse(text), COLUMNS, logistic)


def stock(text, x, **options):
    return lightgbm.Booster(model_str=text).predict(x, num_threads=1, **options)


def awkward_rows(text, count, rng, missing=0.0):
    """Values on the model's thresholds, one float32 step to either side, and other edges."""
    near = [[*EDGES] for _ in range(COLUMNS)]
    for columns, thresholds in re.findall(r"split_feature=(.*)\n.*\nthreshold=(.*)", text):
        for column, threshold in zip(columns.split(), thresholds.split(), strict=True):
            near[int(column)].append(float(threshold))
    with np.errstate(over="ignore"):
        x = np.stack([rng.choice(values, count) for values in near], axis=1).astype(np.float32)
        x = np.nextafter(x, np.choose(rng.integers(0, 3, x.shape), [x, -np.inf, np.inf]))
    x[rng.random(x.shape) < missing] = np.nan
    assert x.dtype == np.float32
    return x


def written(thresholds, sizes, chain, rng):
    """The text of trees with any shape and thresholds, which no fit would give."""
    text = (
        "tree\nversion=v4\nnum_class=1\nnum_tree_per_iteration=1\nlabel_index=0\n"
        "max_feature_idx=3\nobjective=regression\nfeature_names=a b c d\n"
        "feature_infos=[0:1] [0:1] [0:1] [0:1]\n\n"
    )
    for number, leaves in enumerate(sizes):
        splits, names = leaves - 1, rng.permutation(leaves)
        children, open_sides = np.zeros((splits, 2), int), [(0, 0), (0, 1)][: 2 * splits]
        for split in range(1, splits):
            children[open_sides.pop(-1 if chain else rng.integers(len(open_sides)))] = split
            open_sides += [(split, side) for side in rng.permutation(2)]
        for side, name in zip(open_sides, names, strict=False):
            children[side] = ~name
        fields = {
            "split_feature": rng.integers(0, COLUMNS, splits),
            "split_gain": np.ones(splits),
            "threshold": rng.choice(thresholds, splits),
            "decision_type": rng.choice([0, 2], splits),
            "left_child": children[:, 0],
            "right_child": children[:, 1],
            "leaf_value": rng.normal(size=leaves),
        }
        lines = "".join(f"{key}={' '.join(map(str, items))}\n" for key, items in fields.items())
        text += f"Tree={number}\nnum_leaves={leaves}\nnum_cat=0\n{lines}shrinkage=1\n\n\n"
    return text + "end of trees\n"


@settings(seeded, max_examples=250)
@given(
    st.lists(st.sampled_from(EDGES) | st.floats(-9, 9) | st.floats(-1e39, 1e39), min_size=1),
    st.lists(st.integers(1, 70), min_size=1, max_size=25),
    st.booleans(),
    st.sampled_from(SIZES),
    st.sampled_from([0, 0.2]),
    seeds,
)
def test_any_trees_sum_to_the_same_bits_as_lightgbm(thresholds, sizes, chain, rows, missing, seed):
    rng = np.random.default_rng(seed)
    text = written(thresholds, sizes, chain, rng)
    x = awkward_rows(text, rows, rng, missing)
    np.testing.assert_array_equal(read(text).predict(x), stock(text, x))
    rewritten = lightgbm_trees.serialize(lightgbm_trees.parse(text), COLUMNS, REGRESSION)
    np.testing.assert_array_equal(stock(rewritten, x), stock(text, x))


@pytest.mark.parametrize(
    "options",
    [
        {"max_depth": 6, "num_leaves": 32},
        {"num_leaves": 600, "rounds": 3},
        {"num_leaves": 4, "rounds": 1500},
        {"use_missing": False},
        {"objective": "cross_entropy"},
        {"objective": "regression"},
        {"boosting": "dart"},
        {"min_gain_to_split": 1e9},
    ],
    ids=str,
)
def test_fitted_models_score_as_lightgbm(options):
    text = fitted(**options)
    trees = read(text)
    x = awkward_rows(text, 300, np.random.default_rng(0), missing=0.1)
    assert (trees.columns, trees.count) == (COLUMNS, text.count("\nTree="))
    assert trees.logistic == (options.get("objective") != "regression")
    np.testing.assert_allclose(trees.predict(x), stock(text, x), rtol=0, atol=1e-12)


def test_the_kernel_takes_every_block_size_and_writes_nothing_else():
    text = fitted(objective="regression")
    tables = read(text).tables
    x = awkward_rows(text, kernel.BLOCK, np.random.default_rng(0))
    expected = stock(text, x, raw_score=True)
    for rows in range(1, kernel.BLOCK + 1):
        out = np.full(kernel.BLOCK + 1, 7.0)
        kernel.predict(tables, x[:rows], out[:rows])
        np.testing.assert_array_equal(out[:rows], expected[:rows])
        assert (out[rows:] == 7).all()


@pytest.mark.parametrize("width", [2048, 2049, 65536])
def test_wide_rows_score_by_their_last_columns(width):
    text = fitted()
    arrays = read(text).arrays()
    arrays["shape"][0] = width
    arrays["column"] += width - COLUMNS
    x = awkward_rows(text, kernel.BLOCK + 2, np.random.default_rng(0), missing=0.05)
    scores = Trees(arrays).predict(np.pad(x, ((0, 0), (width - COLUMNS, 0))))
    np.testing.assert_allclose(scores, stock(text, x), rtol=0, atol=1e-12)


def test_mapped_arrays_and_any_matrix_layout_score_alike(tmp_path):
    text = fitted()
    for name, array in read(text).arrays().items():
        np.save(tmp_path / name, array)
    trees = Trees({p.stem: np.load(p, mmap_mode="r") for p in tmp_path.iterdir()})
    x = awkward_rows(text, 100, np.random.default_rng(0))
    x.flags.writeable = False
    for matrix in (x, np.asfortranarray(x), x.astype(float), x.tolist()):
        np.testing.assert_allclose(trees.predict(matrix), stock(text, x), rtol=0, atol=1e-12)
    assert trees.predict(x[:0]).shape == (0,)


def test_threads_share_one_forest():
    text = fitted(rounds=200)
    trees, rng = read(text), np.random.default_rng(0)
    batches = [awkward_rows(text, rows, rng) for rows in (5, 64, 1000, 3001)]
    expected = [stock(text, x) for x in batches]
    with ThreadPoolExecutor(8) as pool:
        for got, wanted in zip(pool.map(trees.predict, batches * 30), expected * 30, strict=True):
            np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-12)


@pytest.mark.parametrize("matrix", [np.zeros(4), np.zeros((2, 3)), [["a"] * 4], [[1], [1, 2]]])
def test_a_wrong_matrix_is_refused(matrix):
    with pytest.raises(UserError, match="the trees take"):
        read(fitted()).predict(matrix)


def test_a_split_outside_the_row_is_refused():
    with pytest.raises(UserError, match="outside the row"):
        lightgbm_trees.for_scoring(lightgbm_trees.parse(fitted()), 1)
    with pytest.raises(UserError, match="65536 columns"):
        lightgbm_trees.for_scoring(lightgbm_trees.parse(fitted()), 65537)


@pytest.mark.parametrize("name", FIELDS)
def test_a_missing_short_or_mistyped_array_is_refused(name):
    arrays = read(fitted()).arrays()
    array = arrays.pop(name)
    for damaged in ({}, {name: array[:-1]}, {name: array.astype("f2")}, {name: array[None]}):
        with pytest.raises(UserError, match="the trees cannot be used"):
            Trees(arrays | damaged)


def grown(arrays, row):
    """The sum that the stored arrays stand for, with Python's checks on every index."""
    total, start = 0.0, 0
    for leaves in arrays["leaves"]:
        leaf = 0
        for new in range(1, leaves):
            column, parent = arrays["column"][start + new], arrays["parent"][start + new]
            assert column >= 0 and 0 <= parent < new
            if row[column] > arrays["threshold"][start + new] and parent == leaf:
                leaf = new
        total, start = total + arrays["value"][start + leaf], start + leaves
    return total


@settings(seeded, max_examples=300)
@given(seeds)
def test_a_flipped_bit_is_refused_or_leaves_a_sound_forest(seed):
    rng = np.random.default_rng(seed)
    arrays = read(fitted(rounds=3, num_leaves=9, objective="regression")).arrays()
    damaged = arrays[rng.choice(["leaves", "parent", "column", "threshold"])].view(np.uint8)
    damaged[rng.integers(len(damaged))] ^= 1 << int(rng.integers(8))
    try:
        trees = Trees(arrays)
    except UserError:
        return
    x = rng.normal(size=(kernel.BLOCK + 2, COLUMNS)).astype(np.float32)
    assert trees.predict(x).tolist() == [grown(arrays, row) for row in x]
