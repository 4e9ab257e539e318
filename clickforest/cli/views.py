"""Prints the commands' results: a run's summary, a comparison, an evaluation, an explanation."""

from typing import TYPE_CHECKING

from clickforest.analysis.histograms import drift_word
from clickforest.cli.terminal import show
from clickforest.pipeline.measures.metrics import TITLES, Metrics
from clickforest.pipeline.measures.task import TASKS
from clickforest.runtime import progress

if TYPE_CHECKING:
    from clickforest.analysis.evaluation import Evaluation
    from clickforest.analysis.explain.explanation import Explanation
    from clickforest.selection.comparison import Comparison
    from clickforest.summary import HeldOutSplit, Summary

_ROWS, _FIELDS, _BAR, _CELL = 20, 10, 16, 32


def _number(value: float | None, form: str = ".4f") -> str:
    return "undefined" if value is None else format(value, form)


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def _say(notes: list[str]) -> None:
    for note in notes:
        progress.say(f"Note: {note}")


def summary(result: "Summary", best: Metrics | None = None) -> None:
    """`best` are the metrics of a simulated log's true probabilities."""
    engines = result["engines"]
    if not engines or not result["task"]:
        return
    tested = all("test" in engine for engine in engines.values())
    split: HeldOutSplit = "test" if tested else "valid"
    measured = [engine[split] for engine in engines.values()]
    keys = [key for key in TASKS[result["task"]].main_metrics if all(key in m for m in measured)]
    rows = [
        [name, *(_number(engine[split][key]) for key in keys), f"{engine['latency_us']:,.1f} µs"]
        for name, engine in engines.items()
    ]
    if best:
        rows.append(["best possible", *(_number(best[key]) for key in keys), ""])
    simulated = "simulated " if best else ""
    title = f"{result['model']} on {measured[0]['rows']:,} {simulated}{split} rows"
    if result["refit"] and not result["tested_after_refit"]:
        title += ", before it learned the split-off rows"
    show(["engine", *(TITLES[key] for key in keys), "one row"], rows, title)
    for name, engine in engines.items():
        by_label = {label: own[split] for label, own in engine.get("labels", {}).items()}
        _labels(by_label, f"Each label by the {name}")


def _labels(by_label: dict[str, Metrics], title: str) -> None:
    shown = ("auc", "gauc", "log_loss", "rmse", "predicted_over_observed")
    keys = [key for key in shown if any(key in own for own in by_label.values())]
    rows = [
        [name, f"{own['rows']:,}", *(_number(own[key]) if key in own else "" for key in keys)]
        for name, own in by_label.items()
    ]
    if rows:
        show(["label", "rows", *(TITLES[key] for key in keys)], rows, title)


def _interval(ends: tuple[float, float] | None, verdict: str) -> str:
    return "" if verdict == "best" or ends is None else f"{ends[0]:+.4f} to {ends[1]:+.4f}"


def _within_groups(result: "Comparison") -> None:
    """A table of its own, as the first already fills a terminal's width."""
    if keys := list(result.standings[0].within_groups):
        rows = [
            [one.model, *(_number(one.within_groups[key]) for key in keys)]
            for one in result.standings
        ]
        show(["model", *(TITLES[key] for key in keys)], rows, "Within each group")


def comparison(result: "Comparison") -> None:
    task = TASKS[result.task]
    headers = ["model", task.loss_title, "against best"]
    if task.has_classes:
        headers += ["AUC", "against best", f"relative to {result.baseline}"]
    rows = []
    for one in result.standings:
        row = [one.model, _number(one.loss), _interval(one.loss_gap, one.verdict)]
        if task.has_classes:
            relative = _number(one.relative_auc, "+z.2%")
            row += [_number(one.auc), _interval(one.auc_gap, one.verdict), relative]
        latency = "" if one.latency_us is None else f"{one.latency_us:,.0f} µs"
        rows.append([*row, f"{one.parameters:,}", f"{one.training_seconds:,.1f} s", latency])
    show([*headers, "parameters", "training", "one row"], rows, f"{result.rows:,} validation rows")
    _within_groups(result)

    best, *others = result.standings
    tied = [one.model for one in others if one.verdict == "noise"]
    worse = [one.model for one in others if one.verdict == "worse"]
    print(f"{best.model} has the lowest loss.")
    if tied:
        print(f"Its lead over {', '.join(tied)} is within noise.")
    if worse:
        print(f"It is clearly better than {', '.join(worse)}.")
    if "constant" not in worse:
        print("No model clearly beats a constant on these rows.")
    if task.has_classes and best.auc is None:
        print("The validation rows have only one class, so this ranking says little.")
    print(f"Intervals are 95%, from a paired bootstrap over {result.resampled}, for one seed.")
    print("One row is the bare model on an encoded row, from Python; `bench` times what is served.")


def evaluation(result: "Evaluation") -> None:
    rows = [["rows measured", f"{result.metrics['rows']:,}", f"{result.before['rows']:,}", ""]]
    for key, name in TITLES.items():
        if key in result.metrics:
            now, then = result.metrics[key], result.before.get(key)
            change = "" if now is None or then is None else f"{now - then:+.4f}"
            rows.append([name, _number(now), _number(then), change])
    title = f"The {result.engine}, version {result.version}, on {result.rows:,} rows"
    show(["", "this log", f"the run's {result.split} rows", "change"], rows, title)
    _labels(result.labels, "Each label on this log")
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


def _short(text: str) -> str:
    text = text.replace("\n", " ")
    return text if len(text) <= _CELL else f"{text[: _CELL - 3]}..."


def _bar(value: float, largest: float) -> str:
    return (("+" if value > 0 else "-") * round(_BAR * abs(value) / (largest or 1))).ljust(_BAR)


def explanation(result: "Explanation") -> None:
    """Each row's largest contributions, and the events that it attends to most."""
    for row, score, logit, baseline in result.scores[:_ROWS].itertuples(index=False):
        own = result.contributions[result.contributions.row == row]
        own = own.sort_values("contribution", key=abs, ascending=False, kind="stable")
        largest, rest = own.contribution.abs().max(), own.contribution.iloc[_FIELDS:]
        lines = [["(baseline)", "", f"{baseline:+.3f}", ""]]
        for _, field, value, share in own[:_FIELDS].itertuples(index=False):
            lines.append([field, _short(value), f"{share:+.3f}", _bar(share, largest)])
        if len(rest):
            lines.append([f"({len(rest)} more)", "", f"{rest.sum():+.3f}", ""])
        lines.append([f"({result.task.logit_title})", "", f"{logit:+.3f}", ""])
        title = f"Row {row}: the {result.engine} scores {score:.4g}"
        show(["field", "value", "contribution", ""], lines, title)
        for name, events in result.attention[result.attention.row == row].groupby("history"):
            top = events.loc[events.weight.abs().nlargest(_FIELDS).index].sort_index()
            lines = [
                [_short(item), position, f"{weight:.3f}", _bar(weight, top.weight.abs().max())]
                for _, _, position, item, weight in top.itertuples(index=False)
            ]
            show([f"attention over {name}", "position", "weight", ""], lines)
    _say(result.notes)
    if len(result.scores) > _ROWS:
        _say([f"{len(result.scores) - _ROWS:,} more rows are not shown; --out has them all"])
