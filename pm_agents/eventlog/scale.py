"""The range that a log's scores are measured on."""

from dataclasses import dataclass

import pandas as pd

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
    columns = [table[name] for name in (c.SCORE, c.OUTCOME) if name in table and table[name].notna().any()]
    if not columns:
        return JUDGE_SCALE
    low, high = float(columns[0].min()), float(columns[0].max())
    scales = (JUDGE_SCALE, *_USUAL) if c.JUDGE in table and columns[0].name == c.SCORE else _USUAL
    return next((scale for scale in scales if scale.low <= low and high <= scale.high), Scale(low, max(high, low + 1)))
