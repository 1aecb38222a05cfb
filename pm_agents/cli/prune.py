from pathlib import Path
from typing import Annotated

import typer

from pm_agents.cli.common import (
    CONFIG_HELP,
    AsJson,
    Categories,
    Runs,
    ScoreScale,
    command_app,
    option_groups,
    print_json,
)
from pm_agents.cli.reading import LOG_HELP, read_options
from pm_agents.eventlog.options import ReadOptions

app = command_app()


@app.command()
@option_groups(reading=read_options)
def prune(
    logs: Annotated[list[Path], typer.Argument(metavar="LOG...", help=LOG_HELP)],
    config: Annotated[str | None, typer.Option(help=CONFIG_HELP)] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write the config with the proposal.")] = None,
    suspects: Annotated[int, typer.Option(min=0, help="Also exclude this many suspects, for a trial.")] = 0,
    method: Annotated[str, typer.Option(metavar="adjusted|mean", help="mean is the paper's rule.")] = "adjusted",
    top: Annotated[int | None, typer.Option(min=0, help="How many --method mean excludes; 4 if not given.")] = None,
    fdr: Annotated[float, typer.Option(help="The share of proposals that may be false.")] = 0.1,
    min_conversations: Annotated[
        int | None, typer.Option(help="The least evidence for a proposal; 5 if not given, 2 uses for --method mean.")
    ] = None,
    min_effect: Annotated[
        float | None, typer.Option(help="The least harm that matters; 0.75 points of 1 to 10 if not given.")
    ] = None,
    scale: ScoreScale = None,
    pool: Annotated[bool, typer.Option("--pool", help="Treat several runs as one.")] = False,
    run: Runs = None,
    category: Categories = None,
    as_json: AsJson = False,
    *,
    reading: ReadOptions,
) -> None:
    """Find the handoffs that are weak beyond chance, and propose excluding them.

    Try:  pm-agents prune logs/simulated-sample.csv --config balanced -o pruned.json
    """
    from pm_agents.api.prune import prune

    result = prune(
        *logs,
        config=config,
        output=output,
        method=method,
        top=top,
        suspects=suspects,
        fdr=fdr,
        min_conversations=min_conversations,
        min_effect=min_effect,
        scale=scale,
        pool=pool,
        runs=run or (),
        categories=category or (),
        reading=reading,
    )
    if as_json:
        print_json(result)
    else:
        from pm_agents.report.prune_terminal import print_pruning

        print_pruning(result)
