"""What follows what in an event table: cases, positions and the one definition of a handoff."""

import numpy as np
import pandas as pd

from pm_agents.eventlog import columns as c
from pm_agents.eventlog.scale import infer_scale, outcome_scale
from pm_agents.roles import COMPLETE


def changes(column: pd.Series) -> np.ndarray:
    """True at the first row, and wherever the value is missing or differs from the row above."""
    changed = np.ones(len(column), dtype=bool)
    changed[1:] = pd.array(column.array[1:] != column.array[:-1], dtype="boolean").to_numpy(bool, na_value=True)
    return changed


def case_numbers(table: pd.DataFrame) -> np.ndarray:
    """For each row, its case as a number counted from 0."""
    return changes(table[c.CASE]).cumsum() - 1


def positions(groups: np.ndarray) -> np.ndarray:
    """For each row, its place from 0 among the neighbouring rows of the same group."""
    rows = np.arange(len(groups))
    return rows - np.maximum.accumulate(np.where(np.diff(groups, prepend=-1) != 0, rows, 0))


def handoff_rows(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The row numbers of the sender and the receiver of every handoff, ordered by receiver.

    Each turn hands off to the next one of its case. Turns that ran in parallel hand nothing to one another: each
    receives from every turn of the step before, and hands off to every turn of the step after.
    """
    opens_case = changes(table[c.CASE])
    opens_step = opens_case | changes(table[c.STEP]) if c.STEP in table else np.ones(len(table), dtype=bool)
    if opens_step.all():
        receivers = np.flatnonzero(~opens_case)
        return receivers - 1, receivers
    firsts = np.flatnonzero(opens_step)
    steps = opens_step.cumsum() - 1
    senders_per_step = np.where(opens_case[firsts], 0, np.diff(firsts, prepend=0))
    receivers = np.repeat(np.arange(len(table)), senders_per_step[steps])
    return firsts[steps[receivers] - 1] + positions(receivers), receivers


def final_scores(table: pd.DataFrame) -> np.ndarray:
    """For each case, the score of its COMPLETE turn, else its outcome, else NaN. Two scales are never mixed."""
    cases = case_numbers(table)
    finals = np.full(cases[-1] + 1, np.nan)
    judged = ((table[c.ROLE] == COMPLETE) & table[c.SCORE].notna()).to_numpy()
    if c.OUTCOME in table and (not judged.any() or outcome_scale(table, scale := infer_scale(table)) == scale):
        known = table[c.OUTCOME].notna().to_numpy()
        finals[cases[known]] = table[c.OUTCOME].to_numpy()[known]
    finals[cases[judged]] = table[c.SCORE].to_numpy()[judged]
    return finals
