"""One loaded version, as the protocols see it: rows in, scores out, and both counted."""

import numpy as np

from clickforest.pipeline.features.numeric import Numeric
from clickforest.pipeline.label_set import SCORE
from clickforest.runtime.errors import UserError, quoted
from clickforest.serving.scorer import Scorer
from clickforest.serving.server.histogram import PROBABILITIES, TARGETS, Histogram
from clickforest.serving.server.replies import JSON, check_row_count
from clickforest.serving.server.worker_status import Counts

Row = dict[str, object]
Columns = dict[str, list[object]]
Outputs = dict[str, list[float]]

OUTPUT_KIND = Numeric.model_construct()


class ServedModel:
    def __init__(self, name: str, scorer: Scorer) -> None:
        self.name, self.version, self.engine = name, scorer.version, scorer.engine
        self.inputs = scorer.inputs
        labels = scorer.manifest.labels
        self.outputs = [SCORE] if labels.is_plain else [SCORE, *labels.names]
        self.version_header = ("model-version", str(self.version))
        self.headers = [*JSON, self.version_header]
        is_rate = sum(labels.weights) <= 1 and all(
            task.has_classes
            for task, weight in zip(labels.tasks, labels.weights, strict=True)
            if weight
        )
        self.histogram = Histogram(PROBABILITIES if is_rate else TARGETS)
        self.scorer = scorer
        self._rows = 0
        scorer.lookups()  # starts the count

    def score(self, rows: list[Row] | Columns) -> list[float]:
        rows = self._checked(rows)
        if isinstance(rows, list) and len(rows) == 1:
            score = self.scorer.score(rows[0])
            self.histogram.add_one(score)
            self._rows += 1
            return [score]
        return self._counted(self.scorer.score_many(rows)) if rows else []

    def rank(self, context: Row, candidates: list[Row] | Columns) -> list[float]:
        candidates = self._checked(candidates, context)
        return self._counted(self.scorer.rank(context, candidates)) if candidates else []

    def every_output(self, rows: list[Row] | Columns, context: Row | None = None) -> Outputs:
        """For a model with more outputs than the score."""
        rows = self._checked(rows, context or ())
        by_label = self.scorer.outputs(rows, context)
        scores = self._counted(self.scorer.labels.score(list(by_label.values())))
        return {SCORE: scores} | {name: own.tolist() for name, own in by_label.items()}

    def usage(self) -> dict[tuple[str, str], int]:
        """Rows scored, and ids and unknown ids by field, not counting the warm-up."""
        counts = {("rows_total", ""): self._rows}
        for field, (seen, unknown) in self.scorer.lookups().items():
            counts["ids_total", field] = seen
            counts["unknown_ids_total", field] = unknown
        return counts

    def state_gauges(self) -> Counts:
        """Asking also keeps an idle worker's state up to date."""
        return [((f"state_{name}",), value) for name, value in self.scorer.state_info().items()]

    def _counted(self, scores: np.ndarray) -> list[float]:
        self.histogram.add(scores)
        self._rows += len(scores)
        return scores.tolist()

    def _checked(self, rows: list[Row] | Columns, context: Row | tuple = ()) -> list[Row] | Columns:
        if isinstance(rows, list):
            check_row_count(len(rows))
            return rows
        if not rows:
            raise UserError("the request has no columns")
        self.scorer.keys.check_columns(rows, context)  # now, since the other columns are dropped
        columns = {name: values for name, values in rows.items() if name in self.inputs}
        first, size = next((name, len(values)) for name, values in columns.items())
        for name, values in columns.items():
            if len(values) != size:
                raise UserError(
                    f"field {quoted(name)} has {len(values)} rows, but {quoted(first)} has {size}"
                )
        check_row_count(size)
        if size > 1:
            return columns
        return [{name: values[0] for name, values in columns.items()}] if size else []
