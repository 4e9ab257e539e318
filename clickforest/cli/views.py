"""An evaluation and an explanation in the terminal."""

import dataclasses
import json
from typing import TYPE_CHECKING

from clickforest.analysis.histograms import drift_word
from clickforest.cli.terminal import figure, show
from clickforest.pipeline.measures import metrics
from clickforest.runtime import progress

if TYPE_CHECKING:
    from clickforest.analysis.evaluation import Evaluation
    from clickforest.analysis.explanation import Explanation

_ROWS, _FIELDS, _BAR, _CELL = 20, 10, 16, 32


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def _say(notes: list[str]) -> None:
    for note in notes:
        progress.say(f"Note: {note}")


def evaluation(result: "Evaluation") -> None:
    rows = [["rows measured", f"{result.metrics['rows']:,}", f"{result.before['rows']:,}", ""]]
    for key, name in metrics.TITLES.items():
        if key in result.metrics:
            now, then = result.metrics[key], result.before.get(key)
            change = "" if now is None or then is None else f"{now - then:+.4f}"
            rows.append([name, figure(now), figure(then), change])
    title = f"The {result.engine}, version {result.version}, on {result.rows:,} rows"
    show(["", "this log", f"the run's {result.split} rows", "change"], rows, title)
    fields = [
        [
            field.field,
            "" if field.drift is None else f"{drift_word(field.drift)} {field.drift:.3f}",
            *map(_percent, (field.unknown, field.unknown_before, field.blank, field.blank_before)),
        ]
        for field in result.fields
    ]
    headers = ["field", "drift (PSI)", "unknown ids", "before", "blank", "before"]
    show(headers, fields, f"Fields, against the run's {result.split} rows")
    _say(result.notes)


def evaluation_json(result: "Evaluation") -> None:
    print(json.dumps(dataclasses.asdict(result), indent=1))


def _short(text: str) -> str:
    text = text.replace("\n", " ")
    return text if len(text) <= _CELL else f"{text[: _CELL - 3]}..."


def _bar(value: float, largest: float) -> str:
    return (("+" if value > 0 else "-") * round(_BAR * abs(value) / (largest or 1))).ljust(_BAR)


def explanation(result: "Explanation") -> None:
    """Each row's largest contributions, and the events that it attends to most."""
    unit = "logit" if result.task.has_classes else "prediction"
    for row, score, logit, baseline in result.scores[:_ROWS].itertuples(index=False):
        own = result.contributions[result.contributions.row == row]
        own = own.sort_values("contribution", key=abs, ascending=False, kind="stable")
        largest, rest = own.contribution.abs().max(), own.contribution.iloc[_FIELDS:]
        lines = [["(baseline)", "", f"{baseline:+.3f}", ""]]
        for _, field, value, share in own[:_FIELDS].itertuples(index=False):
            lines.append([field, _short(value), f"{share:+.3f}", _bar(share, largest)])
        if len(rest):
            lines.append([f"({len(rest)} more)", "", f"{rest.sum():+.3f}", ""])
        lines.append([f"({unit})", "", f"{logit:+.3f}", ""])
        title = f"Row {row}: the {result.engine} scores {score:.4g}"
        show(["field", "value", "contribution", ""], lines, title)
        for name, events in result.attention[result.attention.row == row].groupby("history"):
            top = events.loc[events.weight.abs().nlargest(_FIELDS).index].sort_index()
            lines = [
                [_short(item), position, f"{weight:.3f}", _bar(weight, top.weight.abs().max())]
                for _, _, position, item, weight in top.itertuples(index=False)
            ]
            show([f"attention over {name}", "position", "weight", ""], lines)
    more = len(result.scores) - _ROWS
    _say([*result.notes, *[f"{more:,} more rows are not shown; --out has them all"] * (more > 0)])
