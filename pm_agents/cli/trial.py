from pathlib import Path
from typing import Annotated

import typer

from pm_agents.cli.calling import Margin, TotalCost, model_options, progress_bar, spent
from pm_agents.cli.common import CONFIG_HELP, AsJson, command_app, option_groups, print_json
from pm_agents.conversation.options import ModelOptions

app = command_app()


@app.command()
@option_groups(calling=model_options)
def trial(
    run: Annotated[Path, typer.Argument(help="A folder that `pm-agents run` recorded.")],
    config: Annotated[str, typer.Option("--config", metavar="NEW", help=f"The config to try. {CONFIG_HELP}")],
    repeats: Annotated[
        int | None, typer.Option(metavar="N", help="The most pairs for each conversation. Default: 4.")
    ] = None,
    max_calls: Annotated[
        int | None, typer.Option(metavar="N", help="The most calls in all. Default: about one rerun's.")
    ] = None,
    max_cost: TotalCost = None,
    check: Annotated[int, typer.Option(metavar="N", help="Also rerun N unaffected conversations in both arms.")] = 0,
    margin: Margin = 0.3,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the expected calls, and make none.")] = False,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="The trial's folder. Default: beside the run.")
    ] = None,
    as_json: AsJson = False,
    *,
    calling: ModelOptions,
) -> None:
    """Test a config change where it applies: continue recorded conversations under both configs.

    Try:  pm-agents trial logs/first --config pruned.json

    Models and judge are the run's. The same command resumes, and higher limits extend the trial.
    """
    from pm_agents.api.trial import trial
    from pm_agents.cli.experiment_output import plan_text, print_outcome, print_step
    from pm_agents.report.terminal import console, text

    with progress_bar("Continuations") as on_progress:
        result = trial(
            run,
            config,
            repeats=repeats,
            check=check,
            margin=margin,
            max_calls=max_calls,
            max_cost=max_cost,
            dry_run=dry_run,
            output=output,
            calling=calling,
            on_plan=None if dry_run else lambda plan: print_step(plan_text(plan)),
            on_progress=on_progress,
        )
    if as_json:
        print_json(result)
    elif dry_run:
        console().print(text(plan_text(result.plan)))
    else:
        closing = f"Spent in all: {spent(result.total_usage)}. Recorded in {result.output}." if result.output else ""
        print_outcome(result.findings, result.simulated, closing)
    raise typer.Exit(1 if result.failed else 0)
