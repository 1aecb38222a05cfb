"""The one event table: every reader ends in `build_table`, and every analysis starts from its result.

A table's rows are grouped by run, then by case, and ordered by turn, under a default index.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd

from pm_agents.errors import LogError
from pm_agents.eventlog import columns as c
from pm_agents.eventlog.order import case_numbers, changes, positions
from pm_agents.roles import MARKERS

_DTYPES = dict.fromkeys(c.TEXTS, "str") | dict.fromkeys(c.INTEGERS, "Int64") | dict.fromkeys(c.FLOATS, "float64")
_EPOCH = np.datetime64("2000-01-01", "us")


def build_table(events: pd.DataFrame, *, run: str, model: str = c.UNKNOWN) -> pd.DataFrame:
    """Type, complete and order one row per turn. Only CASE and ROLE are required; other columns ride along.

    Values must be parsed already. `run` and `model` fill the gaps in their columns. Turns are ordered by TURN where
    every row has one, then by start and end time, then as given.
    """
    if events.empty:
        raise LogError(f"{run}: the log has no events.")
    table = _typed(events.reset_index(drop=True))
    for name, default in ((c.RUN, run), (c.MODEL, model), (c.CATEGORY, c.UNKNOWN), (c.QUESTION, table[c.CASE])):
        table[name] = table[name].fillna(default) if name in table else default
    if c.SCORE not in table:
        table[c.SCORE] = np.nan
    table = _ordered(table)
    _complete_times(table)
    _complete_steps(table)
    known = [name for name in table if name not in c.ALWAYS and table[name].notna().any()]
    return table[[*c.ALWAYS, *known]]


def combine(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """One table from several whose runs have different names. Case ids get the run as a prefix if they clash."""
    return tables[0] if len(tables) == 1 else build_table(pd.concat(tables, ignore_index=True), run=c.UNKNOWN)


def split_runs(table: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each run's name and its own table."""
    bounds = [*np.flatnonzero(changes(table[c.RUN])), len(table)]
    for first, end in pairwise(bounds):
        yield table[c.RUN].iat[first], table.iloc[first:end].reset_index(drop=True)


def is_simulated(table: pd.DataFrame) -> bool:
    return c.SIMULATED in table and bool(table[c.SIMULATED].any())


def _typed(table: pd.DataFrame) -> pd.DataFrame:
    table = table.astype({name: dtype for name, dtype in _DTYPES.items() if name in table})
    for name in table.columns.intersection(c.FLAGS):
        table[name] = table[name].astype("boolean").fillna(False).astype(bool)
    for name in table.columns.intersection(c.TIMES):
        table[name] = pd.to_datetime(table[name], utc=True, cache=False).dt.as_unit("us")
    if c.TIME not in table and c.STARTED in table:
        table[c.TIME] = table[c.STARTED]
    if c.TIME in table:
        table[c.STARTED] = table[c.STARTED].fillna(table[c.TIME]) if c.STARTED in table else table[c.TIME]
        table[c.TIME] = table[c.TIME].fillna(table[c.STARTED])
    return table


def _ordered(table: pd.DataFrame) -> pd.DataFrame:
    runs, _ = pd.factorize(table[c.RUN])
    ids, distinct = pd.factorize(table[c.CASE])
    cases, pairs = pd.factorize(runs * len(distinct) + ids)
    if len(pairs) > len(distinct):
        table[c.CASE] = table[c.RUN] + "/" + table[c.CASE]
    keys = [runs, cases]
    numbered = c.TURN in table and not table[c.TURN].hasnans
    if numbered:
        keys.append(table[c.TURN].to_numpy("int64"))
    if c.TIME in table:
        # A case with a gap in its times keeps the order that it was given in.
        timed = ~np.isin(cases, cases[table[c.TIME].isna().to_numpy()])
        keys += [table[name].array.view("int64") * timed for name in c.TIMES]
    if not _is_sorted(keys):
        order = np.lexsort(keys[::-1])
        table, cases = table.take(order).reset_index(drop=True), cases[order]
    if numbered and ((np.diff(turns := table[c.TURN].to_numpy("int64")) > 0) | (np.diff(cases) != 0)).all():
        table[c.TURN] = turns
    else:
        table[c.TURN] = positions(cases)
    return table


def _is_sorted(keys: list[np.ndarray]) -> bool:
    tied = np.ones(len(keys[0]) - 1, dtype=bool)
    for key in keys:
        if (tied & (key[1:] < key[:-1])).any():
            return False
        tied &= key[1:] == key[:-1]
    return True


def _complete_times(table: pd.DataFrame) -> None:
    if c.TIME not in table or table[c.TIME].hasnans:
        cases = case_numbers(table)
        given = table[c.TIME] if c.TIME in table else pd.Series(pd.NaT, index=table.index, dtype="datetime64[us, UTC]")
        counted = pd.Series(_EPOCH + np.arange(len(table)) * np.timedelta64(1, "s")).dt.tz_localize("UTC")
        table[c.TIME] = given.groupby(cases).ffill().groupby(cases).bfill().fillna(counted)
        table[c.STARTED] = table[c.STARTED].fillna(table[c.TIME]) if c.STARTED in table else table[c.TIME]
        table[c.INVENTED_TIME] = given.isna() | table.get(c.INVENTED_TIME, False)
    if c.DURATION not in table:
        seconds = (table[c.TIME] - table[c.STARTED]).dt.total_seconds()
        table[c.DURATION] = seconds.where((seconds > 0) & ~np.asarray(table.get(c.INVENTED_TIME, False)))


def _complete_steps(table: pd.DataFrame) -> None:
    """Turns of one round count as parallel, unless the source gives steps or one began after the others ended."""
    if c.STEP not in table and c.ROUND not in table:
        return
    cases = case_numbers(table)
    marker = table[c.ROLE].isin(MARKERS).to_numpy()
    new = changes(table[c.CASE]) | marker | np.roll(marker, 1)
    if c.STEP in table:
        new |= changes(table[c.STEP])
    else:
        new |= changes(table[c.ROUND])
        ended = table[c.TIME].groupby(new.cumsum()).cummax().shift()
        new |= (table[c.DURATION].notna() & (table[c.STARTED] >= ended)).to_numpy()
    steps = new.cumsum()
    table[c.STEP] = steps - steps[np.searchsorted(cases, cases)]
