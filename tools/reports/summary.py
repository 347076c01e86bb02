"""Build the top section of a trace's page: its origin, a text summary, and its scores."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from jostle.tools.rendering.trace_index import TraceIndex
from jostle.tools.reports.sweep_results import INTERVAL_KEYS
from jostle.tools.reports.tables import (
    MAX_ROWS,
    NOT_REACHED,
    Cell,
    ScoreTable,
    TableRow,
    format_metric,
    format_title,
)
from jostle.tools.text_output import RANKED_TABLE_KEYS
from jostle.worlds.common.display_labels import DisplayLabels, format_count, to_plural

_PLACEHOLDER = re.compile(r"\{(\w+)\}")


class Provenance(NamedTuple):
    """The origin of a page's trace."""

    population: str  # the population's name, as far as it is known
    source: str  # a sentence on how the trace was recorded
    warnings: tuple[str, ...] = ()
    is_sample: bool = False


def build_summary(index: TraceIndex, provenance: Provenance) -> dict[str, Any]:
    """Return the context of the template `parts/scores.html` for one trace."""
    labels = index.labels
    result = {key: value for key, value in index.result.items() if key not in RANKED_TABLE_KEYS}
    warnings = list(provenance.warnings)
    if index.cut_short and not index.is_training:
        warnings.append("The trace was cut short: it has no scores, and more may have gone wrong.")
    if faults := result.get("faults"):
        warnings.append(f"Agents or processes failed: {format_count(faults, 'fault')}.")
    repairs = ", ".join(index.header["repairs"])
    main_keys = [key for key in labels.titles if key in result]
    nested = {key: rows for key, value in result.items() if (rows := _extract_table_rows(value))}
    other_keys = [key for key in result if key not in (*main_keys, *nested, "world", "repairs")]
    other_keys = [key for key in other_keys if result[key] not in ([], {})]
    tables = {key: _build_table(key, rows, labels) for key, rows in nested.items()}
    main_tables = {key: tables.pop(key) for key in labels.table_titles if key in tables}
    by_episode = {f"Episode {n}": scores for n, scores in enumerate(index.episode_scores)}
    if len(by_episode) > 1:
        tables[""] = _build_table("", by_episode, labels)
    kind = "Training" if index.is_training else "Evaluation"
    return {
        "heading": f"{'One episode' if provenance.is_sample else kind} "
        f"of {provenance.population} in {index.world}",
        "text": _format_summary_text(index),
        "source": provenance.source + (f" Rules: {repairs}." if repairs else ""),
        "warnings": warnings,
        "tiles": {labels.titles[key]: _build_cell(key, result, labels) for key in main_keys},
        "others": {format_title(key, {}): _build_cell(key, result, labels) for key in other_keys},
        "tables": main_tables,
        "other_tables": tables,
    }


def _format_summary_text(index: TraceIndex) -> str:
    """Describe the counts of lives, arrivals and incidents in a few sentences."""
    labels = index.labels
    lives = index.lives
    outcome_counts = Counter(life.outcome for life in lives)
    episodes_text = format_count(len(index.episodes), "episode")
    totals = f"{format_count(len(lives), labels.agent)} in {episodes_text}"
    sentences = [
        f"Of {totals}, {outcome_counts['arrived']:,} arrived."
        if outcome_counts["arrived"]
        else f"{totals}."
    ]
    # If nobody arrives and a time-out is no failure, it is the normal end of an episode.
    was_truncated = outcome_counts["arrived"] > 0 and not labels.is_incident("timed_out")
    if unfinished_count := outcome_counts[None] + outcome_counts["timed_out"] * was_truncated:
        sentences[0] = f"{sentences[0][:-1]}, with {unfinished_count:,} under way at the end."
    sentences += _format_world_sentences(index.result, labels)
    counts = Counter(incident.kind for incident in index.incidents)

    def describe_incidents(kind: str) -> str:
        phrase = format_count(counts[kind], labels.get_noun(kind))
        if outcome_counts[kind] > counts[kind]:  # a collision may end several lives
            return f"{phrase} (which stopped {format_count(outcome_counts[kind], labels.agent)})"
        return phrase

    if phrases := [describe_incidents(kind) for kind, _ in counts.most_common()]:
        listed = " and ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))
        sentences.append(f"There {'was' if counts.total() == 1 else 'were'} {listed}.")
    else:
        sentences.append("There was no incident" + " up to then" * index.cut_short + ".")
    return " ".join(sentences)


def _format_world_sentences(result: Mapping[str, Any], labels: DisplayLabels) -> list[str]:
    """Fill in the world's summary sentences, omitting any that needs a missing or void score."""
    available_keys = {
        key for key in result if result[key] is not None and not labels.is_void(key, result)
    }
    return [
        _PLACEHOLDER.sub(lambda match: format_metric(match[1], result[match[1]]), sentence)
        for sentence in labels.sentences
        if available_keys.issuperset(_PLACEHOLDER.findall(sentence))
    ]


def _build_cell(key: str, scores: Mapping[str, Any], labels: DisplayLabels) -> Cell:
    if labels.is_void(key, scores):
        cause = labels.void_if.get(key)
        notes = (
            [f"{format_title(cause, labels.titles)}: {format_metric(cause, scores[cause])}"]
            if cause
            else []
        )
        return Cell(key, NOT_REACHED, notes)
    interval_key = INTERVAL_KEYS.get(key, "")
    interval = interval_key and scores.get(interval_key)
    return Cell(
        key,
        format_metric(key, scores.get(key)),
        [f"95%: {format_metric(interval_key, interval)}"] if interval else [],
    )


def _extract_table_rows(value: Any) -> dict[str, Mapping[str, Any]]:
    """Return the rows, by name, of a tabular score such as `groups` or `exits`; else {}."""
    if isinstance(value, list) and all(isinstance(row, dict) for row in value):
        return {
            str(row.get("name", n)): {key: row[key] for key in row if key != "name"}
            for n, row in enumerate(value, start=1)
        }
    if isinstance(value, dict):
        return {name: row if isinstance(row, dict) else {"": row} for name, row in value.items()}
    return {}


def _build_table(
    key: str, rows: Mapping[str, Mapping[str, Any]], labels: DisplayLabels
) -> ScoreTable:
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    if key == "groups":
        columns = [column for column in columns if column in ("agents", *labels.titles)]
    titles = {"agents": to_plural(labels.agent).capitalize()} | labels.titles | labels.table_titles
    return ScoreTable(
        format_title(key, titles),
        [format_title(column, titles) for column in columns],
        [
            TableRow(name, [_build_cell(column, row, labels) for column in columns])
            for name, row in list(rows.items())[:MAX_ROWS]
        ],
        omitted_count=max(len(rows) - MAX_ROWS, 0),
    )
