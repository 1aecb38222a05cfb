"""The examples of each skill, from an event table: a well-scored conversation is a plan, and its roles are steps."""

import logging
from collections import Counter
from itertools import groupby, pairwise

import numpy as np
import pandas as pd

from pm_agents.cells import Cells
from pm_agents.eventlog import columns as c
from pm_agents.eventlog.order import case_numbers, changes, final_scores
from pm_agents.eventlog.table import is_simulated
from pm_agents.roles import MARKERS
from pm_agents.skills.plans import Plan, SkillError
from pm_agents.skills.skill import Examples

log = logging.getLogger("pm_agents")


def examples_in_log(
    table: pd.DataFrame, *, key: str | None = None, min_score: float | None = None
) -> dict[str, Examples]:
    """Conversations with the same `key` share a skill: by default their category, or without categories their run.

    Of a scored log, only conversations that reached `min_score` become plans: by default, their skill's median.
    """
    firsts = np.flatnonzero(changes(table[c.CASE]))
    case_of = case_numbers(table)
    kinds = table[_key_column(table, key)].groupby(case_of).first().astype("str")
    kept = _well_scored(final_scores(table), kinds, min_score)
    turns = kept[case_of] & ~table[c.ROLE].isin(MARKERS).to_numpy()
    roles, cases = table[c.ROLE].to_numpy(object)[turns].tolist(), case_of[turns]
    opens_step = (changes(table[c.STEP]) if c.STEP in table else np.ones(len(table), dtype=bool))[turns].tolist()
    bounds = np.searchsorted(cases, np.arange(len(firsts) + 1)).tolist()
    runs = Counter(
        (kind, tuple(roles[first:end]), tuple(opens_step[first + 1 : end]))
        for kind, (first, end), keep in zip(kinds.tolist(), pairwise(bounds), kept, strict=True)
        if keep
    )
    concurrent = {kind for kind, _, opens in runs if not all(opens)}
    plans: dict[str, Counter[Plan]] = {kind: Counter() for kind, steps, _ in runs if steps}
    if not plans:
        raise SkillError(
            "No conversation that was kept has a turn by a role. Lower --min-score, or choose another log."
        )
    for (kind, steps, opens), count in runs.items():
        if kind in plans:
            plans[kind][Plan(steps, _needs(opens) if steps and kind in concurrent else None)] += count
    if left_out := kinds.nunique() - len(plans):
        log.warning(f"Left out {left_out:,} of the skills, which have no well-scored conversation with a role's turn.")
    texts = _prompts(table, firsts, kinds)
    seconds = _durations(table[turns], kinds.to_numpy(object)[cases])
    return {
        kind: Examples(texts.get(kind, ()), plans[kind], seconds.get(kind, {}), is_simulated(table))
        for kind in sorted(plans)
    }


def _key_column(table: pd.DataFrame, key: str | None) -> str:
    if key is None:
        if (table[c.CATEGORY] != c.UNKNOWN).any():
            return c.CATEGORY
        log.warning("The log has no categories, so each run becomes one skill. Choose another grouping with --key.")
        return c.RUN
    cells = Cells(table, "The log", error=SkillError)
    return c.MODEL if key == "model" else cells.require(key, f"case:{key}")


def _well_scored(scores: np.ndarray, kinds: pd.Series, min_score: float | None) -> np.ndarray:
    if np.isnan(scores).all():
        if min_score is not None:
            raise SkillError("--min-score needs final scores, and the log has none. Run `pm-agents judge` first.")
        return kinds.notna().to_numpy()
    if min_score is None:
        # Most conversations of a hard kind may have failed, and the lowest score of all is never a good one.
        bar = pd.Series(scores).groupby(kinds).transform("median").to_numpy()
        kept = (scores >= bar) & ((scores > np.nanmin(scores)) | (np.nanmin(scores) == np.nanmax(scores) > 0))
    else:
        kept = (scores >= min_score) & kinds.notna().to_numpy()
    rule = "their skill's median" if min_score is None else f"{min_score:g}"
    log.warning(f"Learning from the {kept.sum():,} of {len(kept):,} conversations that scored at least {rule}.")
    return kept


def _needs(opens_step: tuple[bool, ...]) -> tuple[tuple[int, ...], ...]:
    """Each turn saw the turns of the step before its own. The flags begin at the second turn."""
    numbers = np.cumsum([0, *opens_step])
    steps = [tuple(positions) for _, positions in groupby(range(len(numbers)), numbers.__getitem__)]
    return tuple(before for before, step in pairwise([(), *steps]) for _ in step)


def _prompts(table: pd.DataFrame, firsts: np.ndarray, kinds: pd.Series) -> dict[str, tuple[str, ...]]:
    if c.PROMPT not in table:
        return {}
    prompts = table[c.PROMPT].iloc[firsts].reset_index(drop=True).dropna()
    return {kind: tuple(texts.unique()) for kind, texts in prompts.groupby(kinds)}


def _durations(turns: pd.DataFrame, kinds: np.ndarray) -> dict[str, dict[str, float]]:
    seconds: dict[str, dict[str, float]] = {}
    if c.DURATION in turns:
        for (kind, role), mean in turns[c.DURATION].groupby([kinds, turns[c.ROLE]]).mean().dropna().items():
            seconds.setdefault(kind, {})[role] = float(mean)
    return seconds
