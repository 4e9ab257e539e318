"""The commands that look into a trained model."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import clickforest
from clickforest.cli.arguments import Engine, Files, Images, Run, SkipLines


def evaluate(
    directory: Run,
    files: Files,
    engine: Engine = "forest",
    images: Images = None,
    skip_lines: SkipLines = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")] = False,
) -> None:
    """Measure a model on a later log, and show how each field has drifted."""
    from clickforest.cli import views

    show = views.evaluation_json if as_json else views.evaluation
    show(clickforest.evaluate(directory, files, engine, images=images, skip_lines=skip_lines))


def explain(
    directory: Run,
    files: Files,
    rows: Annotated[int, typer.Option(min=1, help="How many of the first rows to explain.")] = 5,
    engine: Engine = "forest",
    images: Images = None,
    skip_lines: SkipLines = None,
    out: Annotated[
        Path | None, typer.Option(help="A folder for CSV files and saliency maps.")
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
