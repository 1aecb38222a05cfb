"""What `discover` and `check` share in writing their folder."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from pm_agents.config import Config, ConfigSource, config_path
from pm_agents.eventlog.options import ReadOptions
from pm_agents.files import paths_among
from pm_agents.mining.results import Discovery
from pm_agents.mining.violations import Conformance


def source_files(logs: Iterable[object], config: ConfigSource | None, reading: ReadOptions | None) -> list[Path]:
    """The files that a command reads, and so must not replace."""
    return [*paths_among([*logs, reading and reading.scores]), *map(config_path, paths_among([config]))]


def save_analysis(
    folder: Path,
    table: pd.DataFrame,
    discovery: Discovery,
    config: Config | None,
    conformance: Conformance | None,
    *,
    text: bool = False,
    inputs: Sequence[Path],
) -> list[Path]:
    # Loaded here, so that a call which only wants the figures does not wait for the drawing code.
    from pm_agents.report.analysis import write_analysis
    from pm_agents.report.model_files import model_files

    models = model_files(table, config)
    return write_analysis(
        folder, table, discovery, conformance=conformance, extra_files=models, text=text, inputs=inputs
    )
