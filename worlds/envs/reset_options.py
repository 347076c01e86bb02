"""Handle the `options` argument of an environment's `reset`, which no world uses."""

import logging
from collections.abc import Mapping
from typing import Any

from jostle.worlds.inputs import InputError

_MESSAGE = "reset takes no options, but got %s; give world options when creating the environment"


def reject_reset_options(options: Mapping[str, Any] | None) -> None:
    """Raise `InputError` unless `options` is None or empty."""
    if options:
        raise InputError(_MESSAGE % list(options))


def log_reset_options(options: Mapping[str, Any] | None) -> None:
    """Log a warning unless `options` is None or empty. PettingZoo's API test forbids an error."""
    if options:
        logging.getLogger("jostle").warning(_MESSAGE, list(options))
