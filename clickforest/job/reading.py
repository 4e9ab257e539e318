"""Reads a job from a file or a dict, applies `--set`, and makes its paths absolute."""

import glob
import os
import runpy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from clickforest.job import yamltext
from clickforest.job.sections import Job
from clickforest.pipeline.log import SPLITS
from clickforest.runtime import storage
from clickforest.runtime.errors import UserError, nearest, quoted
from clickforest.runtime.settings import Settings
from clickforest.serving import tables

JobSource = Job | Mapping[str, object] | str | os.PathLike[str]
Changes = Mapping[str, object] | Sequence[str]
"""{"model.width": 8}, or ["model.width=8"] as on the command line."""


def _apply_changes(entries: dict[str, Any], changes: Changes) -> dict[str, Any]:
    if not isinstance(changes, Mapping):
        wrong = [change for change in changes if "=" not in change]
        if wrong:
            raise UserError(f"--set takes KEY=VALUE, such as model=din, not {quoted(wrong[0])}")
        pairs = (change.split("=", 1) for change in changes)
        changes = {key.strip(): yamltext.parse(value, f"--set {key}") for key, value in pairs}
    for path, value in changes.items():
        *parents, last = path.split(".")
        section = entries
        for depth, key in enumerate(parents):
            inner = section.get(key) or {}
            if not isinstance(inner, Mapping):  # a short form, such as `model: din`
                short = "kind" if parents[0] == "features" and depth else "name"
                inner = {"column" if key == "time" and short == "name" else short: inner}
            section[key] = dict(inner)
            section = section[key]
        if value is None:
            known = {(): Job.model_fields, ("features",): section}.get(tuple(parents))
            if known and last not in known:
                raise UserError(f"--set {path}: nothing to remove; {nearest(last, known)}")
            section.pop(last, None)
        else:
            section[last] = value
    if isinstance(entries.get("model"), dict):
        entries["model"] = {"name": Job.model_fields["model"].default, **entries["model"]}
    return entries


def _absolute(path: object, folder: Path, pattern: bool = False) -> object:
    if not isinstance(path, str | os.PathLike):
        return path
    if url := storage.url_of(path):
        return f"{url}/" if pattern and os.fspath(path).endswith("/") else url
    storage.local(path, "a job's path")
    path = os.path.expanduser(path)
    if pattern and not os.path.exists(folder / path):
        return os.path.join(glob.escape(str(folder)), path)
    return os.path.realpath(folder / path) if os.path.isdir(folder / path) else str(folder / path)


def _make_paths_absolute(entries: dict[str, Any], folder: Path) -> None:
    def section(name: str) -> dict[str, Any]:
        if isinstance(entries.get(name), Mapping):
            entries[name] = dict(entries[name])
            return entries[name]
        return {}

    data = section("data")
    patterns = [(data, split) for split in SPLITS]
    if isinstance(data.get("tables"), Mapping):
        given = data["tables"].items()
        data["tables"] = {k: dict(v) if isinstance(v, Mapping) else v for k, v in given}
        patterns += [(table, "path") for table in data["tables"].values() if type(table) is dict]
    for holder, key in (*patterns, (entries, "plugins")):
        if holder.get(key) is not None and not tables.is_table(holder[key]):
            paths = holder[key] if isinstance(holder[key], list | tuple) else [holder[key]]
            holder[key] = [_absolute(path, folder, holder is not entries) for path in paths]
    for holder, key in (
        (data, "images"),
        (section("train"), "warm_start"),
        (section("beam"), "scratch"),
    ):
        if holder.get(key):
            holder[key] = _absolute(holder[key], folder)
    features = section("features")
    for name, entry in features.items():
        tower = entry.get("tower", "small") if isinstance(entry, Mapping) else "small"
        if tower not in ("small", "paper") and (folder / str(tower)).is_dir():
            features[name] = {**entry, "tower": _absolute(tower, folder)}


def read_entries(source: JobSource, changes: Changes = ()) -> dict[str, Any]:
    """The job as plain data with absolute paths. Splits may still be DataFrames."""
    folder = Path.cwd()
    if isinstance(source, Job):
        entries = source.model_dump(exclude_unset=True)
    elif isinstance(source, Mapping):
        entries = dict(source)
    else:
        path = storage.local(source, "the job file")
        entries, folder = yamltext.read(path), path.resolve().parent
    entries = _apply_changes({k: v for k, v in entries.items() if v is not None}, changes)
    _make_paths_absolute(entries, folder)
    return entries


def validate(entries: Mapping[str, Any], source: JobSource) -> Job:
    for plugin in entries.get("plugins", []):
        if not os.path.isfile(plugin):
            raise UserError(f"plugins: there is no file {plugin}")
        runpy.run_path(plugin)
    with Settings.within(str(source) if isinstance(source, str | os.PathLike) else "the job"):
        return Job.model_validate(entries)


def load_job(source: JobSource, changes: Changes = ()) -> Job:
    return validate(read_entries(source, changes), source)
