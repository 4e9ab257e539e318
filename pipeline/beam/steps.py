"""A pipeline with a context, the transform that calls a function in it, and its sink."""

import itertools
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.runner import PipelineRunner

from clickforest.pipeline.beam.context import Context

Function = Callable[[Any, Any], Iterable[Any]]
_FLUSH_SECONDS = 1


class Pipeline(beam.Pipeline):
    def __init__(self, runner: PipelineRunner, options: PipelineOptions, context: Context) -> None:
        super().__init__(runner, options)
        self.context = context
        self.step_numbers = itertools.count()


class Step(beam.PTransform):
    """A `FlatMap` of `function(shared, element)`, where `shared` is the broadcast value.

    An element is an int or has a `number`. If a function raises `UserError`, later elements and
    later steps are skipped, and the driver raises the error of the lowest number. Any other
    error goes to the runner, which may retry the bundle.
    """

    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function = function

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        pipeline = elements.pipeline
        call = _Call(self.function, pipeline.context, next(pipeline.step_numbers))
        return elements | beam.ParDo(call)


class _Call(beam.DoFn):
    def __init__(self, function: Function, context: Context, step: int) -> None:
        self.function, self.context, self.step = function, context, step

    def process(self, element: Any) -> Iterator[Any]:
        context = self.context
        place = self.step, element if isinstance(element, int) else element.number
        with context.guard(place):
            if not context.has_failed_before(place):
                yield from self.function(context.shared(), element)


class WriteResults(beam.PTransform):
    """Hands (key, value) pairs to the driver, at most once a second for each bundle."""

    def expand(self, results: beam.PCollection) -> beam.PCollection:
        return results | beam.ParDo(_WriteResults(results.pipeline.context))


class _WriteResults(beam.DoFn):
    def __init__(self, context: Context) -> None:
        self.context = context

    def start_bundle(self) -> None:
        self.results: dict[Hashable, Any] = {}
        self.started = time.monotonic()

    def process(self, result: Any) -> None:
        key, value = result
        self.results[key] = value
        if time.monotonic() - self.started > _FLUSH_SECONDS:
            self.finish_bundle()

    def finish_bundle(self) -> None:
        if self.results:
            with self.context.guard():
                self.context.add_results(self.results)
        self.start_bundle()
