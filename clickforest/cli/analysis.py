"""The commands that look into a trained model."""

import dataclasses
import json
import sys
from typing import Annotated

import typer

import clickforest
from clickforest.cli.arguments import AsJson, Engine, Files, Images, Run, SkipLines


def evaluate(
    directory: Run,
    files: Files,
    engine: Engine = "forest",
    images: Images = None,
    skip_lines: SkipLines = None,
    as_json: AsJson = False,
) -> None:
    """Measure a model on a later log, and show how each field has drifted."""
    from clickforest.cli import views

    result = clickforest.evaluate(directory, files, engine, images=images, skip_lines=skip_lines)
    if as_json:
        print(json.dumps(dataclasses.asdict(result), indent=1))
    else:
        views.evaluation(result)


def explain(
    directory: Run,
    files: Files,
    rows: Annotated[int, typer.Option(min=1, help="How many of the first rows to explain.")] = 5,
    engine: Engine = "forest",
    images: Images = None,
    skip_lines: SkipLines = None,
    out: Annotated[
        str | None, typer.Option(help="A folder for CSV files and saliency maps.")
    ] = None,
) -> None:
    """Show why rows got their scores."""
    from clickforest.cli import views

    explanation = clickforest.explain(
        directory, files, engine, rows=rows, images=images, skip_lines=skip_lines
    )
    views.explanation(explanation)
    if out is not None:
        print(f"Wrote {len(explanation.save(out)):,} files to {out}", file=sys.stderr)
    elif explanation.saliency:
        print("Add --out FOLDER to get the saliency maps as pictures.", file=sys.stderr)


def embeddings(
    directory: Run, out: Annotated[str, typer.Option(help="A Parquet file.")] = "embeddings.parquet"
) -> None:
    """Export the embeddings, keyed by field and token."""
    print(f"Wrote {clickforest.export_embeddings(directory, out):,} rows to {out}", file=sys.stderr)
