"""Print progress bars and messages to standard error."""

import sys
import threading
from collections.abc import Iterable
from typing import Any

import trio
from tqdm import tqdm

from jostle.runtime.messages import Fault
from jostle.runtime.processes.stderr import SafeStderr

# tqdm's default lock comes from multiprocessing, which would start a resource tracker process.
tqdm.set_lock(threading.RLock())

_STDERR = SafeStderr()
_STARTUP_HINT_DELAY_S = 2.0


def create_progress_bar(title: str, total: float = 1.0) -> tqdm[Any]:
    """Return a progress bar from 0 to `total`. Outside a terminal it is redrawn every 10 s."""
    return tqdm(
        desc=title,
        total=total,
        bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}",
        mininterval=0.2 if sys.stderr.isatty() else 10,
        miniters=0,
        file=_STDERR,
        dynamic_ncols=sys.stderr.isatty(),
    )


async def refresh_until_started(bar: tqdm[Any]) -> None:
    """Redraw `bar` with a note about kernel compilation, until it first advances."""
    await trio.sleep(_STARTUP_HINT_DELAY_S)
    while not bar.n:
        bar.set_postfix_str("starting; a first run compiles its kernels", refresh=False)
        bar.update(0)
        bar.set_postfix_str("", refresh=False)
        await trio.sleep(0.25)


def print_messages(*messages: str) -> None:
    """Print each message on its own line, without corrupting an active progress bar."""
    for message in messages:
        with tqdm.external_write_mode(_STDERR):
            print(message, file=_STDERR)


def print_faults(faults: Iterable[Fault]) -> None:
    """Print a line for each fault, with the restarted component and the reason."""
    print_messages(*(f"restarted {fault.component}: {fault.reason}" for fault in faults))
