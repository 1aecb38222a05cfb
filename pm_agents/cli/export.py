from pathlib import Path
from typing import Annotated

import typer

from pm_agents.cli.common import AsJson, command_app, option_groups, print_json
from pm_agents.cli.reading import LOG_HELP, read_options
from pm_agents.eventlog.options import ReadOptions

app = command_app()

_OUTPUT_HELP = "The ending names the format: .xes, .xes.gz, .csv, .parquet, or for OCEL .jsonocel, .xmlocel, .sqlite."
_KIND_HELP = "In place of an event log, write a run folder's transcript, requests or answers."


@app.command()
@option_groups(reading=read_options)
def export(
    logs: Annotated[list[Path], typer.Argument(metavar="LOG...", help=LOG_HELP)],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help=_OUTPUT_HELP)],
    text: Annotated[bool, typer.Option("--text", help="Include questions, messages and the judge's reasons.")] = False,
    pairs: Annotated[
        bool, typer.Option("--pairs", help="In XES, write a start and a complete event per turn.")
    ] = False,
    kind: Annotated[str | None, typer.Option("--as", metavar="KIND", help=_KIND_HELP)] = None,
    as_json: AsJson = False,
    *,
    reading: ReadOptions,
) -> None:
    """Convert logs to XES for ProM and Disco, to OCEL 2.0, CSV or Parquet.

    Try:  pm-agents export logs/simulated-sample.csv -o sample.xes
    """
    from pm_agents.api.export import export

    result = export(*logs, output=output, text=text, pairs=pairs, kind=kind, reading=reading)
    if as_json:
        print_json(result)
    else:
        counts = f"cases: {result.cases:,}, events: {result.events:,}, runs: {len(result.runs):,}"
        typer.echo(f"Wrote {result.output} ({result.format}; {counts}{'; simulated data' * result.simulated}).")
