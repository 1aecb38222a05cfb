import shlex
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from pm_agents.cli.calling import MaxCalls, MaxCost, Skills, SkipImages, model_options, progress_bar, spent
from pm_agents.cli.common import CONFIG_HELP, AsJson, Categories, command_app, option_groups, print_json
from pm_agents.conversation.options import ModelOptions

app = command_app()


@app.command()
@option_groups(calling=model_options)
def run(
    config: Annotated[str, typer.Argument(help=CONFIG_HELP)],
    questions: Annotated[
        Path, typer.Argument(help="A PM-LLM-Benchmark checkout, a folder of text and images, JSON Lines or CSV.")
    ],
    output: Annotated[Path, typer.Option("-o", "--output", help="The run folder. The same command resumes it.")],
    repeats: Annotated[int, typer.Option(help="Conversations for each question.")] = 1,
    limit: Annotated[int | None, typer.Option(help="Only the first N questions.", metavar="N")] = None,
    category: Categories = None,
    skip_images: SkipImages = False,
    skills: Skills = None,
    max_calls: MaxCalls = None,
    max_cost: MaxCost = None,
    as_json: AsJson = False,
    *,
    calling: ModelOptions,
) -> None:
    """Have a team answer many questions, and record the run as an event log.

    Try:  pm-agents run balanced questions.csv -o logs/first --model sim --judge-model sim
    """
    from pm_agents.api.run import run

    with progress_bar("Conversations") as on_progress:
        result = run(
            config,
            questions,
            output,
            repeats=repeats,
            limit=limit,
            categories=category or (),
            skip_images=skip_images,
            skills=skills,
            max_calls=max_calls,
            max_cost=max_cost,
            calling=calling,
            on_progress=on_progress,
        )
    scores = result.scores
    if as_json:
        print_json(result)
        if result.stopped:
            typer.echo(f"Stopped: {result.stopped}. The same command takes up what is left.", err=True)
    else:
        from pm_agents.report.run_terminal import print_lines, reason_lines, score_line

        counts = f"{result.completed:,} completed, {result.failed:,} failed"
        counts += f", {result.unfinished:,} unfinished" if result.unfinished else ""
        resumed = f" In all: {spent(result.total_usage)}." if result.total_usage.calls > result.calls else ""
        following = f"pm-agents {'discover' if scores else 'judge'} {shlex.quote(str(output))}"
        print_lines(
            [
                f"{output}{' (simulated)' * result.simulated}: {counts}. {spent(result.usage)}.{resumed}",
                *reason_lines(Counter(failure.error for failure in result.failures)),
                result.repairs and f"Picks of the selector that were not followed: {result.repairs:,}.",
                result.truncated and f"Turns cut off at the token limit: {result.truncated:,}.",
                scores and score_line(scores.judge, scores.scored, scores.missing, scores.final_mean, scores.turn_mean),
                *reason_lines(Counter(scores.problems if scores else {})),
                result.stopped and f"Stopped: {result.stopped}.",
                f"Next: {following}" if result.finished else "The same command takes up what is left.",
            ]
        )
    raise typer.Exit(1 if result.failed or (scores and scores.problems) else 0)
