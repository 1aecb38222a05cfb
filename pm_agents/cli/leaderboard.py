from pathlib import Path
from typing import Annotated

import typer

from pm_agents.cli.calling import model_options, progress_bar
from pm_agents.cli.common import AsJson, command_app, option_groups, print_json
from pm_agents.conversation.options import ModelOptions

app = command_app()


@app.command()
@option_groups(calling=model_options)
def leaderboard(
    folders: Annotated[
        list[Path],
        typer.Argument(metavar="DIR...", help="A benchmark checkout, an evaluation folder, a run or a folder of runs."),
    ],
    published: Annotated[
        bool, typer.Option("--published", help="Use the benchmark's own score extraction and curve.")
    ] = False,
    reasoning_model: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Models that get its penalty for visible thinking.")
    ] = None,
    output: Annotated[Path | None, typer.Option("-o", "--output", help="Also write a .md or .json file.")] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown.")] = False,
    as_json: AsJson = False,
    *,
    calling: ModelOptions,
) -> None:
    """Rank models or runs as PM-LLM-Benchmark does. With --judge-model, runs are graded first.

    Try:  pm-agents leaderboard logs/first --judge-model sim
    """
    from pm_agents.api.leaderboard import leaderboard
    from pm_agents.report.terminal import console, table

    with progress_bar("Answers") as on_progress:
        board = leaderboard(
            *folders,
            published=published,
            reasoning_models=reasoning_model or (),
            calling=calling,
            output=output,
            on_progress=on_progress,
        )
    if as_json:
        print_json(board)
    elif markdown:
        typer.echo(board.to_markdown(), nl=False)
    else:
        for title, header, rows in board.tables():
            console().print(table(title, header, rows))
