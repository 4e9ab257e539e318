"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import gc
import os
import sys

import typer

import clickforest
from clickforest.cli import analysis, jobs, scoring, selection, versions
from clickforest.runtime import imports
from clickforest.runtime.errors import UserError

app = typer.Typer(
    help=clickforest.__doc__,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(jobs.init, jobs.run, jobs.prepare, jobs.train, jobs.forest),
    *(versions.versions, versions.promote, versions.rollback, versions.prune),
    *(scoring.predict, scoring.serve, scoring.bench),
    *(selection.compare, selection.tune),
    *(analysis.evaluate, analysis.explain, analysis.embeddings),
    *(jobs.simulate, jobs.demo, jobs.schema),
):
    app.command()(command)


def _fail(message: str, status: int) -> None:
    from clickforest.runtime.progress import printable

    print(f"Error: {printable(message)}", file=sys.stderr, flush=True)
    os._exit(status)  # without waiting for Beam's threads to finish their tasks


def main() -> None:
    # Imports make a million objects that live to the end. Searching them for cycles, as they
    # appear and again at the exit, would cost a command that uses TensorFlow over a second.
    gc.set_threshold(100_000, 10, 10)
    # Keras would spend half a second on these, for audio, plots and its estimator wrappers.
    imports.hidden_from_keras += ["scipy.signal", "matplotlib.pyplot", "sklearn"]
    try:
        app()
    except UserError as error:
        _fail(str(error), 1)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
    except ModuleNotFoundError as error:
        _fail(f"{error}; this needs clickforest installed with all its dependencies", 1)
    except MemoryError:
        _fail("out of memory; lower `width`, `max_size`, `hash_buckets` or `forest.max_rows`", 1)
    except SystemExit as stop:
        if stop.code == 130:
            _fail("interrupted", 130)
        raise
    finally:
        gc.freeze()
