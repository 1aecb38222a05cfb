from pathlib import Path
from typing import Annotated

import typer

from pm_agents.cli.common import AsJson, command_app, print_json

app = command_app()


@app.command()
def demo(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The report's folder.")] = Path(
        "analyses/demo"
    ),
    as_json: AsJson = False,
) -> None:
    """Discover, check and prune a simulated sample log, and write the report. Needs no key and no network."""
    from pm_agents.api.demo import demo

    result = demo(output)
    if as_json:
        print_json(result)
    else:
        from pm_agents.report.demo_terminal import print_demo

        print_demo(result.discovery, result.pruning, result.files[0])
