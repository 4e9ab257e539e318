"""A run's versions on disk, kept in line with its ledger.

    ENGINE/N        a published version; servers take the highest number
    held/ENGINE/N   one that was held back or rolled back, where no server looks
    networks/ID     each version's network
    reports/N       its report, and the forest that the report measured if that is another
    network, metrics.json, report.html    copies, for the version in service

A change is made by writing the ledger, which is one rename. The folders then follow it, and if
the process is killed before they have, the next command moves them.
"""

import json
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from clickforest.models.manifest import NetworkManifest
from clickforest.pipeline.stored import manifest, origin
from clickforest.repository import ledger
from clickforest.repository.ledger import Training, Version
from clickforest.runtime import atomic
from clickforest.runtime.errors import UserError
from clickforest.serving.manifest import EngineMetrics, VersionManifest
from clickforest.serving.versions import ENGINES, HELD, versions
from clickforest.summary import EngineSummary, Summary

MEASURED = "measured"
"""The name of the network or forest that was measured before a refit."""


class ModelRepository:
    """Making one only reads. Whoever changes it holds the folder's lock."""

    def __init__(self, folder: Path, push: Callable[[], None] = lambda: None) -> None:
        self.folder, self.push = folder, push
        """`push` takes the changes so far to the store, if the folder is a mirror."""
        self.versions = ledger.read(folder)
        self._adopt_new_folders()
        self._forget_removed_folders()

    def get(self, number: int) -> Version | None:
        return next((version for version in self.versions if version.number == number), None)

    def published(self, engine: str | None = None) -> list[Version]:
        """Oldest first, so the last is in service."""
        present = [v for v in self.versions if v.status == "published" and v.engines]
        return [version for version in present if engine is None or engine in version.engines]

    def serving(self, engine: str | None = None) -> Version | None:
        published = self.published(engine)
        return published[-1] if published else None

    def path(self, version: Version, engine: str) -> Path:
        """Where the engine's folder is now."""
        served, held = self._places(version.number, engine)
        return served if served.exists() else held

    def is_whole(self, version: Version, engine: str) -> bool:
        with suppress(UserError):
            return VersionManifest.read(self.path(version, engine)).engine == engine
        return False

    def network_path(self, name: str, measured: bool = False) -> Path:
        return self.folder / "networks" / (f"{name}-{MEASURED}" if measured else name)

    def report_path(self, version: Version) -> Path:
        return self.folder / "reports" / str(version.number) / "report.html"

    def measured_forest(self, version: Version) -> Path:
        """The forest that the version's figures are from."""
        if version.training.refit:
            return self.report_path(version).with_name(MEASURED)
        return self.path(version, "forest")

    def next_number(self) -> int:
        return max((version.number for version in self.versions), default=0) + 1

    def add(self, version: Version, staged: Mapping[str, Path]) -> None:
        """Moves finished folders in, by engine or as MEASURED, for a new or a published version."""
        for name, source in staged.items():
            if name == MEASURED:
                target = self.measured_forest(version)
            else:
                target = self._places(version.number, name)[1]
                version.engines = sorted({*version.engines, name})
            shutil.rmtree(target, ignore_errors=True)  # a killed run's, which was never announced
            atomic.move(source, target)
        if self.get(version.number) is None:
            self.versions.append(version)
        self.save()

    def save(self) -> None:
        """Writes the ledger, and brings the folders in line with it."""
        if not self.versions:
            return
        if not (self.folder / ledger.NAME).exists():
            self._adopt_network()
        ledger.write(self.folder, self.versions)
        self.push()
        # Newer versions leave first, so that no server meets a higher number than it should.
        for version in reversed(self.versions):
            for engine in version.engines:
                served, held = self._places(version.number, engine)
                source, target = (held, served) if version.status == "published" else (served, held)
                if manifest.same(source, target) and origin.url_of(source):
                    atomic.remove(source)  # In a store, a move is a copy and then a removal.
                if source.exists() and target.exists():
                    raise UserError(f"both {source} and {target} exist; give one another number")
                if source.exists():
                    atomic.move(source, target)
        self._copy_served_files()
        self.push()

    def summary(self, version: Version) -> Summary:
        """What metrics.json holds. An engine that the version lacks is the one served beside it."""
        engines: dict[str, EngineSummary] = {}
        for engine in reversed(ENGINES):
            earlier = [v for v in self.published(engine) if v.number < version.number]
            if version.status != "published":
                earlier = [v for v in earlier if v.network == version.network]
            owners = [version] if engine in version.engines else earlier
            if owners:
                engines[engine] = {"version": owners[-1].number, **self.figures(owners[-1], engine)}
        return summary_of(version, engines)

    def figures(self, version: Version, engine: str) -> EngineMetrics:
        """Empty for a damaged folder. A mirror's is not downloaded to find that out."""
        folder = self.path(version, engine)
        try:
            if origin.url_of(folder):
                return VersionManifest.peek(folder).metrics
            return VersionManifest.read(folder, verify=False).metrics
        except UserError:
            return {}

    def _places(self, number: int, engine: str) -> tuple[Path, Path]:
        return self.folder / engine / str(number), self.folder / HELD / engine / str(number)

    def _adopt_new_folders(self) -> None:
        """Those of format 1, those copied in, and those of a run that was killed."""
        recorded = {version.number for version in self.versions}
        for engine in ENGINES:
            for number in versions(self.folder, engine):
                self._adopt(Version(number, "published", created=None), engine)
            for number in set(versions(self.folder / HELD, engine)) - recorded:
                reason = "its run ended before it was judged"
                self._adopt(Version(number, "held back", reason=reason, created=None), engine)
        self.versions.sort(key=lambda version: version.number)

    def _adopt(self, unknown: Version, engine: str) -> None:
        version = self.get(unknown.number)
        if version is None:
            self.versions.append(version := unknown)
        version.engines = sorted({*version.engines, engine})

    def _forget_removed_folders(self) -> None:
        """Removing an engine's newest folder by hand is a rollback, if an older one takes over."""
        for version in self.versions:
            for engine in [e for e in version.engines if not self.path(version, e).exists()]:
                if version is self.serving(engine) and len(self.published(engine)) > 1:
                    version.status, version.reason = "rolled back", f"its {engine} was removed"
                version.engines.remove(engine)

    def _adopt_network(self) -> None:
        """Format 1 kept the network, the metrics and the report of its newest version only."""
        newest, network = self.serving(), self.folder / "network"
        if newest is None or newest.network is not None or not network.exists():
            return
        try:
            key = NetworkManifest.read(network).key
        except UserError:
            return
        NetworkManifest.copy_folder(network, self.network_path(key))
        metrics = self.folder / "metrics.json"
        for version in filter(None, map(self.serving, ENGINES)):
            version.network = version.network_key = key
            if metrics.exists():
                version.training = msgspec.json.decode(metrics.read_bytes(), type=Training)
        forest, report = self.serving("forest"), self.folder / "report.html"
        if forest and report.exists():
            atomic.replace_file(self.report_path(forest), report.read_bytes())

    def _copy_served_files(self) -> None:
        serving, network = self.serving(), self.folder / "network"
        metrics, report = self.folder / "metrics.json", self.folder / "report.html"
        if serving and serving.network and self.network_path(serving.network).exists():
            NetworkManifest.copy_folder(self.network_path(serving.network), network)
        elif any(manifest.same(network, kept) for kept in self.folder.glob("networks/*")):
            atomic.remove(network)  # it is another version's, so the next start is cold
        if serving:
            atomic.replace_file(metrics, json.dumps(self.summary(serving), indent=1).encode())
        forest = self.serving("forest")
        if forest and self.report_path(forest).exists():
            atomic.replace_file(report, self.report_path(forest).read_bytes())
        elif any(self.folder.glob("reports/*/report.html")):
            report.unlink(missing_ok=True)


def summary_of(version: Version | None, engines: dict[str, EngineSummary]) -> Summary:
    """`version` is None on a training worker other than the chief."""
    training = version.training if version else Training()
    return {
        "published": version is not None and version.status == "published",
        "version": version.number if version else None,
        "reason": version.reason if version else None,
        "model": training.model,
        "task": training.task,
        "rows": training.rows,
        "training_seconds": training.training_seconds,
        "refit": training.refit,
        "tested_after_refit": training.tested_after_refit,
        "notes": training.notes,
        "engines": engines,
        "comparison": msgspec.to_builtins(version.comparison) if version else None,
    }
