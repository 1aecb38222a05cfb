"""The mean of differences that come in groups, such as several turns of one conversation."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from pm_agents.records import Record


@dataclass(frozen=True)
class Estimate(Record):
    """A difference with its 95% interval."""

    effect: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.effect:+.2f}, 95% interval {self.low:+.2f} to {self.high:+.2f}"


def grouped_mean(values: np.ndarray, groups: np.ndarray, *, min_groups: int = 5) -> Estimate | None:
    """The mean of the values that are not NaN, each group counting once. None with too few groups."""
    known = ~np.isnan(values)
    sizes = np.bincount(groups[known])
    means = np.bincount(groups[known], values[known])[sizes > 0] / sizes[sizes > 0]
    if len(means) < min_groups:
        return None
    mean = float(means.mean())
    margin = float(stdtrit(len(means) - 1, 0.975) * means.std(ddof=1) / np.sqrt(len(means)))
    return Estimate(mean, mean - margin, mean + margin)
