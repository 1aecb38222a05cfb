"""A run folder as an event table."""

import logging
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from pm_agents.errors import LogError, did_you_mean
from pm_agents.eventlog import columns as c
from pm_agents.eventlog.options import ReadOptions
from pm_agents.eventlog.order import case_numbers, positions
from pm_agents.eventlog.runs.conversation import Conversation
from pm_agents.eventlog.runs.entries import BENCHMARK, FREE, Decision, Failure, Judge, Turn, Usage, is_sim
from pm_agents.eventlog.runs.folder import IMPORTED, is_run_folder, load_run
from pm_agents.eventlog.runs.journal import Journal
from pm_agents.eventlog.table import build_table
from pm_agents.roles import FINAL, START

__all__ = ["choose_judge", "is_run_folder", "journal_table", "read_run"]

_log = logging.getLogger("pm_agents")
_OF_CASE = (c.CASE, c.QUESTION, c.CATEGORY, c.RUN, c.SIMULATED, c.PROMPT, c.REFERENCE)
_OF_TURN = (c.ROLE, c.MODEL, c.ROUND, c.STEP, c.STARTED, c.TIME, c.MESSAGE)
_OWN = (c.CALLS, c.INPUT_TOKENS, c.OUTPUT_TOKENS, c.COST)
_OVERHEAD = (c.SELECTOR_CALLS, c.SELECTOR_TOKENS, c.SELECTOR_COST)


def read_run(path: Path, options: ReadOptions) -> pd.DataFrame:
    """The complete conversations of a run folder. Failed and unfinished ones are counted in a notice."""
    folder = load_run(path)
    if (path / IMPORTED).is_file():
        return _scored(pd.read_parquet(path / IMPORTED), folder, options)
    left_out = [conversation for conversation in folder.conversations.values() if conversation.final is None]
    if left_out and len(left_out) < len(folder.conversations):
        failed = sum(conversation.error is not None for conversation in left_out)
        _log.warning(f"{path}: left out {failed} failed and {len(left_out) - failed} unfinished conversations.")
    return journal_table(folder, options)


def journal_table(journal: Journal, options: ReadOptions | None = None) -> pd.DataFrame:
    """The event table of a journal's complete conversations, on disk or not."""
    rows = [row for conversation in journal.conversations.values() if conversation.final for row in _rows(conversation)]
    if not rows:
        raise LogError(f"{journal.name}: no conversation is complete. The command that made the folder resumes it.")
    events = pd.DataFrame(rows, columns=[*_OF_CASE, *_OF_TURN, *_OWN, *_OVERHEAD])
    events[c.TURN] = positions(case_numbers(events))
    # The simulated model takes no time worth reporting.
    events[c.INVENTED_TIME] = events[c.SIMULATED]
    for name in c.TIMES:
        events[name] = pd.to_datetime((events[name] * 1e6).astype("int64"), unit="us", utc=True)
    return _scored(build_table(events, run=journal.name), journal, options or ReadOptions())


def choose_judge(journal: Journal, name: str | None = None) -> Judge | None:
    """The judge called `name`. By default a real one before a simulated one, then whoever graded most events."""
    judges = {judge.name: judge for judge in journal.verdicts}
    if name is None:
        return max(judges.values(), key=lambda judge: _preference(journal, judge), default=None)
    found = judges.get(name) or next((judge for judge in judges.values() if judge.model == name), None)
    if found is None:
        raise LogError(f"{journal.name}: no scores by the judge {name!r}. {did_you_mean(name, judges)}")
    return found


def _preference(journal: Journal, judge: Judge) -> tuple[bool, bool, bool, int]:
    graded = sum(len(journal.grades(judge, case)) for case in journal.verdicts[judge])
    return graded > 0, not is_sim(judge.model), judge.protocol != BENCHMARK, graded


def _rows(conversation: Conversation) -> list[tuple[Any, ...]]:
    question = conversation.question
    case = (conversation.id, question.id, question.category, conversation.run, is_sim(conversation.model))
    case += (question.text, question.reference)  # type: ignore[assignment]
    rows: list[tuple[Any, ...]] = []
    overhead = FREE
    wasted: dict[str, Usage] = {}
    for entry in conversation.entries:
        turn: tuple[Any, ...]
        if isinstance(entry, Turn):
            own = entry.usage + wasted.pop(entry.role) if entry.role in wasted else entry.usage
            turn = (entry.role, entry.model, entry.round or None, entry.step, entry.started, entry.ended, entry.text)
        elif isinstance(entry, Failure) and entry.role != START:
            wasted[entry.role] = wasted.get(entry.role, FREE) + entry.usage
            continue
        else:
            overhead += entry.usage
            if rows or not isinstance(entry, Decision):
                continue
            own = FREE
            turn = (START, conversation.model, None, 0, entry.started, entry.ended, ", ".join(entry.roles) or FINAL)
        spent = (own.calls, own.input_tokens, own.output_tokens, own.cost)
        rows.append((*case, *turn, *spent, overhead.calls, overhead.tokens, overhead.cost))
        overhead = FREE
    return rows


def _scored(table: pd.DataFrame, journal: Journal, options: ReadOptions) -> pd.DataFrame:
    """Put one judge's scores, averaged over its samples, in place of any others."""
    if judge := choose_judge(journal, options.judge):
        if options.judge is None and len(journal.verdicts) > 1:
            others = ", ".join(other.name for other in journal.verdicts if other != judge)
            _log.warning(f"{journal.name}: using the scores of {judge.name}. --judge picks another: {others}.")
        scores, reasons = np.full(len(table), np.nan), np.full(len(table), None)
        firsts = np.flatnonzero(positions(case_numbers(table)) == 0)
        for first, case in zip(firsts.tolist(), table[c.CASE].take(firsts).tolist(), strict=True):
            for position, samples in journal.grades(judge, case).items():
                scores[first + position] = fmean([score for score, _ in samples.values()])
                reasons[first + position] = samples[min(samples)][1]
        table = table.assign(**{c.SCORE: scores, c.JUDGE: judge.model, c.PROTOCOL: judge.method})
        table[c.REASON] = pd.Series(reasons, dtype="str")
        if is_sim(judge.model):
            table[c.SIMULATED] = True
    return table if options.text else table.drop(columns=list(c.PRIVATE_TEXT), errors="ignore")
