from pathlib import Path
from typing import Annotated, Literal

import typer

from pm_agents.cli.common import CONFIG_HELP, AsJson, command_app, option_groups, print_json
from pm_agents.cli.reading import LOG_HELP, read_options
from pm_agents.eventlog.options import ReadOptions

app = command_app()

Output = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write this file instead of printing.")
]


@app.callback(no_args_is_help=True)
def config() -> None:
    """Derive a config from a log, or carry one to another framework.

    Try:  pm-agents config export verification-heavy-pruned
    """


@app.command()
@option_groups(reading=read_options)
def derive(
    logs: Annotated[list[Path], typer.Argument(metavar="LOG...", help=LOG_HELP)],
    only_seen: Annotated[bool, typer.Option("--only-seen", help="Exclude every handoff that the log lacks.")] = False,
    output: Output = None,
    as_json: AsJson = False,
    *,
    reading: ReadOptions,
) -> None:
    """Make a starting config, for check and prune, from the roles in a log.

    Try:  pm-agents config derive traces/ -o team.json
    """
    from pm_agents.api.config import config_derive

    derived = config_derive(*logs, only_seen=only_seen, reading=reading, output=output)
    if as_json or not output:
        print_json(derived)
    if output:
        roles = len(derived.config.agents)
        typer.echo(
            f"Wrote {output}. Roles: {roles}. Their descriptions are placeholders; edit them before a run.", err=True
        )


@app.command()
def export(
    config: Annotated[str, typer.Argument(metavar="CONFIG", help=CONFIG_HELP)],
    form: Annotated[
        Literal["personas", "successors"] | None,
        typer.Option(
            "--format",
            help="personas (the default): text to paste into Grok and other hosted products. "
            "successors (the default for -o FILE.json): a JSON map for LangGraph, AG2 and the Agents SDK.",
        ),
    ] = None,
    output: Output = None,
    as_json: AsJson = False,
) -> None:
    """Print a config as personas and routing rules, or as a map of allowed successors.

    Try:  pm-agents config export verification-heavy-pruned --format successors
    """
    from pm_agents.api.config import config_export
    from pm_agents.report.terminal import text

    exported = config_export(config, form=form, output=output)
    if as_json:
        print_json(exported)
    elif not output:
        typer.echo(text(exported.text).plain, nl=False)
    if output:
        typer.echo(f"Wrote {output}.", err=True)
