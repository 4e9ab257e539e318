"""The side of a forest that imitates the network: a linear base, and trees on the embeddings."""

import numpy as np

from clickforest.models.forest import base, boosting
from clickforest.models.forest.base_trees import base_trees
from clickforest.models.forest.candidate import Design, Evaluator, Forest, sizes_up_to
from clickforest.models.forest.distillation import DistillationSet
from clickforest.models.forest.lightgbm_parameters import Parameters
from clickforest.models.forest.options import ForestOptions
from clickforest.models.matrix import Matrix
from clickforest.runtime import progress
from clickforest.serving.forest.stack import Stack

_CLOSE_ENOUGH = 1.0002  # times the network's loss


def fit(
    stack: Stack,
    training_set: DistillationSet,
    evaluator: Evaluator,
    options: ForestOptions,
    seed: int,
    trees: int,
    only_if_needed: bool = False,
) -> list[Forest]:
    """Forests of growing size. Trees are not needed if the base is as good as the network."""
    with progress.stage("Fitting the forest's base"):
        stack, x = base.fit(stack, training_set, options.squares, seed)
    first_trees, start = base_trees(x[:, -1], x.shape[1] - 1)
    valid_x = stack.embed(evaluator.valid.encoded)
    smallest = evaluator(stack, first_trees, valid_x)
    if only_if_needed and smallest.loss <= _CLOSE_ENOUGH * evaluator.loss(evaluator.network_scores):
        return [smallest]
    own: Parameters = {
        "learning_rate": 0.2,
        "feature_fraction": min(1, 80 / x.shape[1]),
        "min_data_in_leaf": 30,
        "lambda_l2": 5,
    }
    chosen = boosting.parameters(training_set.task, options, seed, own)
    start = np.asarray(start + training_set.offset)
    rows = Matrix(x, training_set.scores, training_set.weight, start)
    boosted = boosting.grow([rows], 1, chosen, trees)
    return [smallest] + [
        evaluator(stack, first_trees + boosted[:size], valid_x, Design(imitating_trees=size))
        for size in sizes_up_to(len(boosted))[1:]
    ]
