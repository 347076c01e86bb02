"""Import user code by its path, and refuse code that a file names without the user's consent."""

import pkgutil
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from platformdirs import user_data_path

from jostle.worlds.inputs import InputError

SCRIPT_PREFIX = "jostle_script_"  # names the modules that hold definitions exported from scripts


def get_scripts_directory() -> Path:
    """Return the directory of modules exported from scripts.

    Runs refer to these modules, so they are stored as user data and not as a cache.
    """
    return user_data_path("jostle") / "scripts"


def import_object(path: str) -> Any:
    """Import the object at `MODULE`, `MODULE.NAME` or `MODULE:NAME`.

    For a path outside jostle, the working directory is appended to `sys.path`. It is not added at
    start-up, because any library's optional import could then run a file in that directory.

    Raises:
        InputError: `path` cannot be imported.
    """
    directories = [] if path.startswith("jostle.") else [Path.cwd()]
    directories += [get_scripts_directory()] if path.startswith(SCRIPT_PREFIX) else []
    sys.path += [directory for directory in map(str, directories) if directory not in sys.path]
    try:
        return pkgutil.resolve_name(path)
    except (AttributeError, ImportError, ValueError) as error:
        raise InputError(f"cannot import {path!r}: {error}") from None


def import_subclass[Base](path: str, base: type[Base]) -> type[Base]:
    """Import the subclass of `base` at `MODULE.CLASS` or `MODULE:CLASS`.

    Raises:
        InputError: `path` cannot be imported, is not a subclass of `base`, or is abstract.
    """
    imported = import_object(path)
    if not (isinstance(imported, type) and issubclass(imported, base)):
        raise InputError(f"{path!r} is not a subclass of jostle's {base.__name__}")
    if missing := sorted(getattr(imported, "__abstractmethods__", ())):
        raise InputError(f"{path!r} must define {', '.join(missing)}")
    return imported


def check_imports_allowed(
    source: object, import_paths: Iterable[str | None], imports: Iterable[str]
) -> None:
    """Check that the user has allowed each import that a stored file asks for.

    Args:
        source: The file or run that names the code, for the error message.
        import_paths: The import paths that `source` names. None entries are ignored.
        imports: The modules or objects that the user passed to `--import`. Each also allows
            everything below it.

    Raises:
        InputError: A path is not covered by `imports`.
    """
    allowed_prefixes = tuple(f"{name.replace(':', '.')}." for name in imports)
    forbidden_paths = [
        path
        for path in import_paths
        if path and not f"{path.replace(':', '.')}.".startswith(allowed_prefixes)
    ]
    if forbidden_paths:
        flags = " ".join(f"--import {shlex.quote(path)}" for path in forbidden_paths)
        raise InputError(
            f"{source} names code that is not jostle's, and no file may run code by itself. "
            f"If you trust it, add {flags} (in Python, imports={forbidden_paths})"
        )
