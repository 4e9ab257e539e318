"""A job's settings for side tables, counters and histories, as they are stored with a schema."""

import math

from clickforest.pipeline.features.time import Time
from clickforest.runtime.settings import Settings

_TICKS_IN_A_DELAY = 64
_LEAST_QUIET = 600.0


class Join(Settings):
    """What a model takes from one side table."""

    name: str
    key: list[str]
    columns: list[str]
    time: Time | None = None
    """The table's own column, if it is joined as of each row's time."""


class Rules(Settings):
    clock: Time | None = None
    """The log's time column."""
    delay: float = 0.0
    expiry: float = 0.0
    """Seconds after which an idle key, or an item of a history, is forgotten."""
    most_bytes: int = 0
    joins: list[Join] = []
    """Each after those that give its key."""
    missing: list[str] = []
    """The job's `data.missing`."""
    labels: int = 1

    @property
    def amounts(self) -> int:
        """What a counter sums: the events' weight, and each weighted label."""
        return 1 + self.labels

    @property
    def tick(self) -> float:
        """Seconds to which counters round times up: a power of two, which floats hold exactly."""
        return 2.0 ** round(math.log2(self.delay / _TICKS_IN_A_DELAY)) if self.delay else 0.0

    @property
    def quiet(self) -> float:
        """Seconds without any event, beyond the delay, after which the feed counts as silent."""
        return max(_LEAST_QUIET, 2 * self.delay)
