from pathlib import Path
from typing import Annotated

import typer

from pm_agents.cli.common import CONFIG_HELP, AsJson, command_app, option_groups, print_json
from pm_agents.cli.reading import LOG_HELP, read_options
from pm_agents.eventlog.options import ReadOptions

app = command_app()


@app.command()
@option_groups(reading=read_options)
def compare(
    logs: Annotated[list[Path], typer.Argument(metavar="A B [C ...]", help=f"{LOG_HELP} One may hold several runs.")],
    config: Annotated[
        str | None,
        typer.Option("--config", metavar="CONFIG", help=f"Split by use of the handoffs it excludes. {CONFIG_HELP}"),
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="RUN", help="The run to subtract. Default: the first.")
    ] = None,
    all_pairs: Annotated[bool, typer.Option("--all-pairs", help="Compare every run with every other.")] = False,
    mixed_judges: Annotated[
        bool, typer.Option("--mixed-judges", help="Compare scores from different judges or protocols anyway.")
    ] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="The report's folder. Default: in analyses/.")
    ] = None,
    as_json: AsJson = False,
    *,
    reading: ReadOptions,
) -> None:
    """Compare runs question by question: final scores, spending and routing.

    Try:  pm-agents compare logs/before logs/after
    """
    from pm_agents.api.compare import compare
    from pm_agents.eventlog.source import log_name
    from pm_agents.report.compare_terminal import print_comparison
    from pm_agents.report.text import file_names

    if not (output or as_json):
        output = Path("analyses", *file_names(["compare-" + "-".join(map(log_name, logs))]))
    comparison = compare(
        *logs,
        config=config,
        baseline=baseline,
        all_pairs=all_pairs,
        mixed_judges=mixed_judges,
        reading=reading,
        output=output,
    )
    (print_json if as_json else print_comparison)(comparison)
