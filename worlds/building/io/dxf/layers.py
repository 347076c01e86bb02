"""Assignment of a drawing's layers to roles."""

import difflib
import fnmatch
import re
import shlex
from functools import lru_cache
from typing import Literal

from jostle.worlds.building.io.scenario import LayerNames
from jostle.worlds.inputs import InputError, build_unknown_name_error

DEFAULT_LAYERS = {
    "floor": ("floor", "walkablearea", "jps-walkablearea"),
    "obstacles": ("obstacles", "walls", "jps-obstacles"),
    "windows": (),
    "exits": ("exits", "jps-exits"),
    "starts": ("starts", "distributions", "jps-distributions"),
    "ignored": (),
}
OBSTACLE_PATTERN = re.compile(
    r"wall|obstacle|partition|prtn|column|\bcols\b|pillar|wand\b|wände|waende|\bmur[oi]?s?\b|cloison"
    r"|\bpare[dt]|tabique|muur|railing|handrail|\bhral|balustrade|barrier",
    re.IGNORECASE,
)
ANNOTATION_PATTERN = re.compile(
    r"anno|\bdim|note|text\b|label|grid|defpoints|lighting|title|\biden\b|\btags?\b"
)
_OTHER_LEVEL_PATTERN = re.compile(
    r"\bhead(er)?s?\b|lintel|above|overhead|ovhd|footer|footing|foundation|\bstem\b|\bdemo"
)
_NO_BARRIER_PATTERN = re.compile(
    r"beam|roof|ceil|clng|projection|footprint|slab|hidden|furn|equip|eqpm|fixt|\bcase|plumb|elec"
    r"|plant|\btree|topo|stair|strs|hatch|\bpatt|textur|\bax[ie]s"
)
_WINDOW_PATTERN = re.compile(
    r"window|\bwin[d\d]*\b|\bwdw|glaz|glas|curtain|fenster|fen[eê]tre|ventana|finestr|janela"
)
_DOOR_PATTERN = re.compile(r"door|\bt(ü|ue|u)r(en)?\b|\bport[ea]s?\b|puerta")
_OPENING_PATTERN = re.compile(r"opening|ouverture|abertura")
_XREF_PREFIX_PATTERN = re.compile(r".*(\$\d+\$|\|)")  # as in `site$0$a-wall` and `site|a-wall`


type Content = Literal["glazing", "openings", "doors", "irrelevant", "unknown"]


@lru_cache(maxsize=4096)
def classify_content(layer: str, block_name: str) -> Content:
    """Return what an entity is by its block's name or else its layer's, both in lower case."""
    layer, block_name = (_to_base_name(name).replace("_", " ") for name in (layer, block_name))
    if _is_off_floor(layer) or _NO_BARRIER_PATTERN.search(layer):
        return "irrelevant"
    for name in (block_name, layer):
        is_window = _WINDOW_PATTERN.search(name)
        is_door = _DOOR_PATTERN.search(name)
        if (is_window and is_door) or _OPENING_PATTERN.search(name):
            return "openings"
        if is_window or is_door:
            return "glazing" if is_window else "doors"
    return "unknown"


def _is_off_floor(base_name: str) -> bool:
    """Return whether a layer's name suggests annotation, or what is above or below the floor."""
    return bool(ANNOTATION_PATTERN.search(base_name) or _OTHER_LEVEL_PATTERN.search(base_name))


def _to_base_name(name: str) -> str:
    return _XREF_PREFIX_PATTERN.sub("", name)


def assign_roles(
    name: str, layers: LayerNames, layer_names: list[str], hidden_layers: set[str]
) -> dict[str, list[str]]:
    """Map each role to those of `layer_names` that have it.

    Args:
        name: The drawing's name in error messages.
        layers: The configured layers. If `obstacles` is unset, it includes each visible layer whose
            name suggests walls.
        layer_names: The layers that hold geometry, in lower case.
        hidden_layers: The layers that are frozen or switched off.

    Raises:
        InputError: If a configured layer does not exist, or a layer without a role probably has
            one.
    """
    roles = {}
    for role, default_names in DEFAULT_LAYERS.items():
        patterns = getattr(layers, role)
        if patterns is None:
            roles[role] = [layer for layer in layer_names if layer in default_names]
        else:
            matches = {
                layer for pattern in patterns for layer in _match(name, pattern, layer_names)
            }
            roles[role] = [layer for layer in layer_names if layer in matches]
    for layer in sorted(set(layer_names).difference(hidden_layers, *roles.values())):
        base_name = _to_base_name(layer)
        is_wall = OBSTACLE_PATTERN.search(base_name) and not _is_off_floor(base_name)
        if is_wall and layers.obstacles is None:
            roles["obstacles"].append(layer)
            continue
        for role, default_names in DEFAULT_LAYERS.items():
            is_misspelt = difflib.get_close_matches(base_name, default_names, cutoff=0.85)
            is_exit = role == "exits" and "exit" in base_name
            if getattr(layers, role) is None and (is_misspelt or is_exit):
                raise InputError(
                    f"{name}: unknown layer {layer!r}; if it holds the {role}, say so with --set "
                    f"world.layers.{role}={shlex.quote(layer)}, or else name those that do "
                    f"(its layers are: {', '.join(layer_names)})"
                )
    return roles


def _match(name: str, pattern: str, layer_names: list[str]) -> list[str]:
    """Return the layer named `pattern`, or else all that match it as a glob or without a prefix."""
    if pattern.lower() in layer_names:
        return [pattern.lower()]
    matches = [
        layer
        for layer in layer_names
        if fnmatch.filter([layer, _to_base_name(layer)], pattern.lower())
    ]
    if not matches:
        raise InputError(f"{name}: {build_unknown_name_error('layer', pattern, layer_names)}")
    return matches
