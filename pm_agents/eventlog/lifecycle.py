"""Logs that record a turn as a start event and a complete event."""

import logging

import numpy as np
import pandas as pd

from pm_agents.eventlog import columns as c

LIFECYCLE = "lifecycle:transition"
INSTANCE = "concept:instance"

log = logging.getLogger("pm_agents")


def completed_turns(events: pd.DataFrame, place: str) -> pd.DataFrame:
    """One row per complete event, in the order of completion, with the time of the start event that it closes."""
    codes, names = pd.factorize(events[LIFECYCLE].fillna("complete"))
    names = names.str.strip().str.lower()
    complete, start = names.isin(["complete", "completed", "end"])[codes], names.isin(["start", "started"])[codes]
    events = events.drop(columns=LIFECYCLE).reset_index(drop=True)
    if complete.all() or not complete.any():
        return events
    case = [name for name in (c.RUN, c.CASE) if name in events]
    starts, ends = _pairs(events, start, complete, case)
    if left_out := len(events) - complete.sum() - len(starts):
        kinds = names[codes[np.setdiff1d(np.flatnonzero(~complete), starts)]].value_counts()
        counts = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items())
        log.warning("%s: left out %s events that belong to no completed turn (%s).", place, f"{left_out:,}", counts)
    events = events.drop(columns=INSTANCE, errors="ignore")
    opened = events.iloc[starts].set_axis(ends)
    turns = events[complete]
    if c.TIME in events and len(ends):
        opened[c.STARTED] = opened[c.TIME]
        turns[c.STARTED] = turns.get(c.STARTED, pd.Series(index=turns.index, dtype=opened[c.TIME].dtype))
    for name in turns.columns[turns.isna().any()]:
        turns[name] = turns[name].fillna(opened[name].reindex(turns.index))
    if c.TIME in turns and (c.TURN not in turns or turns[c.TURN].hasnans):
        cases = turns.groupby(case, sort=False, dropna=False).ngroup()
        times = turns[c.TIME].groupby(cases).ffill().array.view("int64")
        turns[c.TURN] = cases.iloc[np.argsort(times, kind="stable")].pipe(lambda ids: ids.groupby(ids).cumcount())
    return turns


def _pairs(
    events: pd.DataFrame, start: np.ndarray, complete: np.ndarray, case: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of matching start and complete events. A complete event closes the oldest open start of its role."""
    rows = np.flatnonzero(start | complete)
    keys = [*case, c.ROLE, *(name for name in (INSTANCE,) if name in events and not events[name].iloc[rows].hasnans)]
    groups = events.iloc[rows].groupby(keys, sort=False, dropna=False).ngroup().to_numpy()
    times = events[c.TIME].array.view("int64")[rows] if c.TIME in events else rows
    order = np.lexsort((complete[rows], times, groups))
    rows, groups = rows[order], groups[order]
    balance = pd.Series(np.where(start[rows], 1, -1)).groupby(groups).cumsum()
    # A complete event has no start to close exactly where the balance reaches a new low below zero.
    lowest = balance.clip(upper=0).groupby(groups).cummin()
    closes = complete[rows] & (lowest == lowest.groupby(groups).shift(fill_value=0)).to_numpy()
    rank = pd.Series(start[rows]).groupby(groups).cumsum().to_numpy()
    closed = start[rows] & (rank <= np.bincount(groups, closes)[groups])
    return rows[closed], rows[closes]
