from dataclasses import replace
from pathlib import Path

from pm_agents.config import ConfigSource, load_config
from pm_agents.errors import LogError, did_you_mean
from pm_agents.eventlog.options import ReadOptions
from pm_agents.eventlog.read import LogSource, read_log
from pm_agents.eventlog.table import split_runs
from pm_agents.files import PathLike
from pm_agents.mining.comparison.contrasts import compare_runs
from pm_agents.mining.comparison.profile import profile
from pm_agents.mining.comparison.results import Comparison


def compare(
    *logs: LogSource,
    config: ConfigSource | None = None,
    baseline: str | None = None,
    all_pairs: bool = False,
    mixed_judges: bool = False,
    reading: ReadOptions | None = None,
    output: PathLike | None = None,
) -> Comparison:
    """Compare each run in `logs` with the first, or with `baseline`, question by question.

    `config` splits the difference by use of the handoffs that it excludes; run folders bring their own configs.
    Scores from different judges or protocols are refused unless `mixed_judges`. `output` is a folder for the report.
    """
    team = None if config is None else load_config(config)
    runs = {name: profile(table) for name, table in split_runs(read_log(*logs, options=reading))}
    if len(runs) < 2:
        raise LogError(f"{next(iter(runs))}: this is one run. Name a second one to compare it with.")
    if baseline is not None and baseline not in runs:
        raise LogError(f"--baseline {baseline}: there is no such run. {did_you_mean(baseline, runs)}")
    ordered = sorted(runs.values(), key=lambda run: run.summary.name != baseline)
    comparison = compare_runs(ordered, config=team, all_pairs=all_pairs, mixed_judges=mixed_judges)
    if output is None:
        return comparison
    from pm_agents.report.compare_report import write_comparison

    return replace(comparison, files=write_comparison(Path(output), comparison))
