"""Chooses a runner from Beam's options, and runs a pipeline on it."""

import functools
import ipaddress
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, PortableOptions, StandardOptions
from apache_beam.runners.runner import create_runner

from clickforest.pipeline.beam.context import Context
from clickforest.pipeline.beam.steps import Pipeline, WriteResults
from clickforest.runtime.errors import UserError

LOCAL = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"
DASK = "apache_beam.runners.dask.dask_runner.DaskRunner"
RETRIES = 3
"""On Dask and on the local runner, which by themselves retry nothing."""
_RUNNERS = {"direct": LOCAL, "fnapi": LOCAL, "dask": DASK}  # DirectRunner would download Prism
_DASK_BUNDLES, _LARGEST_DASK_BUNDLE = 256, 16


class _Options(PipelineOptions):
    """Keeps its views. Beam asks for dozens, and would build an argument parser for each."""

    def view_as(self, cls: type) -> Any:
        views = self.__dict__.setdefault("_views", {})
        if cls not in views:
            views[cls] = super().view_as(cls)
        return views[cls]


@functools.cache
def runner_name(options: tuple[str, ...]) -> str:
    name = PipelineOptions(list(options)).view_as(StandardOptions).runner or "direct"
    name = _RUNNERS.get(name.lower().removesuffix("runner"), name)
    try:
        create_runner(name)
    except (ValueError, ImportError) as error:
        raise _refused(error) from None
    return name


def is_remote(options: tuple[str, ...]) -> bool:
    """Whether the workers may be on other machines, or in containers."""
    name, parsed = runner_name(options), PipelineOptions(list(options))
    if name == LOCAL:
        return False
    if name != DASK:
        return parsed.view_as(PortableOptions).environment_type != "LOOPBACK"
    from apache_beam.runners.dask.dask_runner import DaskOptions

    dask = parsed.view_as(DaskOptions)
    address = dask.address
    if dask.scheduler_file:
        address = json.loads(Path(dask.scheduler_file).read_text())["address"]
    return bool(address) and not _is_loopback(address)


def _is_loopback(address: str) -> bool:
    host = urlsplit(address if "://" in address else f"tcp://{address}").hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _refused(error: Exception) -> UserError:
    return UserError(f"Beam refuses its options: {str(error)[:500]}")


def _defaults(options: Sequence[str], tasks: int, threads: int) -> list[str]:
    # Arrow and Numba release the GIL, so threads do as well as processes and start at once.
    # `in_memory` gives each worker a thread; the other modes open ports on all interfaces.
    defaults = [f"--direct_num_workers={min(threads, tasks)}", "--direct_running_mode=in_memory"]
    if not any(option.startswith("--dask_npartitions") for option in options):
        # Dask holds a bundle's outputs in memory, and a shuffle writes a run for each bundle.
        size = min(math.ceil(tasks / _DASK_BUNDLES), _LARGEST_DASK_BUNDLE)
        defaults.append(f"--dask_partition_size={size}")
    return defaults


def run(
    options: tuple[str, ...], threads: int, context: Context, transform: beam.PTransform, tasks: int
) -> None:
    """Applies the transform to the numbers below `tasks`, and writes the results.

    The transform gives one PCollection of (key, value) pairs, or a tuple of them.
    """
    name = runner_name(options)
    parsed = _Options([*_defaults(options, tasks, threads), *options])
    try:
        pipeline = Pipeline(create_runner(name), parsed, context)
    except ValueError as error:
        raise _refused(error) from None
    outputs = pipeline | beam.Create(range(tasks)) | transform
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    written = [each | f"WriteResults{i}" >> WriteResults() for i, each in enumerate(outputs, 1)]
    if name == DASK:
        _ = written | beam.Flatten()  # it computes only the last transform
        _run_on_dask(pipeline)
    else:
        pipeline.run().wait_until_finish()


def _run_on_dask(pipeline: Pipeline) -> None:
    import dask

    with dask.annotate(retries=RETRIES):
        result = pipeline.run()
    with result.client:  # the runner leaves it open
        result.wait_until_finish()
