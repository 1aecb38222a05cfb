"""What `discover` and `check` share in writing their folder."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from pm_agents.config import Config
from pm_agents.mining.results import Discovery
from pm_agents.mining.violations import Conformance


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
