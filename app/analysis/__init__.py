"""What a trained model does on held-out rows: metrics, drift and explanations."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from clickforest.analysis.embeddings import export_embeddings as export_embeddings
    from clickforest.analysis.evaluation import Evaluation as Evaluation
    from clickforest.analysis.evaluation import evaluate as evaluate
    from clickforest.analysis.explaining import explain as explain
    from clickforest.analysis.explanation import Explanation as Explanation

# Imported on first use, since `--help` loads this package.
_MODULES = {
    "evaluate": "evaluation",
    "Evaluation": "evaluation",
    "explain": "explaining",
    "Explanation": "explanation",
    "export_embeddings": "embeddings",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
