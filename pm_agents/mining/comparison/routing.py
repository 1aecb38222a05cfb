"""Whether two runs route the same questions differently."""

import numpy as np
import pandas as pd
from scipy import sparse, special

from pm_agents.mining.comparison.paired import holm, paired, share_as_large, sign_patterns
from pm_agents.mining.comparison.profile import Profile
from pm_agents.mining.comparison.results import HandoffDifference, Routing

_PERMUTATIONS = 2**13
_MAX_UNITS = 256


def compare_routing(baseline: Profile, other: Profile, shared: pd.Index) -> Routing:
    """The statistic is the sum of the handoffs' squared z values; its null swaps the runs within questions."""
    handoffs = list(dict.fromkeys([*baseline.handoffs, *other.handoffs]))
    columns = {handoff: index for index, handoff in enumerate(handoffs)}

    def uses(run: Profile) -> sparse.csr_array:
        rows = shared.get_indexer(run.questions.index)[run.uses["question"]]
        column = np.array([columns[handoff] for handoff in run.handoffs], dtype=int)[run.uses["handoff"]]
        kept = rows >= 0
        entries = (run.uses["weight"].to_numpy()[kept], (rows[kept], column[kept]))
        return sparse.csr_array(entries, shape=(len(shared), len(handoffs)))

    before, after = uses(baseline), uses(other)
    change = after - before
    change.data = change.data.round(9)
    spread = np.sqrt(change.power(2).sum(axis=0))
    standard = change.multiply(1 / np.where(spread > 0, spread, 1)).tocoo()
    adjusted = holm(2 * special.ndtr(-np.abs(standard.sum(axis=0))))

    units = min(len(shared), _MAX_UNITS)
    grouped = sparse.csr_array((standard.data, (standard.row % units, standard.col)), shape=(units, len(handoffs)))
    products = (grouped @ grouped.T).toarray()
    statistics = [((signs @ products) * signs).sum(axis=1) for signs in sign_patterns(units, _PERMUTATIONS)]

    rates = zip(handoffs, *((side.sum(axis=0) / len(shared)).tolist() for side in (before, after)), strict=True)
    differences = [
        HandoffDifference(handoff.source, handoff.target, old, new, new - old, p)
        for (handoff, old, new), p in zip(rates, adjusted.tolist(), strict=True)
        if old or new
    ]
    turns = other.questions["turns"].reindex(shared) - baseline.questions["turns"].reindex(shared)
    return Routing(
        p=share_as_large(np.concatenate(statistics)),
        turns=paired(turns.to_numpy()),
        handoffs=sorted(differences, key=lambda item: (-round(abs(item.difference), 9), item.source, item.target)),
    )
