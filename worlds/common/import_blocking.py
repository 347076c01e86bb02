"""Stop a library from importing torch, which costs seconds and hundreds of megabytes."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class _TorchImportBlocker:
    """A meta path finder that makes `import torch` fail."""

    def find_spec(self, name: str, *_: Any) -> None:
        if name == "torch":
            raise ModuleNotFoundError(name)


@contextmanager
def block_torch_import() -> Iterator[None]:
    """Make `import torch` raise `ModuleNotFoundError` in this context, unless already imported."""
    hook: Any = _TorchImportBlocker()
    sys.meta_path.insert(0, hook)
    try:
        yield
    finally:
        sys.meta_path.remove(hook)
