"""What the figures mean, in plain sentences."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from clickforest.report.heldout import Scored
from clickforest.report.slices import ANY_UNSEEN, NONE_UNSEEN, UNSEEN, Slice

_FEWEST = 10  # rows of the rarer class, below which the normal intervals are not to be believed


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
    clicks = int((scored.label > 0).sum())
    rarer = len(scored.label) if scored.regression else min(clicks, len(scored.label) - clicks)
    return scored.varies and rarer >= _FEWEST


def headline(scored: Scored, figures: Mapping[str, Any], split: str) -> Finding:
    rows = f"{figures['rows']:,} {split} rows"
    if not is_telling(scored):
        few = "are too few" if scored.regression else "have too few of one class"
        why = few if scored.varies else "all have the same label"
        return Finding("warn", "This model cannot be judged yet.", f"The {rows} {why}.")
    gain = scored.gain()
    if scored.regression:
        text = (
            f"On {rows} its RMSE is {amount(figures['rmse'])}, and it explains "
            f"{percent(max(gain.value, 0))} of the variance."
        )
        suspect = gain.value > 0.99
    else:
        text = (
            f"On {rows} it puts a clicked row above an unclicked one {figures['auc']:.0%} "
            f"of the time, where chance gives 50%. Its log loss is {percent(abs(figures['rig']))} "
            f"{'below' if figures['rig'] >= 0 else 'above'} that of always giving the click rate."
        )
        suspect = figures["auc"] > 0.99
    if gain.value <= gain.margin:
        return Finding("bad", "This model is not clearly better than a constant guess.", text)
    if suspect:
        advice = " Check that no feature is recorded after the outcome, or made from it."
        return Finding(
            "warn", "This model is almost perfect, which often means a leak.", text + advice
        )
    return Finding("good", "This model is clearly better than a constant guess.", text)


def _calibration(scored: Scored) -> Finding:
    bias, show = scored.bias(), amount if scored.regression else percent
    text = (
        f"It predicts {show(scored.predicted)} on average, and {show(scored.observed)} was observed"
    )
    if abs(bias.value) <= bias.margin:
        return Finding(
            "good", "Scores are right on average.", f"{text}: a gap that chance explains."
        )
    way = "high" if bias.value > 0 else "low"
    if abs(bias.value) < 0.02 * (scored.label.std() if scored.regression else scored.observed):
        return Finding("good", f"Scores run very slightly {way}.", f"{text}.")
    return Finding("warn", f"Scores run {way}.", f"{text}: more of a gap than chance explains.")


def _engines(engines: Mapping[str, Any], split: str, regression: bool) -> Finding:
    key, name = ("rmse", "RMSE") if regression else ("log_loss", "log loss")
    forest, network = engines["forest"], engines["savedmodel"]
    change = forest[split][key] / (network[split][key] or 1) - 1
    way = "higher" if change > 0 else "lower"
    text = (
        f"It scores a row in {forest['latency_us']:,.1f} µs against "
        f"{network['latency_us']:,.0f} µs, and its {name} is {abs(change):.2%} {way}."
    )
    if change > 0.005:
        return Finding("warn", "The forest is less accurate than the network.", text)
    return Finding("good", "The forest keeps the network's accuracy.", text)


def _slices(groups: Sequence[tuple[str, list[Slice]]], regression: bool) -> Iterator[Finding]:
    novelty = {s.name: s for heading, some in groups[:1] if heading == UNSEEN for s in some}
    new, old = novelty.get(ANY_UNSEEN), novelty.get(NONE_UNSEEN)
    if new and old and new.quality is not None and old.quality is not None:
        name, form = ("RMSE", ".4g") if regression else ("AUC", ".3f")
        text = f"Their {name} is {new.quality:{form}}, against {old.quality:{form}} for the others."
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
    older: bool,
) -> Iterator[Finding]:
    if older:
        text = "Retraining gave no better one. The verdict is the older forest's, on the new rows."
        yield Finding("warn", "The forest in service comes from an earlier network.", text)
    if split == "valid":
        text = "Validation rows also chose and calibrated the model, so these figures flatter it."
        yield Finding("warn", "There are no test rows.", text)
    if is_telling(scored):
        if split == "test":
            yield _calibration(scored)
        top = scored.bands(10)[0]
        share = top.weight.sum() / scored.weight.sum()
        if not scored.regression and share < 0.5:
            lift = top.observed / scored.observed
            lead = f"The top {share:.0%} of rows click {lift:.1f} times as often as average."
            text = f"They hold {share * lift:.0%} of all clicks."
            yield Finding("plain", lead, text)
    if not older and split in summary["engines"].get("savedmodel", ()):
        yield _engines(summary["engines"], split, scored.regression)
    yield from _slices(groups, scored.regression)
