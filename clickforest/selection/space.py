"""The settings that `tune` searches. Each range lies around the value that the job would use."""

from collections.abc import Mapping

from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution

from clickforest.models.options import ModelOptions, TrainOptions

_MOST_DROPOUT, _WIDEST = 0.5, 4096
# How many times smaller or larger each may become.
_FACTORS = {
    "wide": {"rate": 4, "prior": 10, "l1": 10, "decay": 8},
    "embeddings": {"rate": 4, "prior": 10, "decay": 8},
    "dense": {"rate": 4},
}


class SearchSpace:
    """A point maps the paths that `--set` takes to values, and sizes to their doublings."""

    def __init__(
        self, model: ModelOptions, train: TrainOptions, strength: float, sections: list[str]
    ) -> None:
        """`train` is resolved, `strength` multiplies its decays, and `sections` are its optimizers
        that the model uses."""
        self.model = model
        self.ranges: dict[str, BaseDistribution] = {}
        self.centre: dict[str, float] = {}
        for section in sections:
            optimizer = getattr(train, section)
            for name, factor in _FACTORS[section].items():
                unused = name == "prior" and optimizer.name not in ("adagrad", "ftrl")
                unused |= name == "decay" and optimizer.name == "ftrl"
                value = getattr(optimizer, name) * (strength if name == "decay" else 1)
                if value and not unused:
                    span = FloatDistribution(value / factor, value * factor, log=True)
                    self._add(f"train.{section}.{name}", value, span)
        if "embeddings" in sections:
            self._add("model.width", 0, IntDistribution(-1, 2))
        if hasattr(model, "hidden"):
            self._add("model.hidden", 0, IntDistribution(-1, 1))
        dropout = getattr(model, "dropout", None)
        if dropout is not None:
            self._add("model.dropout", dropout, FloatDistribution(0, max(dropout, _MOST_DROPOUT)))

    def _add(self, path: str, centre: float, span: BaseDistribution) -> None:
        self.centre[path], self.ranges[path] = centre, span

    def changes(self, point: Mapping[str, float]) -> dict[str, object]:
        """Rounded, so that the job file is easy to read and gives just what was tried."""
        changes: dict[str, object] = {path: float(f"{value:.3g}") for path, value in point.items()}
        if "model.width" in point:
            width = self.model.width * 2.0 ** point["model.width"]
            changes["model.width"] = min(max(int(width), 1), _WIDEST)
        if "model.hidden" in point:
            grain, scale = getattr(self.model, "heads", 1), 2.0 ** point["model.hidden"]
            sizes = self.model.model_dump()["hidden"]
            changes["model.hidden"] = [max(int(n * scale) // grain, 1) * grain for n in sizes]
        return changes | {"train.search": False}
