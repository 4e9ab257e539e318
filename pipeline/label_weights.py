"""What each row weighs for each label, where labels are blank, late or follow one another."""

from collections.abc import Sequence

import numpy as np

from clickforest.pipeline.label_set import NO_PARENT, LabelSet
from clickforest.pipeline.measures import delays


def label_weights(
    labels: LabelSet, targets: np.ndarray, weight: np.ndarray, ages: Sequence[np.ndarray | None]
) -> np.ndarray:
    """float32 [rows, labels]. `ages` are each late label's seconds from a row to the log's end.

    Rows whose parent did not happen are always known. So they are thinned as much as the others,
    or the label would seem rarer than it is.
    """
    factors = (~np.isnan(targets)).astype(np.float64)
    for number, (label, parent) in enumerate(zip(labels.labels, labels.parents, strict=True)):
        age, factor = ages[number], factors[:, number]
        ruled_out = targets[:, parent] == 0 if parent != NO_PARENT else np.zeros(len(weight), bool)
        factor[ruled_out] *= label.known_share
        if label.delays and age is not None:
            arrived = delays.arrived(label.delays, age)
            waiting = np.where(ruled_out, arrived, delays.negative_weight(arrived, label.rate))
            factor *= np.where(targets[:, number] == 0, waiting, 1)
    return (factors * weight[:, None]).astype(np.float32)
