"""From a raw click log to a calibrated model that scores in microseconds."""

import importlib
from typing import TYPE_CHECKING, Any

from clickforest.models import keras_hook

if TYPE_CHECKING:
    from clickforest.analysis.embeddings import export_embeddings as export_embeddings
    from clickforest.analysis.evaluation import evaluate as evaluate
    from clickforest.analysis.explain import explain as explain
    from clickforest.describe import describe as init  # noqa: F401
    from clickforest.job import Job as Job
    from clickforest.job import json_schema as json_schema
    from clickforest.job import load_job as load_job
    from clickforest.models.dataset import dataset as dataset
    from clickforest.models.registry import register as register
    from clickforest.repository.commands import promote as promote
    from clickforest.repository.commands import prune as prune
    from clickforest.repository.commands import rollback as rollback
    from clickforest.repository.commands import versions as versions
    from clickforest.runtime.errors import UserError as UserError
    from clickforest.scoring.bench import bench as bench
    from clickforest.scoring.prediction import predict as predict
    from clickforest.selection.comparison import compare as compare
    from clickforest.selection.tuning import tune as tune
    from clickforest.serving.loading import load as load
    from clickforest.serving.scorer import Scorer as Scorer
    from clickforest.serving.server import serve as serve
    from clickforest.simulation import simulate as simulate
    from clickforest.stages.api import forest as forest
    from clickforest.stages.api import networks as networks
    from clickforest.stages.api import prepare as prepare
    from clickforest.stages.api import run as run
    from clickforest.stages.api import train as train

# Imported on first use: a forest scorer must not pay for TensorFlow, nor `--help` for anything.
_NAMES = {
    "analysis.embeddings": ("export_embeddings",),
    "analysis.evaluation": ("evaluate",),
    "analysis.explain": ("explain",),
    "selection.comparison": ("compare",),
    "selection.tuning": ("tune",),
    "stages.api": ("run", "prepare", "train", "forest", "networks"),
    "describe": ("init",),
    "job": ("Job", "load_job", "json_schema"),
    "models.dataset": ("dataset",),
    "models.registry": ("register",),
    "runtime.errors": ("UserError",),
    "repository.commands": ("versions", "promote", "rollback", "prune"),
    "scoring.bench": ("bench",),
    "scoring.prediction": ("predict",),
    "serving.loading": ("load",),
    "serving.scorer": ("Scorer",),
    "serving.server": ("serve",),
    "simulation": ("simulate",),
}
__all__ = [name for names in _NAMES.values() for name in names]

keras_hook.install()


def __getattr__(name: str) -> Any:
    for module, names in _NAMES.items():
        if name in names:
            found = importlib.import_module(f"{__name__}.{module}")
            return getattr(found, "describe" if name == "init" else name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
