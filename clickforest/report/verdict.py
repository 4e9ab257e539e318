"""What the figures mean, in plain sentences."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from clickforest.pipeline.measures.task import Task
from clickforest.report.heldout import FEWEST_EVENTS, Estimate, Scored, mean
from clickforest.report.slices import ANY_UNSEEN, NONE_UNSEEN, UNSEEN, Slice

_ENOUGH_EVENTS = 100  # for any praise; a rate is then known to about a fifth
_CALIBRATION_TOLERANCE = 0.15
_FOREST_TOLERANCE = 0.005


class Finding(NamedTuple):
    tone: str
    """good, warn, bad or plain."""
    lead: str
    text: str


def amount(value: float | None) -> str:
    """A number on a scale that is not known."""
    if value is None:
        return "–"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def percent(share: float | None) -> str:
    if share is None:
        return "–"
    return f"{share:z.1%}" if share == 0 or abs(share) >= 0.01 else f"{100 * share:.2g}%"


def is_telling(scored: Scored) -> bool:
    return scored.events >= FEWEST_EVENTS


def _evidence(scored: Scored) -> str:
    """Such as "20 clicks"."""
    if not scored.task.has_classes:
        noun = "rows with a target other than the commonest"
    else:
        noun = "clicks" if scored.label.mean() <= 0.5 else "unclicked rows"
    weighted = "the equal of " if scored.weight.min() < scored.weight.max() else ""
    return f"{weighted}{scored.events:,} {noun}"


def headline(scored: Scored, figures: Mapping[str, Any], split: str) -> Finding:
    rows = f"{figures['rows']:,} {split} rows"
    if not is_telling(scored):
        why = f"give only {_evidence(scored)}" if scored.varies else "all have the same label"
        return Finding("warn", "This model cannot be judged yet.", f"The {rows} {why}.")
    gain = scored.gain()
    if not scored.task.has_classes:
        text = (
            f"On {rows} its RMSE is {amount(figures['rmse'])}, and it explains "
            f"{percent(max(gain.value, 0))} of the variance."
        )
    else:
        text = (
            f"On {rows} it puts a clicked row above an unclicked one {figures['auc']:.0%} "
            f"of the time, where chance gives 50%. Its log loss is {percent(abs(figures['rig']))} "
            f"{'below' if figures['rig'] >= 0 else 'above'} that of always giving the click rate."
        )
    few = scored.events < _ENOUGH_EVENTS
    if few:
        text += f" This rests on only {_evidence(scored)}."
    if gain.value <= gain.margin:
        if few and gain.value + gain.margin > 0:
            return Finding("warn", "This model cannot be judged yet.", text)
        return Finding("bad", "This model is not clearly better than a constant guess.", text)
    quality = gain if not scored.task.has_classes else scored.auc()
    if quality.value > 0.99:
        text += " Check that no feature is recorded after the outcome, or made from it."
        if not few and quality.value - quality.margin > 0.98:
            return Finding("warn", "This model is almost perfect, which often means a leak.", text)
    if few or quality.value > 0.99:
        lead = "This model seems better than a constant guess, but it is not certain by how much."
        return Finding("warn", lead, text)
    return Finding("good", "This model is clearly better than a constant guess.", text)


def _calibration(scored: Scored) -> Finding:
    """Scores are called right only if the whole interval of their bias is small."""
    bias, show = scored.bias(), amount if not scored.task.has_classes else percent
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
        return Finding(
            "good", "Scores are right on average.", f"{text}: a gap that chance explains."
        )
    text += f": {_evidence(scored)} cannot rule out a gap that matters."
    return Finding("warn", "Calibration cannot be judged yet.", text)


def _lift(scored: Scored) -> Iterator[Finding]:
    top = scored.bands(10)[0]
    share = top.weight.sum() / scored.weight.sum()
    if not scored.task.has_classes or share >= 0.5 or scored.events < _ENOUGH_EVENTS:
        return
    clicks = scored.where(scored.label > 0)
    held = mean(1.0 * (clicks.score >= top.score.min()), clicks.weight)
    lead = f"The top {share:.0%} of rows click {held.value / share:.1f} times as often as average."
    yield Finding("plain", lead, f"They hold {held.value:.0%} ± {held.margin:.0%} of all clicks.")


def _loss_change(forest: Mapping[str, float], network: Mapping[str, float], key: str) -> Estimate:
    """The forest's loss relative to the network's, on the same rows.

    Near the best scores, an extra log loss d varies from row to row with a variance of 2 d, and a
    relative rise d in RMSE does too. So the error needs no scores, only the number of rows.
    """
    change = forest[key] / (network[key] or 1) - 1
    unit = 1 if key == "rmse" else network[key] or 1
    extra = max(abs(change), _FOREST_TOLERANCE) * unit
    return Estimate(change, (2 * extra / forest["rows"]) ** 0.5 / unit)


def _engines(engines: Mapping[str, Any], split: str, scored: Scored) -> Finding:
    key, name = ("rmse", "RMSE") if not scored.task.has_classes else ("log_loss", "log loss")
    forest, network = engines["forest"], engines["savedmodel"]
    change = _loss_change(forest[split], network[split], key)
    way = "higher" if change.value > 0 else "lower"
    text = (
        f"It scores a row in {forest['latency_us']:,.1f} µs against "
        f"{network['latency_us']:,.0f} µs, and its {name} is {abs(change.value):.2%} {way}."
    )
    if is_telling(scored) and change.value > max(_FOREST_TOLERANCE, change.margin):
        return Finding("warn", "The forest is less accurate than the network.", text)
    close = change.value + change.margin <= 2 * _FOREST_TOLERANCE
    if close and change.value <= _FOREST_TOLERANCE and scored.events >= _ENOUGH_EVENTS:
        return Finding("good", "The forest keeps the network's accuracy.", text)
    return Finding("plain", "These rows are too few to compare forest and network closely.", text)


def _slices(groups: Sequence[tuple[str, list[Slice]]], task: Task) -> Iterator[Finding]:
    novelty = {s.name: s for heading, some in groups[:1] if heading == UNSEEN for s in some}
    new, old = novelty.get(ANY_UNSEEN), novelty.get(NONE_UNSEEN)
    if new and old and new.quality is not None and old.quality is not None:
        name, form = ("RMSE", ".4g") if not task.has_classes else ("AUC", ".3f")
        theirs, others = (f"{s.quality:{form}} ± {s.margin:{form}}" for s in (new, old))
        text = f"Their {name} is {theirs}, against {others} for the others."
        yield Finding(
            "plain", f"{percent(new.share)} of rows have an id that it has not learned.", text
        )
    if off := [f"{heading} ({s.name})" for heading, some in groups for s in some if s.off]:
        named = "; ".join(off[:3]) + (f"; and {len(off) - 3} more." if len(off) > 3 else ".")
        yield Finding("warn", "Scores are off in some slices.", f"See {named}")


def findings(
    scored: Scored,
    summary: Mapping[str, Any],
    split: str,
    groups: Sequence[tuple[str, list[Slice]]],
) -> Iterator[Finding]:
    if split == "valid":
        text = "Validation rows also chose and calibrated the model, so these figures flatter it."
        yield Finding("warn", "There are no test rows.", text)
    if is_telling(scored):
        if split == "test":
            yield _calibration(scored)
        yield from _lift(scored)
    if split in summary["engines"].get("savedmodel", ()):
        yield _engines(summary["engines"], split, scored)
    yield from _slices(groups, scored.task)
