"""A world's display text. Traces store it, so that a report need not import the world."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, Field

from jostle.worlds.kinds import WorldKind
from jostle.worlds.metrics import get_scores_class

_NON_FAILURE_NOUNS = {
    "arrived": "arrival",
    "none": "end",
    "ended": "end",
    "interrupted": "interruption",
}
_FAILURE_NOUNS = {
    "crashed": "crash",
    "out_of_road": "step out of bounds",
    "timed_out": "time-out",
    "stalled": "stall",
}
_HEAD_NOUN_PATTERN = re.compile(r".*?(?= (?:at|by|from|in|of|off|on|out|to|with) |$)", re.DOTALL)


class DisplayLabels(BaseModel):
    """The display fields of a `WorldKind` and its `Scores`, which document their meanings."""

    agent: str
    tick_s: float | None = Field(gt=0, allow_inf_nan=False)
    linger_ticks: int = Field(ge=0, le=1_000_000)
    unit: str | None
    map_cell: float | None = Field(None, gt=0, allow_inf_nan=False)
    incidents: dict[str, str | None]
    actions: tuple[str, ...]
    exhibits: tuple[str, ...]
    titles: dict[str, str]
    figure_titles: dict[str, str]
    void_if: dict[str, str] = {}
    sentences: tuple[str, ...] = ()
    table_titles: dict[str, str] = {}

    def get_noun(self, event: str) -> str:
        """Return the display noun for `event`, a lower-case outcome name or an `Incident.what`."""
        if event == "timed_out" and not self.is_incident(event):
            return "under way at the end"
        default_noun = (_NON_FAILURE_NOUNS | _FAILURE_NOUNS).get(event, event.replace("_", " "))
        return self.incidents.get(event) or default_noun

    def is_incident(self, outcome: str) -> bool:
        """Return whether `outcome`, a lower-case `Outcome` name, is a failure in this world."""
        if outcome in self.incidents:
            return self.incidents[outcome] is not None
        return outcome not in _NON_FAILURE_NOUNS

    def is_void(self, key: str, scores: Mapping[str, Any]) -> bool:
        """Return whether the result `key` is undefined, as for an unfinished evacuation."""
        is_none = key in self.titles and key in scores and scores[key] is None
        return is_none or (key in self.void_if and bool(scores.get(self.void_if[key])))

    def is_failure_cause(self, incident: str, outcome: str) -> bool:
        """Return whether `incident`, in the step in which a life fails, is the cause of `outcome`.

        It is if their names match. A world-specific incident is also the cause of a timeout, and of
        any outcome for which the world has no noun.
        """
        is_unspecific = outcome == "timed_out" or outcome not in self.incidents
        return incident == outcome or (is_unspecific and incident not in _FAILURE_NOUNS)


def build_display_labels(kind: WorldKind) -> DisplayLabels:
    """Collect the display fields of `kind` and of its `Scores` class."""
    scores = get_scores_class(kind)
    score_labels = {
        name: getattr(scores, name) for name in DisplayLabels.model_fields.keys() - vars(kind)
    }
    return DisplayLabels.model_validate(vars(kind) | score_labels)


def to_plural(noun: str) -> str:
    """Return the plural of a noun or noun phrase, such as "departures from the road"."""

    def inflect_head_noun(head: re.Match[str]) -> str:
        word = head[0]
        if word.endswith("person"):
            return word.removesuffix("person") + "people"
        if re.search("[^aeiou]y$", word):
            return word[:-1] + "ies"
        return word + ("es" if word.endswith(("s", "sh", "ch", "x")) else "s")

    return _HEAD_NOUN_PATTERN.sub(inflect_head_noun, noun, count=1)


def format_count(count: int, noun: str) -> str:
    """Format `count` with `noun` in the matching number, such as "1,200 crashes"."""
    return f"{count:,} {noun if count == 1 else to_plural(noun)}"
