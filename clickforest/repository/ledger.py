"""versions.json: each version's status, reason and origin, kept even after it is deleted."""

import datetime
from pathlib import Path
from typing import Literal

import msgspec

from clickforest.gate.verdict import Baseline, Comparison
from clickforest.pipeline.stored import manifest
from clickforest.runtime import atomic
from clickforest.runtime.errors import UserError

NAME = "versions.json"
Status = Literal["published", "held back", "rolled back"]


class Training(msgspec.Struct):
    """The run that made a version, as metrics.json describes it."""

    model: str | None = None
    task: str | None = None
    rows: dict[str, int] = {}
    training_seconds: float | None = None
    refit: bool = False
    """Whether the version learned the split-off rows after it was chosen and measured on them."""
    tested_after_refit: bool = False
    notes: list[str] = []


def _now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


class Version(msgspec.Struct):
    number: int
    status: Status
    engines: list[str] = []
    """Those that have a folder of this number. A deleted version has none."""
    reason: str | None = None
    created: str | None = msgspec.field(default_factory=_now)
    network: str | None = None
    """Its folder under networks/."""
    network_key: str | None = None
    request_key: str | None = None
    forest_key: str | None = None
    """Stand for the data and the settings that it was made from."""
    training: Training = msgspec.field(default_factory=Training)
    baseline: Baseline | None = None
    other_baselines: dict[str, Baseline] = {}
    """Of the labels after the main one."""
    comparison: Comparison | None = None
    displaced: list[int] = []
    """The newer versions that made way when this one was promoted."""


class _Ledger(msgspec.Struct):
    format: int
    versions: list[Version]


def read(folder: Path) -> list[Version]:
    """Oldest first. A folder of format 1 has no ledger."""
    path = folder / NAME
    if not path.exists():
        return []
    try:
        content = msgspec.json.decode(path.read_bytes())
        manifest.refuse_newer(path, content["format"])
        return msgspec.convert(content, _Ledger).versions
    except (msgspec.MsgspecError, KeyError, TypeError) as error:
        raise UserError(
            f"{path} is damaged ({error}); restore it, or delete it to go on without the reasons"
        ) from None


def write(folder: Path, versions: list[Version]) -> None:
    text = msgspec.json.format(msgspec.json.encode(_Ledger(manifest.FORMAT, versions)), indent=1)
    atomic.replace_file(folder / NAME, text)
