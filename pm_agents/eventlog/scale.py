"""The range that a log's scores are measured on."""

from dataclasses import dataclass

import pandas as pd

from pm_agents.errors import PmAgentsError
from pm_agents.eventlog import columns as c
from pm_agents.records import Record


@dataclass(frozen=True)
class Scale(Record):
    low: float
    high: float

    def points(self, of_ten: float) -> float:
        """The size on this scale of a difference of `of_ten` points on the judge's 1 to 10 scale."""
        return of_ten * (self.high - self.low) / (JUDGE_SCALE.high - JUDGE_SCALE.low)


JUDGE_SCALE = Scale(1, 10)
_USUAL = (Scale(0, 1), Scale(1, 5), Scale(0, 5), JUDGE_SCALE, Scale(0, 10), Scale(0, 100))


def infer_scale(table: pd.DataFrame) -> Scale:
    """1 to 10 for a log that names its judge, else the narrowest usual scale that fits, else the range seen."""
    if (scores := _scores(table)) is None:
        return JUDGE_SCALE
    low, high = float(scores.min()), float(scores.max())
    scales = (JUDGE_SCALE, *_USUAL) if c.JUDGE in table and scores.name == c.SCORE else _USUAL
    return next((scale for scale in scales if scale.low <= low and high <= scale.high), Scale(low, max(high, low + 1)))


def given_scale(low: float, high: float, table: pd.DataFrame) -> Scale:
    """The scale that the user names, refused if the log's scores lie outside it."""
    scores = _scores(table)
    if not low < high:
        raise PmAgentsError(f"--scale takes the lowest score, then the highest; {low:g} {high:g} is not that.")
    if scores is not None and not scores.dropna().between(low, high).all():
        raise PmAgentsError(
            f"--scale {low:g} {high:g}: the log's scores run from {scores.min():g} to {scores.max():g}."
        )
    return Scale(low, high)


def _scores(table: pd.DataFrame) -> pd.Series | None:
    return next((table[name] for name in (c.SCORE, c.OUTCOME) if name in table and table[name].notna().any()), None)
