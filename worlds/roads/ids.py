"""Look up the objects of a scenario by the ids that its files give them."""

import difflib
from collections.abc import Mapping

from jostle.worlds.inputs import InputError

_MAX_LISTED_IDS = 8


def get_by_id[Value](table: Mapping[str, Value], category: str, name: str) -> Value:
    """Return `table[name]`.

    Args:
        category: What the ids identify, such as "lane".

    Raises:
        InputError: If there is no such id. The message names it, and some that exist.
    """
    if isinstance(name, str) and name in table:
        return table[name]
    known_ids = list(table)
    similar_ids = difflib.get_close_matches(str(name), known_ids, n=3)
    if similar_ids:
        hint = f"did you mean {' or '.join(map(repr, similar_ids))}?"
    else:
        listed = ", ".join(map(repr, known_ids[:_MAX_LISTED_IDS])) or "none"
        hint = f"the scenario has {listed}{' and more' * (len(known_ids) > _MAX_LISTED_IDS)}"
    raise InputError(f"unknown {category} {name!r}; {hint}")
