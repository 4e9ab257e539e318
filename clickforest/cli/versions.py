"""The commands that list a run's versions and choose the one in service."""

import json
from collections.abc import Mapping
from typing import Annotated, Any

import typer

import clickforest
from clickforest.cli.arguments import AsJson, Run


def versions(directory: Run, as_json: AsJson = False) -> None:
    """List the versions: served, earlier, held back or rolled back."""
    from clickforest.cli.terminal import show
    from clickforest.runtime.progress import printable

    listed = clickforest.versions(directory)
    if as_json:
        print(json.dumps(listed, indent=1))
        return
    headers = ["version", "status", "made (UTC)", "engines", "AUC", "loss"]
    show([*headers, "against the one before"], map(_row, listed))
    for version in listed:
        if version["reason"]:
            print(printable(f"Version {version['version']} is not served: {version['reason']}."))


def _row(version: Mapping[str, Any]) -> list[object]:
    engine = next(iter(version["engines"].values()))
    measured = engine.get("test") or engine.get("valid") or {}
    auc, loss = measured.get("auc"), measured.get("log_loss", measured.get("rmse"))
    against = ""
    test = version["comparison"]
    if test and test["loss_in_service"]:
        against = f"{test['loss'] / test['loss_in_service'] - 1:+.2%} on version {test['version']}"
    return [
        version["version"],
        version["status"],
        (version["created"] or "")[:16].replace("T", " "),
        ", ".join(version["engines"]),
        *("" if value is None else f"{value:.4f}" for value in (auc, loss)),
        against,
    ]


def promote(
    directory: Run, version: Annotated[int, typer.Argument(help="Its number.", metavar="N")]
) -> None:
    """Serve a version that was held back, or an earlier one."""
    print(f"Version {clickforest.promote(directory, version)} is in service.")


def rollback(directory: Run) -> None:
    """Return to the version that served before."""
    print(f"Version {clickforest.rollback(directory)} is in service.")


def prune(
    directory: Run,
    keep: Annotated[int, typer.Option(min=1, help="How many published versions to keep.")],
) -> None:
    """Delete old versions, with their networks and reports."""
    deleted = ", ".join(map(str, clickforest.prune(directory, keep)))
    print(f"Deleted versions: {deleted}." if deleted else "No version is that old.")
