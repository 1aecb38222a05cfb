"""Telling from its keys what a JSON document is, and handing it to its dialect."""

from collections import Counter
from collections.abc import Callable, Collection
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw

from pm_agents.eventlog.options import ReadOptions
from pm_agents.eventlog.traces import agents_sdk, checkpoints, console, langfuse, messages, otlp
from pm_agents.eventlog.traces.chats import ChatStore
from pm_agents.eventlog.traces.spans import SpanStore
from pm_agents.eventlog.traces.values import MalformedError

_WRAPPER_DEPTH = 4
_RELEASE_EVERY = 5_000
_decode = msgspec.json.Decoder().decode
_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_items = msgspec.json.Decoder(list[Raw]).decode

_BATCH, _CHAT, _MESSAGE, _CHECKPOINT, _ENVELOPE, _METRICS = "batch", "chat", "message", "checkpoint", "ag2", "metrics"
_SPAN_READERS: dict[str, Callable[[dict[str, Any], SpanStore], None]] = {
    "console span": console.read_span,
    "console record": console.read_record,
    "annotation": console.read_annotation,
    "SDK span": agents_sdk.read_span,
    "SDK trace": agents_sdk.read_trace,
}


@lru_cache(1024)
def _shape(names: tuple[str, ...]) -> str | None:
    keys = set(names)
    signs: list[tuple[str, Collection[str] | bool]] = [
        (_BATCH, keys & otlp.KEYS),
        ("SDK span", "span_data" in keys or {"object", "trace_id"} <= keys),
        ("SDK trace", {"object", "id"} <= keys and keys & {"workflow_name", "group_id"}),
        ("console span", "context.span_id" in keys or ("context" in keys and keys & {"start_time", "parent_id"})),
        ("console record", "attributes" in keys and keys & {"event_name", "severity_number"}),
        ("annotation", keys & {"annotator_kind", "result"} and keys & {"span_id", "annotator_kind"}),
        (_METRICS, keys & {"resourceMetrics", "resource_metrics"}),
        (_CHECKPOINT, "next" in keys and keys & {"created_at", "config"}),
        (_CHAT, keys.intersection(messages.LIST_KEYS)),
        (_ENVELOPE, {"channel_id", "sender_id", "event_type"} <= keys),
        (_MESSAGE, messages.is_message(keys)),
    ]
    return next((shape for shape, sign in signs if sign), None) or langfuse.record_kind(keys)


def _opening(raw: Raw) -> bytes:
    return bytes(memoryview(raw)[:1])


class Sorter:
    """Holds what has been read so far. Each method says whether it understood its input."""

    def __init__(self, options: ReadOptions) -> None:
        self.skipped: Counter[str] = Counter()
        self.spans, self.chats = SpanStore(options, self.skipped), ChatStore(options, self.skipped)
        self.path = Path()
        self.release: Callable[[], None] = lambda: None

    def take(self, raw: Raw, depth: int = 0, about: dict[str, Any] | None = None) -> bool:
        """Read a document, or what it wraps. `about` holds the plain values of the objects around it."""
        if otlp.OPENING.match(memoryview(raw)):
            otlp.read_batch(raw, self.spans, self.release, snake_case=False)
            return True
        if (opening := _opening(raw)) != b"{":
            return opening == b"[" and depth <= _WRAPPER_DEPTH and self._take_list(raw, depth, about or {})
        fields = _fields(raw)
        shape = _shape(tuple(fields))
        if shape in _SPAN_READERS:
            _SPAN_READERS[shape](_decode(raw), self.spans)
            if shape == "SDK trace" and "spans" in fields:
                self._within(".spans", fields["spans"], depth, None)
        elif shape in (langfuse.OBSERVATION, langfuse.SCORE, langfuse.TRACE):
            langfuse.read_record(shape, _decode(raw), self.spans)
            for key in fields.keys() & {"observations", "scores", "children"}:
                self._within(f".{key}", fields[key], 0, None)
        elif shape == _BATCH:
            otlp.read_batch(
                raw, self.spans, self.release, snake_case=any("_" in key for key in otlp.KEYS & fields.keys())
            )
        elif shape == _CHECKPOINT:
            self.chats.add_checkpoint(_decode(raw))
        elif shape == _ENVELOPE:
            self.chats.add_envelope(_decode(raw), self.path)
        elif shape == _METRICS:
            self.skipped["batches of metrics"] += 1
        elif shape == _MESSAGE and not depth:
            self.chats.add_message(_decode(raw))
        elif not (shape == _CHAT and self._take_chat(_decode(raw), about or {})):
            return depth < _WRAPPER_DEPTH and self._take_wrapper(fields, depth, about or {})
        return True

    def _take_chat(self, fields: dict[str, Any], about: dict[str, Any]) -> bool:
        for key in messages.LIST_KEYS:
            if isinstance(items := fields.get(key), list) and not (items and _is_checkpoint(items[0])):
                try:
                    self.chats.add_list(items, about | fields, key)
                except MalformedError as error:
                    raise MalformedError.at(f".{key}", error) from None
                return True
        return False

    def _take_wrapper(self, fields: dict[str, Raw], depth: int, about: dict[str, Any]) -> bool:
        inner = {key: raw for key, raw in fields.items() if _opening(raw) in b"{["}
        about = about | {key: _decode(raw) for key, raw in fields.items() if key not in inner}
        if "agent_states" in inner and _opening(inner["agent_states"]) == b"{":
            # In an AutoGen team's state only the manager has the thread; the members repeat parts of it.
            states = {name: raw for name, raw in _fields(inner["agent_states"]).items() if _opening(raw) == b"{"}
            inner = {f"agent_states.{name}": raw for name, raw in states.items() if "message_thread" in _fields(raw)}
        return sum(self._within(f".{key}", raw, depth, about) for key, raw in inner.items()) > 0

    def _take_list(self, raw: Raw, depth: int, about: dict[str, Any]) -> bool:
        items = _items(raw)
        if not items:
            return False
        if _opening(items[0]) == b"{" and len(items[0]) < 2**24 and _shape(tuple(_fields(items[0]))) == _MESSAGE:
            self.chats.add_list(_decode(raw), about, None)
            return True
        if (
            _opening(items[0]) == b"{"
            and len(items) < 10
            and len(raw) < 2**26
            and checkpoints.is_snapshot_list(row := _decode(raw))
        ):
            self.chats.add_checkpoint(dict(zip(checkpoints.FIELDS, row, strict=False)))
            return True
        strangers = []
        for index, item in enumerate(items):
            if not self._within(f"[{index}]", item, depth, about):
                strangers.append(index)
            if index % _RELEASE_EVERY == _RELEASE_EVERY - 1:
                self.release()
        if 0 < len(strangers) < len(items):
            raise MalformedError("this is of no known shape, unlike the entries beside it", f"[{strangers[0]}]")
        return not strangers

    def _within(self, step: str, raw: Raw, depth: int, about: dict[str, Any] | None) -> bool:
        try:
            return self.take(raw, depth + 1, about)
        except (MalformedError, msgspec.ValidationError) as error:
            raise MalformedError.at(step, error) from None


def _is_checkpoint(item: Any) -> bool:
    return checkpoints.is_snapshot_list(item) or (isinstance(item, dict) and _shape(tuple(item)) == _CHECKPOINT)
