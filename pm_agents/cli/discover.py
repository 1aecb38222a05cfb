from pathlib import Path
from typing import Annotated, Literal

import typer

from pm_agents.cli.common import (
    CONFIG_HELP,
    AsJson,
    Categories,
    Runs,
    ScoreScale,
    command_app,
    filter_option,
    option_groups,
    print_json,
)
from pm_agents.cli.reading import LOG_HELP, read_options
from pm_agents.eventlog.options import ReadOptions

app = command_app()


def _default_folder(logs: list[Path]) -> Path:
    from pm_agents.eventlog.source import log_name
    from pm_agents.report.text import file_names

    names = [log_name(path) for path in logs]
    name = "_and_".join(names) if len(names) <= 2 else f"{names[0][:40]}_and_{len(names) - 1}_more"
    return Path("analyses", *file_names([name]))


@app.command()
@option_groups(reading=read_options)
def discover(
    logs: Annotated[list[Path], typer.Argument(metavar="LOG...", help=LOG_HELP, show_default=False)],
    config: Annotated[
        str | None, typer.Option("--config", metavar="CONFIG", help=f"Also check the log. {CONFIG_HELP}")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="The report's folder; analyses/NAME unless --json."),
    ] = None,
    edge_score: Annotated[
        Literal["target", "mean"], typer.Option(help="Score a handoff by the receiver's turn, or by the mean of both.")
    ] = "target",
    scale: ScoreScale = None,
    text: Annotated[bool, typer.Option("--text", help="Put questions and messages in the report.")] = False,
    run: Runs = None,
    model: Annotated[
        list[str] | None, filter_option("--model", "NAME", "Only conversations in which this base model took a turn.")
    ] = None,
    category: Categories = None,
    min_count: Annotated[
        int, filter_option("--min-count", "N", "List and draw only handoffs seen at least N times.")
    ] = 1,
    as_json: AsJson = False,
    *,
    reading: ReadOptions,
) -> None:
    """Show who hands work to whom and how well, and write a report.

    Try:  pm-agents discover logs/simulated-sample.csv
    """
    from pm_agents.api import discover as api

    result = api.discover(
        *logs,
        config=config,
        output=output or (None if as_json else _default_folder(logs)),
        edge_score=edge_score,
        runs=run or (),
        models=model or (),
        categories=category or (),
        min_count=min_count,
        scale=scale,
        text=text,
        reading=reading,
    )
    if as_json:
        print_json(result)
    else:
        from pm_agents.report.discover_terminal import print_discovery

        print_discovery(result)
