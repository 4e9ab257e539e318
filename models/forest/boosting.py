"""Grows trees with LightGBM, on one part of the training rows after another."""

from collections.abc import Callable, Iterable

from clickforest.models.forest import lightgbm_parameters, lightgbm_trees
from clickforest.models.forest.lightgbm_parameters import Parameters
from clickforest.models.forest.lightgbm_trees import Tree
from clickforest.models.forest.options import ForestOptions
from clickforest.models.matrix import Matrix
from clickforest.pipeline.measures.task import Task
from clickforest.runtime import imports, progress
from clickforest.runtime.errors import UserError
from clickforest.runtime.threads import cores

BINS = 31
_PATIENCE = 3.0  # trees without a better validation loss, times the learning rate


def parameters(task: Task, options: ForestOptions, seed: int, own: Parameters) -> Parameters:
    """`own` are the defaults for one kind of tree. The job's options win over them."""
    shared: Parameters = {
        "objective": task.lightgbm_objective,
        "num_leaves": options.leaves,
        "max_depth": options.depth,
        "max_bin": BINS,
        "bin_construct_sample_cnt": 10_000,
        "use_missing": False,
        "enable_bundle": False,
        "feature_pre_filter": False,
        "deterministic": True,
        "force_col_wise": True,
        "seed": seed,
        "num_threads": cores(),
        "verbosity": -1,
    }
    stated: Parameters = {"learning_rate": options.rate} if options.rate else {}
    return lightgbm_parameters.merged(shared | own | stated, options.lightgbm)


def grow(
    parts: Iterable[Matrix], count: int, chosen: Parameters, trees: int, valid: Matrix | None = None
) -> list[Tree]:
    """Each of the `count` parts gets its share of the trees, which go on from those before.

    With one part, it stops early when the `valid` rows no longer gain.
    """
    grown: list[Tree] = []
    count = min(count, trees)
    with progress.stage("Growing trees", trees) as advance:
        for number, part in zip(range(count), parts, strict=False):
            share = trees * (number + 1) // count - trees * number // count
            part = part._replace(start=part.start + lightgbm_trees.logits(grown, part.x))
            own = chosen | {"num_iterations": share, "seed": int(chosen["seed"]) + number}
            grown += _boost(part, own, valid if count == 1 else None, advance)
    return grown


def _boost(
    rows: Matrix, chosen: Parameters, valid: Matrix | None, advance: Callable[[int], None]
) -> list[Tree]:
    lightgbm = imports.lightgbm()
    data = lightgbm.Dataset(rows.x, rows.target, weight=rows.weight, init_score=rows.start)
    watched, callbacks = [], [lambda _: advance(1)]
    if valid and chosen.get("boosting") != "dart":  # which rescales earlier trees
        watched = [data.create_valid(valid.x, valid.target, valid.weight, init_score=valid.start)]
        patience = round(_PATIENCE / float(chosen["learning_rate"])) + 1
        callbacks.append(lightgbm.early_stopping(patience, verbose=False))
    try:
        booster = lightgbm.train(
            chosen, data, valid_sets=watched, keep_training_booster=True, callbacks=callbacks
        )
    except lightgbm.basic.LightGBMError as error:
        raise UserError(f"LightGBM could not fit the forest: {error}") from None
    grown = lightgbm_trees.parse(booster.model_to_string(num_iteration=-1))
    return [tree for tree in grown if len(tree["threshold"])]
