"""The part of a job that describes the log: its files, its label and its features."""

import os
from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    SerializeAsAny,
    field_validator,
    model_validator,
)

from clickforest.pipeline.features import Feature, parse_feature
from clickforest.pipeline.files import FileOptions, expand
from clickforest.pipeline.files.names import fold
from clickforest.runtime import storage
from clickforest.runtime.errors import quoted
from clickforest.runtime.settings import Settings

SPLITS = ("train", "valid", "test")


def _listed(given: object) -> list[str]:
    given = [] if given is None else given
    return [str(item) for item in (given if isinstance(given, list | tuple) else [given])]


def _identity(path: str) -> str:
    return path if storage.is_remote(path) else os.path.realpath(path)


Texts = Annotated[list[str], BeforeValidator(_listed, json_schema_input_type=str | list[str])]


class Data(FileOptions):
    train: Texts = Field(min_length=1)
    """A path, a glob or a list, relative to the job file."""
    valid: Texts = []
    """By default split off `train`: the latest rows if `time` is named, else random ones."""
    test: Texts = []
    """Likewise."""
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

    def file_options(self) -> FileOptions:
        return FileOptions(**{name: getattr(self, name) for name in FileOptions.model_fields})


class Log(Settings):
    data: Data
    label: str
    task: Literal["click", "regression"] = "click"
    positive: Texts = []
    """The label's values for a click, where they are not plain."""
    negative: Texts = []
    group: str | None = None
    """The column for GAUC, usually the user."""
    time: str | None = None
    """The column by which to split."""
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

    @field_validator("features", mode="before")
    @classmethod
    def _parse_features(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        parsed = {}
        for name, entry in given.items():
            with Settings.within(str(name)):
                parsed[str(name)] = parse_feature(str(name), entry)
        return {name: feature.link(parsed) for name, feature in parsed.items()}

    @model_validator(mode="after")
    def _check_roles(self) -> Self:
        taken = [*self.features, self.group, self.time, self.session, self.weight]
        if fold(self.label) in [fold(name) for name in taken if name]:
            raise ValueError(f"the label {quoted(self.label)} cannot be an input too")
        if self.task == "regression" and (self.negative_rate < 1 or self.positive or self.negative):
            raise ValueError("`negative_rate`, `positive` and `negative` are only for clicks")
        return self

    @property
    def splits_off(self) -> bool:
        """Whether any held-out rows come from the training files."""
        data = self.data
        return not data.valid or (not data.test and data.test_fraction > 0)

    def columns(self) -> list[str]:
        named = [name for name, feature in self.features.items() if feature.has_column]
        roles = (self.label, self.group, self.time, self.session, self.weight)
        return list(dict.fromkeys([*named, *filter(None, roles)]))

    def number_columns(self) -> list[str]:
        numbers = [name for name, feature in self.features.items() if feature.holds_one_number]
        return [name for name in numbers if name not in (self.group, self.session)]
