"""Which models are worth a try on given features. This module does not import TensorFlow."""

from contextlib import suppress

from clickforest.job import Job
from clickforest.models.registry import check_features
from clickforest.pipeline.errors import UserError

# The most promising first, and each unlike those before it. All of them have embeddings.
_PROMISING = ("din", "deepfm", "deep_crossing", "ipnn", "dcn_v2", "wide_deep")


def suited(job: Job, names: tuple[str, ...] = _PROMISING) -> list[str]:
    """Those of `names` that take the job's features."""
    found = []
    for name in names:
        with suppress(UserError):
            check_features(name, job.features.values())
            found.append(name)
    return found


def promising(job: Job) -> list[str]:
    """Never empty: if every model refuses the features, the last one says why."""
    check_features(_PROMISING[-1], job.features.values())
    return suited(job)
