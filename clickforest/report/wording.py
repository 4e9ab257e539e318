"""How the report writes numbers, and all of its words that differ between the tasks."""

from clickforest.pipeline.measures.metrics import NDCG, NDCG_AT, TITLES, Metrics
from clickforest.pipeline.measures.task import CLICK, REGRESSION
from clickforest.report.heldout import HeldOutRows

Tile = tuple[str, str, str]
"""A headline metric: its name, its value and a remark."""


def number(value: float | None, form: str = ".4f") -> str:
    return "–" if value is None else format(value, form)


def amount(value: float | None) -> str:
    """A number on a scale that is not known."""
    return number(value, ",.0f" if 1000 <= abs(value or 0) < 1e12 else ".4g")


def percent(share: float | None) -> str:
    if share and abs(share) < 0.01:
        return f"{100 * share:.2g}%"
    return number(share, "z.1%")


_WITHIN_GROUPS = {
    "gauc": "AUC within a group",
    NDCG: f"1 is the best order of the top {NDCG_AT}",
    "mrr": "1 / the rank of the first click",
}


def group_tiles(measured: Metrics) -> list[Tile]:
    return [
        (TITLES[key], number(measured[key]), remark)
        for key, remark in _WITHIN_GROUPS.items()
        if key in measured
    ]


class ClickWording:
    mean, mean_title, mean_loss = "click rate", "Click rate", "log loss"
    lift, bias_scale = "times the overall rate", "observed rate"
    quality, quality_format, logit_format = "AUC", ".3f", ".3f"
    hidden_metrics = ("rmse",)
    level = staticmethod(percent)
    """Writes a mean label or score."""

    def metric(self, key: str, value: float | None) -> str:
        return number(value, {"rig": ".2%", "quality": ".3f"}.get(key, ".4f"))

    def events(self, scored: HeldOutRows) -> str:
        return "clicks" if scored.label.mean() <= 0.5 else "unclicked rows"

    def accuracy(self, scored: HeldOutRows, measured: Metrics) -> str:
        gain = measured["rig"] or 0.0
        return (
            f"it puts a clicked row above an unclicked one {measured['auc']:.0%} of the time, "
            f"where chance gives 50%. Its log loss is {percent(abs(gain))} "
            f"{'below' if gain >= 0 else 'above'} that of always giving the click rate."
        )

    def tiles(self, scored: HeldOutRows, measured: Metrics) -> list[Tile]:
        auc, ratio = "too few rows of one class", "1 is right"
        if scored.measurable:
            auc = f"± {scored.auc().margin:.4f}, at 95%"
            ratio = f"± {scored.bias().margin / scored.observed:.3f}, at 95%"
        return [
            ("AUC", number(measured["auc"]), auc),
            ("Log loss", number(measured["log_loss"]), "lower is better"),
            ("Predicted / observed", number(measured["predicted_over_observed"], ".3f"), ratio),
        ]


class RegressionWording:
    mean, mean_title, mean_loss = "mean", "Mean target", "mean squared error"
    lift, bias_scale = "observed mean", "target's deviation"
    quality, quality_format, logit_format = "RMSE", ".4g", ".3g"
    hidden_metrics = ()
    level = staticmethod(amount)

    def metric(self, key: str, value: float | None) -> str:
        return number(value) if key == NDCG else amount(value)

    def events(self, scored: HeldOutRows) -> str:
        return "rows with a target other than the commonest"

    def accuracy(self, scored: HeldOutRows, measured: Metrics) -> str:
        explained = percent(max(scored.gain().value, 0))
        return (
            f"its RMSE is {amount(measured['rmse'])}, and it explains {explained} of the variance."
        )

    def tiles(self, scored: HeldOutRows, measured: Metrics) -> list[Tile]:
        explained = scored.gain().value if scored.measurable else None
        return [
            ("RMSE", amount(measured["rmse"]), "lower is better"),
            ("Mean absolute error", amount(measured["mae"]), "lower is better"),
            ("Variance explained", percent(explained), "R², where a constant gives 0%"),
        ]


WORDING: dict[str, ClickWording | RegressionWording] = {
    CLICK.name: ClickWording(),
    REGRESSION.name: RegressionWording(),
}
