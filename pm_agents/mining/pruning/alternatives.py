"""An exclusion makes the selector choose something else. How did the sender's other choices fare?"""

import numpy as np
from scipy.special import stdtrit

from pm_agents.mining.intervals import QUANTILE
from pm_agents.mining.pruning.effects import Effects
from pm_agents.mining.pruning.turns import Turns


def on_next_turn(turns: Turns, effects: Effects, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each handoff, its adjusted scores minus those of the sender's other allowed handoffs, and the margin."""
    values = effects.adjusted[turns.receiver_row]
    known = ~np.isnan(values)
    own = np.stack([np.bincount(turns.used[known], values[known] ** power, len(allowed)) for power in (0, 1)])
    by_sender = np.stack([np.bincount(turns.source, part * allowed, len(turns.roles)) for part in own])
    return _difference(own, by_sender[:, turns.source] - own * allowed, effects)


def on_final_answer(turns: Turns, effects: Effects) -> tuple[np.ndarray, np.ndarray]:
    """For each handoff, its conversations' adjusted final scores minus the others' in which the sender spoke."""
    parts = np.stack([~np.isnan(effects.adjusted), np.nan_to_num(effects.adjusted)])
    own = parts @ turns.uses_by_case
    return _difference(own, (parts @ turns.roles_by_case)[:, turns.source] - own, effects)


def _difference(own: np.ndarray, others: np.ndarray, effects: Effects) -> tuple[np.ndarray, np.ndarray]:
    """Each argument holds counts, then sums. NaN where either side is empty."""
    with np.errstate(divide="ignore", invalid="ignore"):
        both = (own[0] > 0) & (others[0] > 0.5)
        difference = np.where(both, own[1] / own[0] - others[1] / others[0], np.nan)
        se = np.sqrt(effects.fit.metric.noise.error[0] * effects.inflation * (1 / own[0] + 1 / others[0]))
    return difference, stdtrit(effects.freedom, QUANTILE) * se
