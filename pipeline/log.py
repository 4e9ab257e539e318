"""The part of a job that describes the log: its files, its label and its features."""

import os
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    SerializeAsAny,
    ValidationInfo,
    field_validator,
    model_validator,
)

from clickforest.pipeline.events.keys import MOST_OWNERS
from clickforest.pipeline.events.rules import Join
from clickforest.pipeline.events.table_files import Clock, Table, as_feature, plan_joins
from clickforest.pipeline.features import Feature, parse_feature
from clickforest.pipeline.features.base import Keyed
from clickforest.pipeline.features.time import Time
from clickforest.pipeline.files import FileOptions, expand
from clickforest.pipeline.files.names import fold
from clickforest.pipeline.label import Label, LabelOptions
from clickforest.pipeline.label_settings import check_labels, with_main_label
from clickforest.runtime import storage
from clickforest.runtime.errors import quoted
from clickforest.runtime.settings import Settings, Texts

SPLITS = ("train", "valid", "test")


def _identity(path: str) -> str:
    return path if storage.is_remote(path) else os.path.realpath(path)


class Data(FileOptions):
    train: Texts = Field(min_length=1)
    """A path, a glob or a list, relative to the job file."""
    valid: Texts = []
    """By default split off `train`: the latest rows if `time` is named, else random ones."""
    test: Texts = []
    """Likewise."""
    tables: dict[str, Table] = {}
    """Side tables, by a name of your choice. Features name their columns as they do the log's."""
    images: str | None = None
    """The folder in which images' paths start. By default, that of the file which names them."""
    valid_fraction: float = Field(0.1, gt=0, lt=0.5)
    test_fraction: float = Field(0.1, ge=0, lt=0.5)
    max_bad_rows: NonNegativeInt = 0
    """Up to this many bad rows go to records/rejects.jsonl and do not stop the job."""

    def files(self) -> list[tuple[str, str]]:
        """Each file once per split. One named for valid or test is left out of a wider `train`."""
        found = {split: {_identity(p): p for p in expand(getattr(self, split))} for split in SPLITS}
        held_out = found["valid"] | found["test"]
        rest = {key: path for key, path in found["train"].items() if key not in held_out}
        found["train"] = rest or found["train"]
        return [(split, path) for split in SPLITS for path in found[split].values()]

    def table_files(self) -> list[str]:
        return [path for table in self.tables.values() for path in expand(table.path)]

    def file_options(self) -> FileOptions:
        return FileOptions(**{name: getattr(self, name) for name in FileOptions.model_fields})


class Log(Settings):
    data: Data
    label: str
    labels: dict[str, LabelOptions] = {}
    """In place of `label`, for several, or for one that may be blank or late. The first is the
    main one."""
    score: dict[str, float] = {}
    """Each label's weight in the score. By default, the main label alone."""
    task: Literal["click", "regression"] = "click"
    positive: Texts = []
    """The label's values for a click, where they are not plain."""
    negative: Texts = []
    group: str | None = None
    """The column within whose values GAUC, NDCG and MRR are measured."""
    time: str | Clock | None = None
    """The column of each event's time. The latest rows are held out."""
    delay: NonNegativeFloat = 60
    """Seconds until an event may be known to counters and histories."""
    state_mb: PositiveInt = 1024
    """The most memory for the counters and histories in a scorer. Beyond it, idle keys go."""
    refit: bool = True
    """With `time`, a warm start or a test file: once chosen, the model learns the split-off
    rows too."""
    session: str | None = None
    """The column of a session's or request's id. Rows that share one lie in one split."""
    weight: str | None = None
    negative_rate: float = Field(1.0, gt=0, le=1)
    """The share of negative training rows to keep. Scores are corrected for it."""
    features: dict[str, SerializeAsAny[Feature]] = Field(min_length=1)
    seed: NonNegativeInt = 0
    """For training. The split does not depend on it, so that runs can be compared."""

    @model_validator(mode="before")
    @classmethod
    def _parse_labels(cls, given: Any) -> Any:
        return with_main_label(given) if isinstance(given, dict) and given.get("labels") else given

    @field_validator("features", mode="before")
    @classmethod
    def _parse_features(cls, given: object, earlier: ValidationInfo) -> object:
        if not isinstance(given, dict):
            return given
        parsed = {}
        for name, entry in given.items():
            with Settings.within(str(name)):
                parsed[str(name)] = parse_feature(str(name), entry)
        clock = earlier.data.get("time")
        if isinstance(clock, Clock) and isinstance(parsed.get(clock.column), Time):
            stated = clock.model_dump(exclude={"column"}, exclude_unset=True)
            parsed[clock.column] = parsed[clock.column].model_copy(update=stated)
        return {name: feature.link(parsed) for name, feature in parsed.items()}

    @model_validator(mode="after")
    def _check_roles(self) -> Self:
        taken = [
            *self.features,
            *self.keys(),
            self.group,
            self.time_column,
            self.session,
            self.weight,
        ]
        if self.task == "regression" and (self.negative_rate < 1 or self.positive or self.negative):
            raise ValueError("`negative_rate`, `positive` and `negative` are only for clicks")
        labels = self.all_labels()
        for name in [*(la.column for la in labels), *(la.time for la in labels if la.time)]:
            if fold(name) in [fold(other) for other in taken if other]:
                raise ValueError(f"the label {quoted(name)} cannot be an input too")
        check_labels(labels, self.score, self.features, has_time=bool(self.time))
        timed = [name for name, feature in self.features.items() if feature.is_live]
        if len(timed) > MOST_OWNERS or len(self.data.tables) > MOST_OWNERS:
            raise ValueError(
                f"the limit is {MOST_OWNERS} counters and histories, and as many tables"
            )
        timed += [name for name, table in self.data.tables.items() if table.time]
        if timed and not self.time:
            raise ValueError(f"{quoted(timed[0])} needs `time`, the column of each event's time")
        return self

    def all_labels(self) -> list[Label]:
        main = {"task": self.task, "positive": self.positive, "negative": self.negative}
        options = {name: dict(each) for name, each in self.labels.items()}
        options[self.label] = options.get(self.label, {}) | main
        return [
            Label(column=n, may_be_blank=bool(self.labels), **own) for n, own in options.items()
        ]

    def outcome_columns(self) -> list[str]:
        """Those that may change after a row is logged."""
        late = [options.time for options in self.labels.values()]
        return [*filter(None, [self.label, *self.labels, *late, self.weight])]

    @property
    def time_column(self) -> str | None:
        return self.time.column if isinstance(self.time, Clock) else self.time

    @property
    def clock(self) -> Time | None:
        """Reads the time column, with the options of its feature if it is one."""
        feature = self.features.get(self.time_column or "")
        return feature if isinstance(feature, Time) else as_feature(self.time)

    def keys(self) -> list[str]:
        """The columns by which counters and histories go."""
        return [name for f in self.features.values() if isinstance(f, Keyed) for name in f.by]

    @cached_property
    def joins(self) -> list[Join]:
        """It reads the files' headers."""
        if not self.data.tables:
            return []
        own = [name for name in self._named() if name not in self._roles()]
        first = self.data.files()[0][1]
        return plan_joins(self.data.tables, own, self.keys(), first, self.data)

    @property
    def splits_off(self) -> bool:
        """Whether any held-out rows come from the training files."""
        data = self.data
        return not data.valid or (not data.test and data.test_fraction > 0)

    def _roles(self) -> list[str]:
        named = (self.label, self.group, self.time_column, self.session, *self.outcome_columns())
        return [*filter(None, named)]

    def _named(self) -> list[str]:
        named = [name for name, f in self.features.items() if f.has_column and not f.is_live]
        return [*named, *self.keys(), *self._roles()]

    def named_columns(self) -> list[str]:
        """All that the job names, in the log or in a side table."""
        tables = self.data.tables.values()
        times = [time.name for table in tables if (time := as_feature(table.time))]
        return list(dict.fromkeys([*self._named(), *(k for t in tables for k in t.key), *times]))

    def joined_columns(self) -> list[str]:
        """Those that side tables give. Where the log has one too, its value wins."""
        return [name for join in self.joins for name in join.columns]

    def columns(self) -> list[str]:
        """Those that the log must have."""
        named = dict.fromkeys([*self._named(), *(name for join in self.joins for name in join.key)])
        return [name for name in named if name not in self.joined_columns()]

    def number_columns(self) -> list[str]:
        numbers = [name for name, feature in self.features.items() if feature.holds_one_number]
        return [name for name in numbers if name not in (self.group, self.session)]
