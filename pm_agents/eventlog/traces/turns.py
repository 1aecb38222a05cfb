"""What every dialect is reduced to: conversations of turns, and from them the event table."""

from collections.abc import Sequence
from itertools import chain
from operator import attrgetter

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa

from pm_agents.eventlog import columns as c
from pm_agents.eventlog.order import positions
from pm_agents.eventlog.table import build_table

HANDOFF, DELEGATION, RETURN = "handoff", "delegation", "return"
"""How a turn got control."""


class Turn(msgspec.Struct, gc=False):
    role: str
    start: int | None = None
    """Unix nanoseconds."""
    end: int | None = None
    link: str = HANDOFF
    parallel: bool = False
    """Whether it ran beside the turn before it."""
    model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    calls: int | None = None
    selector_calls: int | None = None
    selector_tokens: int | None = None
    selector_cost: float | None = None
    score: float | None = None
    reason: str | None = None
    message: str | None = None

    def spend(self, input_tokens: int | None, output_tokens: int | None, cost: float | None = None) -> None:
        """Add to the turn's usage. What was never reported stays unknown."""
        if input_tokens is not None:
            self.input_tokens = (self.input_tokens or 0) + input_tokens
        if output_tokens is not None:
            self.output_tokens = (self.output_tokens or 0) + output_tokens
        if cost is not None:
            self.cost = (self.cost or 0) + cost


class Conversation(msgspec.Struct, gc=False):
    case: str
    turns: list[Turn]
    category: str | None = None
    question: str | None = None
    outcome: float | None = None
    prompt: str | None = None
    reference: str | None = None


_TEXT, _WHOLE, _REAL = pa.large_string(), pa.int64(), pa.float64()
_OF_CONVERSATION = {
    **{c.CASE: ("case", _TEXT), c.CATEGORY: ("category", _TEXT), c.QUESTION: ("question", _TEXT)},
    **{c.OUTCOME: ("outcome", _REAL), c.PROMPT: ("prompt", _TEXT), c.REFERENCE: ("reference", _TEXT)},
}
_OF_TURN = {
    **{c.ROLE: ("role", _TEXT), c.MODEL: ("model", _TEXT)},
    **{c.STARTED: ("start", pa.timestamp("ns", "UTC")), c.TIME: ("end", pa.timestamp("ns", "UTC"))},
    **{
        name: (name, _WHOLE) for name in (c.INPUT_TOKENS, c.OUTPUT_TOKENS, c.CALLS, c.SELECTOR_CALLS, c.SELECTOR_TOKENS)
    },
    **{name: (name, _REAL) for name in (c.COST, c.SELECTOR_COST, c.SCORE)},
    **{name: (name, _TEXT) for name in (c.REASON, c.MESSAGE, c.LINK)},
}


def table_of(conversations: Sequence[Conversation], run: str, model: str) -> pd.DataFrame:
    turns = list(chain.from_iterable(conversation.turns for conversation in conversations))
    cases = np.repeat(np.arange(len(conversations)), [len(conversation.turns) for conversation in conversations])
    columns = {}
    for records, fields in ((conversations, _OF_CONVERSATION), (turns, _OF_TURN)):
        for column, (field, kind) in fields.items():
            values = pa.array(list(map(attrgetter(field), records)), kind)
            if values.null_count < len(values):
                columns[column] = values if records is turns else values.take(cases)
    events = pa.table(columns).to_pandas(types_mapper={_WHOLE: pd.Int64Dtype()}.get)
    events[c.TURN] = positions(cases)
    if (events[c.LINK] == HANDOFF).all():
        del events[c.LINK]
    if (parallel := np.fromiter(map(attrgetter("parallel"), turns), bool)).any():
        events[c.STEP] = (~parallel).cumsum()
    return build_table(events, run=run, model=model)
