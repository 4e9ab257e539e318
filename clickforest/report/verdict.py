"""The report's verdict and findings: what the metrics mean, in plain sentences."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from clickforest.pipeline.measures.metrics import TITLES, Estimate, Metrics, mean_with_error
from clickforest.pipeline.measures.task import Task
from clickforest.report.heldout import HeldOutRows
from clickforest.report.slices import ANY_UNSEEN, NONE_UNSEEN, UNSEEN, Slice
from clickforest.report.wording import WORDING, percent
from clickforest.summary import EngineSummary, HeldOutSplit, Summary

_ENOUGH_EVENTS = 100  # for any praise; a rate is then known to about a fifth
_CALIBRATION_TOLERANCE = 0.15
_FOREST_TOLERANCE = 0.005


class Finding(NamedTuple):
    tone: Literal["good", "warn", "bad", "plain"]
    lead: str
    text: str


def _evidence(scored: HeldOutRows) -> str:
    """Such as "20 clicks"."""
    weighted = "the equal of " if scored.weight.min() < scored.weight.max() else ""
    return f"{weighted}{scored.events:,} {WORDING[scored.task.name].events(scored)}"


def headline(scored: HeldOutRows, measured: Metrics, split: HeldOutSplit) -> Finding:
    rows = f"{measured['rows']:,} {split} rows"
    if not scored.measurable:
        why = f"give only {_evidence(scored)}" if scored.varies else "all have the same label"
        return Finding("warn", "This model cannot be judged yet.", f"The {rows} {why}.")
    gain = scored.gain()
    text = f"On {rows} {WORDING[scored.task.name].accuracy(scored, measured)}"
    few = scored.events < _ENOUGH_EVENTS
    if few:
        text += f" This rests on only {_evidence(scored)}."
    if gain.value <= gain.margin:
        if few and gain.value + gain.margin > 0:
            return Finding("warn", "This model cannot be judged yet.", text)
        return Finding("bad", "This model is not clearly better than a constant guess.", text)
    quality = scored.auc() if scored.task.has_classes else gain
    if quality.value > 0.99:
        text += " Check that no feature is recorded after the outcome, or made from it."
        if not few and quality.value - quality.margin > 0.98:
            return Finding("warn", "This model is almost perfect, which often means a leak.", text)
    if few or quality.value > 0.99:
        lead = "This model seems better than a constant guess, but it is not certain by how much."
        return Finding("warn", lead, text)
    return Finding("good", "This model is clearly better than a constant guess.", text)


def _calibration(scored: HeldOutRows) -> Finding:
    """Scores are called right only if the whole interval of their bias is small."""
    bias, show = scored.bias(), WORDING[scored.task.name].level
    text = (
        f"It predicts {show(scored.predicted)} on average, and "
        f"{show(scored.observed)} ± {show(bias.margin)} was observed"
    )
    scale = scored.observed
    if not scored.task.has_classes:
        deviation = float(scored.label.std())
        scale = min(deviation, scale) if scored.label.min() >= 0 else deviation
    enough = scored.events >= _ENOUGH_EVENTS
    if abs(bias.value) > bias.margin:
        way = "high" if bias.value > 0 else "low"
        if enough and abs(bias.value) < 0.02 * scale:
            return Finding("good", f"Scores run very slightly {way}.", f"{text}.")
        return Finding("warn", f"Scores run {way}.", f"{text}: more of a gap than chance explains.")
    if enough and abs(bias.value) + bias.margin <= _CALIBRATION_TOLERANCE * scale:
        text += ": a gap that chance explains."
        return Finding("good", "Scores are right on average.", text)
    text += f": {_evidence(scored)} cannot rule out a gap that matters."
    return Finding("warn", "Calibration cannot be judged yet.", text)


def _lift(scored: HeldOutRows) -> Iterator[Finding]:
    top = scored.bands(10)[0]
    share = top.weight.sum() / scored.weight.sum()
    if not scored.task.has_classes or share >= 0.5 or scored.events < _ENOUGH_EVENTS:
        return
    clicks = scored.where(scored.label > 0)
    held = mean_with_error(1.0 * (clicks.score >= top.score.min()), clicks.weight)
    lead = f"The top {share:.0%} of rows click {held.value / share:.1f} times as often as average."
    yield Finding("plain", lead, f"They hold {held.value:.0%} ± {held.margin:.0%} of all clicks.")


def _loss_change(forest: Metrics, network: Metrics, key: str) -> Estimate:
    """The forest's loss relative to the network's, on the same rows.

    Near the best scores, an extra log loss d varies from row to row with a variance of 2 d, and a
    relative rise d in RMSE does too. So the error needs no scores, only the number of rows.
    """
    network_loss = network[key] or 1
    change = (forest[key] or 0) / network_loss - 1
    unit = 1 if key == "rmse" else network_loss
    extra = max(abs(change), _FOREST_TOLERANCE) * unit
    return Estimate(change, (2 * extra / (forest["rows"] or 1)) ** 0.5 / unit)


def _engines(
    engines: Mapping[str, EngineSummary], split: HeldOutSplit, scored: HeldOutRows
) -> Finding:
    forest, network, key = engines["forest"], engines["savedmodel"], scored.task.loss_metric
    change = _loss_change(forest[split], network[split], key)
    way = "higher" if change.value > 0 else "lower"
    text = (
        f"It scores a row in {forest['latency_us']:,.1f} µs against "
        f"{network['latency_us']:,.0f} µs, and its {TITLES[key]} is {abs(change.value):.2%} {way}."
    )
    if scored.measurable and change.value > max(_FOREST_TOLERANCE, change.margin):
        return Finding("warn", "The forest is less accurate than the network.", text)
    if scored.measurable and change.value < -change.margin:
        return Finding("good", "The forest is more accurate than the network.", text)
    close = change.value + change.margin <= 2 * _FOREST_TOLERANCE
    if close and change.value <= _FOREST_TOLERANCE and scored.events >= _ENOUGH_EVENTS:
        return Finding("good", "The forest keeps the network's accuracy.", text)
    return Finding("plain", "These rows are too few to compare forest and network closely.", text)


def _slices(groups: Sequence[tuple[str, list[Slice]]], task: Task) -> Iterator[Finding]:
    novelty = {s.name: s for heading, some in groups[:1] if heading == UNSEEN for s in some}
    new, old = novelty.get(ANY_UNSEEN), novelty.get(NONE_UNSEEN)
    if new and old and new.quality and old.quality:
        words = WORDING[task.name]
        form = words.quality_format
        theirs, others = (
            f"{q.value:{form}} ± {q.margin:{form}}" for q in (new.quality, old.quality)
        )
        lead = f"{percent(new.share)} of rows have an id that it has not learned."
        text = f"Their {words.quality} is {theirs}, against {others} for the others."
        yield Finding("plain", lead, text)
    biased = [f"{heading} ({s.name})" for heading, some in groups for s in some if s.biased]
    if biased:
        more = f"; and {len(biased) - 3} more" if len(biased) > 3 else ""
        yield Finding(
            "warn", "Scores are off in some slices.", f"See {'; '.join(biased[:3])}{more}."
        )


def findings(
    scored: HeldOutRows,
    summary: Summary,
    split: HeldOutSplit,
    groups: Sequence[tuple[str, list[Slice]]],
) -> Iterator[Finding]:
    if split == "valid":
        text = "Validation rows also chose and calibrated the model, so these figures flatter it."
        yield Finding("warn", "There are no test rows.", text)
    if scored.measurable:
        if split == "test":
            yield _calibration(scored)
        yield from _lift(scored)
    if split in summary["engines"].get("savedmodel", ()):
        yield _engines(summary["engines"], split, scored)
    yield from _slices(groups, scored.task)
