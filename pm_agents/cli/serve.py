import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from pm_agents.cli.calling import model_options
from pm_agents.cli.common import command_app, option_groups
from pm_agents.cli.reading import read_options
from pm_agents.conversation.options import ModelOptions
from pm_agents.eventlog.options import ReadOptions

app = command_app()


@app.command()
@option_groups(calling=model_options, reading=read_options)
def serve(
    folders: Annotated[
        list[Path] | None, typer.Argument(metavar="[FOLDER]...", help="Where the logs are (logs).", show_default=False)
    ] = None,
    port: Annotated[
        int | None, typer.Option(metavar="N", help="The port on 127.0.0.1 (8321, or a free one).", show_default=False)
    ] = None,
    chats: Annotated[Path, typer.Option(metavar="DIR", help="Where chats are recorded.")] = Path("logs/chats"),
    open_browser: Annotated[bool, typer.Option("--open/--no-open", help="Open the page in a browser.")] = True,
    *,
    calling: ModelOptions,
    reading: ReadOptions,
) -> None:
    """Chat with a team, explore runs and prune handoffs in the browser.

    Try:  pm-agents serve
    """
    from pm_agents.web import server

    workbench = server.serve(
        *folders or (), port=port, chats=chats, open_browser=open_browser, calling=calling, reading=reading
    )
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that uploads are deleted then too.
    with workbench, suppress(KeyboardInterrupt):
        typer.echo(workbench.url)
        typer.echo(f"Open this link, and keep it to yourself. Chats are recorded in {chats}. Ctrl-C stops.", err=True)
        workbench.wait()
