"""`export`: convert logs to XES, OCEL 2.0, CSV or Parquet."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from pm_agents.errors import PmAgentsError
from pm_agents.eventlog import columns as c
from pm_agents.eventlog.options import ReadOptions
from pm_agents.eventlog.order import changes
from pm_agents.eventlog.privacy import private_columns
from pm_agents.eventlog.read import LogSource, read_log
from pm_agents.eventlog.table import is_simulated
from pm_agents.eventlog.write import format_of, write_log
from pm_agents.files import PathLike, refuse_overwrite
from pm_agents.records import Record

log = logging.getLogger("pm_agents")


@dataclass(frozen=True)
class Export(Record):
    output: Path
    format: str
    runs: list[str]
    cases: int
    events: int
    """The number of turns; with pairs the file has two events for each."""
    simulated: bool


def export(
    *logs: LogSource, output: PathLike, text: bool = False, pairs: bool = False, reading: ReadOptions | None = None
) -> Export:
    """Write the logs to one file, whose ending names the format. Each keeps its own run.

    `text` includes questions, messages and the judge's reasons. `pairs` gives XES two events per turn.
    """
    output, reading = Path(output), reading or ReadOptions()
    kind = format_of(output, pairs=pairs)
    paths = [Path(source) for source in (*logs, reading.scores) if not isinstance(source, pd.DataFrame | None)]
    refuse_overwrite(output, paths)
    if output.exists() and any(path.resolve() in output.resolve().parents for path in paths):
        raise PmAgentsError(f"{output}: this is inside an input folder and would be replaced. Choose another name.")
    table = read_log(*logs, options=replace(reading, text=text))
    if not text and (private := private_columns(table)):
        log.warning("Left out columns that may hold message text: %s. Include them with --text.", ", ".join(private))
    write_log(table, output, text=text, pairs=pairs)
    cases = int(changes(table[c.CASE]).sum())
    return Export(output, kind, table[c.RUN].unique().tolist(), cases, len(table), is_simulated(table))
