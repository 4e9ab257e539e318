"""One loaded version, as the protocols see it: rows in, scores out, with the keys checked."""

from typing import TYPE_CHECKING, Any

from clickforest.pipeline import limits
from clickforest.pipeline.errors import UserError, quoted
from clickforest.serving.server.keys import Keys
from clickforest.serving.server.replies import JSON, Refusal

if TYPE_CHECKING:
    from clickforest.serving.scorer import Scorer

Row = dict[str, Any]
Columns = dict[str, list[Any]]

OUTPUT = "score"
LIST_FORMS = ("ids", "vector")
NUMBER_FORMS = ("number", "vector")


class Model:
    def __init__(self, name: str, scorer: "Scorer") -> None:
        self.name, self.version, self.engine = name, scorer.version, scorer.engine
        self.inputs = scorer.inputs
        self.version_header = ("model-version", str(self.version))
        self.headers = [*JSON, self.version_header]
        self._scorer, self._keys = scorer, Keys(scorer.inputs)
        self._rows = 0
        scorer.lookups()  # starts the count

    def score(self, rows: list[Row] | Columns) -> list[float]:
        rows = self._checked(rows)
        if isinstance(rows, list) and len(rows) == 1:
            scores = [self._scorer.score(rows[0])]
        else:
            scores = self._scorer.score_many(rows).tolist() if rows else []
        self._rows += len(scores)
        return scores

    def rank(self, context: Row, candidates: list[Row] | Columns) -> list[float]:
        candidates = self._checked(candidates, context)
        if not candidates:
            return []
        self._keys.check(
            "context", context, candidates[0] if isinstance(candidates, list) else candidates
        )
        scores = self._scorer.rank(context, candidates).tolist()
        self._rows += len(scores)
        return scores

    def usage(self) -> dict[tuple[str, str], int]:
        """Rows scored, and ids and unknown ids by field, not counting the warm-up."""
        counts = {("rows", ""): self._rows}
        for field, (seen, unknown) in self._scorer.lookups().items():
            counts["ids", field], counts["unknown", field] = seen, unknown
        return counts

    def _checked(self, rows: list[Row] | Columns, shared: Row | tuple = ()) -> list[Row] | Columns:
        if isinstance(rows, list):
            _check_count(len(rows))
            self._keys.check_rows(rows, shared)
            return rows
        if not rows:
            raise UserError("the request has no columns")
        self._keys.check("columns", rows, shared)
        columns = {name: values for name, values in rows.items() if name in self.inputs}
        first, size = next((name, len(values)) for name, values in columns.items())
        for name, values in columns.items():
            if len(values) != size:
                raise UserError(
                    f"field {quoted(name)} has {len(values)} rows, but {quoted(first)} has {size}"
                )
        _check_count(size)
        if size > 1:
            return columns
        return [{name: values[0] for name, values in columns.items()}] if size else []


def _check_count(rows: int) -> None:
    if rows > limits.REQUEST_ROWS:
        raise Refusal(413, f"the request has {rows:,} rows, over {limits.REQUEST_ROWS:,}; split it")
