"""Reads and checks a job's `labels` and `score`."""

from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

from clickforest.pipeline.features import Feature
from clickforest.pipeline.features.history import BuiltHistory
from clickforest.pipeline.files.names import fold
from clickforest.pipeline.label import Label, LabelOptions
from clickforest.pipeline.label_set import SCORE
from clickforest.runtime.errors import nearest, quoted
from clickforest.runtime.settings import Settings

MOST_LABELS = 16


def with_main_label(job: dict[str, Any]) -> dict[str, Any]:
    """The job with each label after its parent, and with the first one's options at the top."""
    given = job["labels"]
    if not isinstance(given, Mapping):
        given = dict.fromkeys(given if isinstance(given, list | tuple) else [given])
    labels = {}
    for name, options in given.items():
        with Settings.within(f"labels.{name}"):
            labels[str(name)] = LabelOptions.model_validate(options or {})
    for name, options in labels.items():
        if options.after and options.after not in labels:
            hint = nearest(options.after, labels)
            raise ValueError(f"labels.{name}: `after` names no label; {hint}")
    try:
        TopologicalSorter({name: filter(None, [o.after]) for name, o in labels.items()}).prepare()
    except CycleError as error:
        raise ValueError(f"the label {quoted(error.args[1][0])} comes `after` itself") from None

    def chain(name: str | None) -> list[str]:
        return [*chain(labels[name].after), name] if name else []

    first = next(iter(labels))
    ordered = {name: labels[name] for each in labels for name in chain(each)}
    main, options = next(iter(ordered.items()))
    top = {"label": main, **options.model_dump(include={"task", "positive", "negative"})}
    if any(job.get(key, value) != value for key, value in top.items()):
        raise ValueError("with `labels`, leave out `label`, and give each its own `task` and words")
    score = {} if main == first else {"score": {first: 1}}
    return score | job | top | {"labels": ordered}


def check_labels(
    labels: Sequence[Label],
    score: Mapping[str, float],
    features: Mapping[str, Feature],
    has_time: bool,
) -> None:
    by_name = {label.column: label for label in labels}
    if len(labels) > MOST_LABELS:
        raise ValueError(f"the limit is {MOST_LABELS} labels")
    for name in score.keys() - by_name.keys():
        raise ValueError(f"score: {quoted(name)} is no label; {nearest(name, by_name)}")
    if score and not any(score.values()):
        raise ValueError("score: every weight is 0")
    for name, label in by_name.items():
        if fold(name) == SCORE and (len(labels) > 1 or score):
            raise ValueError(
                f"a label named {quoted(name)} would hide the score; rename its column"
            )
        if label.after and by_name[label.after].task != "click":
            raise ValueError(f"labels.{name}: `after` must name a click, not a regression")
        if label.task != "click" and (label.time or label.positive or label.negative):
            raise ValueError(
                f"labels.{name}: `time`, `positive` and `negative` are only for clicks"
            )
        if label.time and not has_time:
            raise ValueError(f"labels.{name}: its `time` needs the job's `time`, that of each row")
    for name, feature in features.items():
        if isinstance(feature, BuiltHistory) and labels[0].time:
            raise ValueError(f"the history {quoted(name)} needs a main label that is not late")
    if sum(feature.is_position for feature in features.values()) > 1:
        raise ValueError("only one feature can be the `position`")
