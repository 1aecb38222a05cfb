"""What an analysis has to say, in plain sentences."""

from dataclasses import dataclass

from pm_agents.records import Record


@dataclass(frozen=True)
class Finding(Record):
    kind: str
    """A short label for programs, such as `weak role`."""
    text: str
