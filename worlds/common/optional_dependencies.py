"""Detect optional libraries, and explain how to install a missing one."""

import sys
from importlib.metadata import PackageNotFoundError, version

from jostle.worlds.inputs import InputError

METADRIVE_VERSION = "0.4.3"
METADRIVE_INSTALL_COMMAND = (
    f"pip install --no-deps --ignore-requires-python metadrive-simulator=={METADRIVE_VERSION}"
)


def get_installed_version(library: str) -> str | None:
    """Return the installed version of the distribution `library`, or None if it is absent."""
    try:
        return version(library)
    except PackageNotFoundError:
        return None


def require_library(library: str, purpose: str, install_hint: str = "install jostle again") -> None:
    """Check that a library is installed. It must be one that has no build beyond Python 3.14.

    Args:
        library: The distribution's name.
        purpose: The feature that needs it, which starts the error message.
        install_hint: How to install it on a supported Python.

    Raises:
        InputError: `library` is not installed.
    """
    if get_installed_version(library) is not None:
        return
    if sys.version_info >= (3, 15):
        python_version = f"{sys.version_info[0]}.{sys.version_info[1]}"
        raise InputError(
            f"{purpose} needs Python 3.14, since {library} has no build for {python_version}"
        )
    raise InputError(f"{purpose} needs {library}: {install_hint}")


def has_metadrive() -> bool:
    """Return whether the supported version of MetaDrive is installed."""
    return get_installed_version("metadrive-simulator") == METADRIVE_VERSION


def require_metadrive(purpose: str) -> None:
    """Check that panda3d and the supported version of MetaDrive are installed.

    Other versions have different rules and observations, so their scores are not comparable.

    Raises:
        InputError: Either is missing. The message starts with `purpose`.
    """
    require_library("panda3d", purpose)
    if not has_metadrive():
        installed_version = get_installed_version("metadrive-simulator")
        mismatch = f", not {installed_version}" if installed_version else ""
        raise InputError(
            f"{purpose} needs MetaDrive {METADRIVE_VERSION}{mismatch}. "
            f"Install it with: {METADRIVE_INSTALL_COMMAND}"
        )
