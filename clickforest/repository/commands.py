"""`versions`, `promote`, `rollback` and `prune`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from clickforest.repository import ledger
from clickforest.repository.ledger import Version
from clickforest.repository.repository import MEASURED, ModelRepository
from clickforest.repository.workspace import workspace_for
from clickforest.runtime import atomic
from clickforest.runtime.errors import UserError
from clickforest.runtime.storage import Folder
from clickforest.serving import stores
from clickforest.serving.manifest import VersionManifest
from clickforest.serving.versions import ENGINES, HELD


@contextmanager
def _existing(directory: Folder) -> Iterator[ModelRepository]:
    with stores.opened(directory, [*ENGINES, HELD], [ledger.NAME]) as folder:
        repository = ModelRepository(folder)
        if not repository.versions:
            raise UserError(f"{directory} has no versions; `clickforest run` makes one")
        yield repository


@contextmanager
def _changing(directory: Folder) -> Iterator[ModelRepository]:
    with _existing(directory):  # a wrong path must not get a lock file
        workspace = workspace_for(directory)
    with workspace.held_again():
        repository = ModelRepository(workspace.folder, workspace.push)
        repository.save()
        yield repository
        repository.save()


def versions(directory: Folder) -> list[dict[str, Any]]:
    """The versions on disk, oldest first.

    `status` is `served`, `earlier`, `held back` or `rolled back`, and `reason` explains the last
    two. `engines` has each one's figures, and `comparison` the gate's paired test.
    """
    with _existing(directory) as repository:
        return _described(repository)


def _described(repository: ModelRepository) -> list[dict[str, Any]]:
    served = [repository.serving(engine) for engine in ENGINES]

    def described(version: Version) -> dict[str, Any]:
        published = "served" if version in served else "earlier"
        return {
            "version": version.number,
            "status": published if version.status == "published" else version.status,
            "created": version.created,
            "model": version.training.model,
            "reason": version.reason,
            "engines": {engine: repository.figures(version, engine) for engine in version.engines},
            "comparison": msgspec.to_builtins(version.comparison),
        }

    return [described(version) for version in repository.versions if version.engines]


def _check_whole(repository: ModelRepository, version: Version) -> None:
    for engine in version.engines:
        VersionManifest.read(repository.path(version, engine))


def promote(directory: Folder, version: int) -> int:
    """Serves a version, whatever the gate said. Newer ones are rolled back. Gives its number."""
    with _changing(directory) as repository:
        chosen = repository.get(version)
        if chosen is None or not chosen.engines:
            present = ", ".join(str(v.number) for v in repository.versions if v.engines)
            raise UserError(f"{directory} has no version {version}; it has {present or 'none'}")
        _check_whole(repository, chosen)
        # Servers take the highest number. An engine that this version lacks is left as it is.
        newer = [
            other
            for other in repository.published()
            if other.number > version and set(other.engines) & set(chosen.engines)
        ]
        for other in newer:
            other.status, other.reason = "rolled back", f"version {version} was promoted"
        if newer or chosen.status != "published":
            chosen.displaced = [other.number for other in newer]
        chosen.status, chosen.reason = "published", None
    return version


def rollback(directory: Folder) -> int:
    """Returns to the version that served before the present one. Gives its number."""
    with _changing(directory) as repository:
        present = repository.serving()
        if present is None:
            raise UserError(f"{directory} has no version in service")
        present.status, present.reason = "rolled back", "it was rolled back"
        for version in repository.versions:
            if version.number in present.displaced:
                version.status, version.reason = "published", None
        present.displaced = []
        before = repository.serving()
        if before is None:
            raise UserError(f"{directory} has no version before {present.number} to return to")
        _check_whole(repository, before)
    return before.number


def prune(directory: Folder, keep: int) -> list[int]:
    """Deletes all versions older than the newest `keep` published ones, but none that serves.

    Gives their numbers.
    """
    if keep < 1:
        raise UserError("`keep` must be at least 1")
    with _changing(directory) as repository:
        published = repository.published()[-keep:]
        oldest_kept = published[0].number if published else 0
        served = [repository.serving(engine) for engine in ENGINES]
        old = [v for v in repository.versions if v.engines and v.number < oldest_kept]
        old = [version for version in old if version not in served]
        for version in old:
            for engine in version.engines:
                atomic.remove(repository.path(version, engine))
            atomic.remove(repository.report_path(version).parent)
            version.engines, version.baseline = [], None
        needed = {version.network for version in repository.versions if version.engines}
        for network in repository.folder.glob("networks/[!.]*"):
            if network.name.removesuffix(f"-{MEASURED}") not in needed:
                atomic.remove(network)
    return [version.number for version in old]
