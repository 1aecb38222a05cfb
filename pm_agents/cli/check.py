from pathlib import Path
from typing import Annotated

import typer

from pm_agents.cli.common import (
    CONFIG_HELP,
    AsJson,
    Runs,
    command_app,
    option_groups,
    print_json,
)
from pm_agents.cli.reading import LOG_HELP, read_options
from pm_agents.eventlog.options import ReadOptions

app = command_app()


@app.command()
@option_groups(reading=read_options)
def check(
    log: Annotated[Path, typer.Argument(metavar="LOG", help=LOG_HELP, show_default=False)],
    config: Annotated[str, typer.Option("--config", metavar="CONFIG", help=CONFIG_HELP, show_default=False)],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="Write a report whose graph marks the findings."),
    ] = None,
    petri_net: Annotated[
        Path | None, typer.Option(metavar="FILE.pnml", help="Write the allowed handoffs as a Petri net.")
    ] = None,
    run: Runs = None,
    as_json: AsJson = False,
    *,
    reading: ReadOptions,
) -> None:
    """Check a log against a config. The exit status is 1 if a rule is broken.

    Try:  pm-agents check logs/simulated-sample.csv --config balanced
    """
    from pm_agents.api import check as api

    result = api.check(log, config, output=output, petri_net=petri_net, runs=run or (), reading=reading)
    if as_json:
        print_json(result)
    else:
        from pm_agents.report.check_terminal import print_conformance

        print_conformance(result)
    if result.violations:
        raise typer.Exit(1)
