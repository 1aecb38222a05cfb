"""Any log in, one event table out. The kind of a source is recognised from what it holds."""

import logging
from collections import Counter
from pathlib import Path

import pandas as pd

from pm_agents.cells import unique_names
from pm_agents.errors import LogError, did_you_mean
from pm_agents.eventlog import agents_sna, source, tabular
from pm_agents.eventlog import columns as c
from pm_agents.eventlog.fields import table_from
from pm_agents.eventlog.options import ReadOptions
from pm_agents.eventlog.table import combine, split_runs
from pm_agents.files import PathLike

LogSource = PathLike | pd.DataFrame

log = logging.getLogger("pm_agents")


def read_log(*sources: LogSource, options: ReadOptions | None = None) -> pd.DataFrame:
    """The event table of run folders, agents-sna folders, traces, XES, OCEL, CSV or Parquet files, or data frames.

    Every source gives at least one run of its own, and runs of the same name are renamed, never pooled.
    """
    if not sources:
        raise LogError("Name at least one log to read.")
    options = options or ReadOptions()
    parts: list[tuple[Path | None, pd.DataFrame]] = []
    for item in sources:
        if isinstance(item, pd.DataFrame):
            parts.append((None, table_from(tabular.frame_cells(item), "log", options)))
        else:
            parts += _read_path(Path(item).expanduser(), options)
    table = combine(_with_distinct_runs(parts))
    return table


def _read_path(path: Path, options: ReadOptions) -> list[tuple[Path, pd.DataFrame]]:
    try:
        if not path.exists():
            near = [item.name for item in path.parent.glob("*")]
            raise LogError(f"{path}: no such file or folder. {did_you_mean(path.name, near) if near else ''}".strip())
        if agents_sna.holds_agents_sna(path):
            return [(path, table) for table in agents_sna.read_agents_sna(path, options)]
        return _read_folder(path, options) if path.is_dir() else [(path, _read_file(path, options))]
    except OSError as error:
        raise LogError(f"{error.filename or path}: {error.strerror}.") from error


def _read_folder(folder: Path, options: ReadOptions) -> list[tuple[Path, pd.DataFrame]]:
    entries = sorted(folder.glob("[!.]*"))
    logs = [entry for entry in entries if source.ending(entry) in source.KINDS]
    return [part for entry in logs for part in _read_path(entry, options)]


def _read_file(path: Path, options: ReadOptions) -> pd.DataFrame:
    kind, run = source.kind_of(path), source.stem(path)
    cells = tabular.csv_cells(path, options) if kind == source.CSV else tabular.parquet_cells(path)
    table = table_from(cells, run, options)
    return tabular.as_typed_by_hand(table, path) if kind == source.CSV else table


def _with_distinct_runs(parts: list[tuple[Path | None, pd.DataFrame]]) -> list[pd.DataFrame]:
    """Runs of one name are told apart by their file's name, else by its folder's too, else by a number."""
    if len(parts) == 1:
        return [parts[0][1]]
    runs = [(name, path and path.resolve(), table) for path, whole in parts for name, table in split_runs(whole)]
    names = [name for name, _, _ in runs]
    for depth in (1, 2):
        counts = Counter(names)
        longer = [_qualified(name, path, depth) for name, path, _ in runs]
        kinds = Counter(name for name, _ in set(zip(names, longer, strict=True)))
        names = [new if counts[old] > 1 and kinds[old] > 1 else old for old, new in zip(names, longer, strict=True)]
    return [table.assign(**{c.RUN: name}) for name, (_, _, table) in zip(unique_names(names), runs, strict=True)]


def _qualified(run: str, path: Path | None, depth: int) -> str:
    if path is None:
        return run
    tail = "/".join(path.parts[-depth:])
    return tail if source.stem(path) == run else f"{run} ({tail})"
