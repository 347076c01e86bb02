"""The runtime's exceptions, and helpers that report them."""

import traceback


class RunFailedError(RuntimeError):
    """An unrecoverable failure, such as a repeated fault, that stops the run."""


class ChildError(RuntimeError):
    """A child process died, hung or raised an error. Restarting it may succeed.

    Attributes:
        component: The part that failed, such as "world" or "shard".
    """

    def __init__(self, reason: str, component: str = "world") -> None:
        super().__init__(reason)
        self.component = component


def unwrap_exception_group(error: BaseException) -> BaseException:
    """Return the first leaf exception of a possibly nested exception group."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def format_error(error: BaseException) -> str:
    """Format an exception's type and message, with the file and line that raised it."""
    frames = traceback.extract_tb(error.__traceback__)
    origin = next(frame for frame in frames[::-1] if not frame.filename.endswith("/watchdog.py"))
    return f"{type(error).__name__}: {error} ({origin.filename}, line {origin.lineno})"
