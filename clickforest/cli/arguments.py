"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Job = Annotated[Path, typer.Argument(help="The job file.", metavar="JOB")]
Out = Annotated[str, typer.Option(help="The run's folder or URL: new, empty, or an earlier run's.")]
Set = Annotated[
    list[str] | None, typer.Option("--set", help="Change a setting, as in model.width=8.")
]
Run = Annotated[str, typer.Argument(help="A run's folder or URL.", metavar="DIR")]
File = Annotated[str, typer.Argument(help="CSV, TSV, JSON Lines or Parquet.", metavar="FILE")]
Files = Annotated[list[str], typer.Argument(help="Logs or globs.", metavar="FILE...")]
Engine = Annotated[str, typer.Option(help="forest or savedmodel.")]
SkipLines = Annotated[
    int | None, typer.Option(min=0, help="Lines above the header or the first row.")
]
Images = Annotated[str | None, typer.Option(help="Where images' paths start.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")]
