"""Export classes and functions defined in a script or notebook to an importable module.

Child processes cannot import the script itself, because that would run it again. The generated
module contains only the source of the required definitions, and the current values of the names
that they use.
"""

import ast
import copyreg
import dis
import hashlib
import inspect
import pkgutil
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import EnumType
from importlib import invalidate_caches
from types import CodeType, FunctionType, ModuleType
from typing import Any

from jostle.tools.config.source_lookup import Definition, find_definition
from jostle.worlds.common.plugins import SCRIPT_PREFIX, get_scripts_directory, import_object
from jostle.worlds.common.storage import replace_file
from jostle.worlds.inputs import InputError

MAX_CHARACTER_COUNT = 1 << 26
_HEADER = '"""Definitions that jostle copied from a script."""\n'
_HEADER += "from pkgutil import resolve_name as _find\nfrom importlib import import_module as _load"
_NEW_OBJECT = copyreg.__newobj__  # type: ignore[attr-defined]


def ensure_import_path(target: Any) -> str:
    """Return an import path for `target` that works in any process on this machine.

    If `target` has no such path, it is exported to a generated module, named by a hash of its
    source, in the user's data directory.

    Args:
        target: A class, a function or another callable.

    Raises:
        InputError: If its source is unavailable, or it uses a value that cannot be copied.
    """
    if path := _find_import_path(target):
        return path.replace(":", ".")
    module = _ModuleWriter()
    name = getattr(target, "__name__", "")
    name = name if name.isidentifier() else "made_in_script"
    try:
        module.bind_name(name, target)
        while module.deferred:
            module.bind_name(*module.deferred.popleft())
        text = "\n".join([_HEADER, *module.imports, *module.lines, ""]).encode()
        stem = SCRIPT_PREFIX + hashlib.sha256(text).hexdigest()[:12]
        get_scripts_directory().mkdir(parents=True, exist_ok=True)
        replace_file(get_scripts_directory() / f"{stem}.py", text)
        invalidate_caches()
        import_object(f"{stem}.{name}")
    except (InputError, NameError, RecursionError, SyntaxError) as error:
        raise InputError(
            f"{target!r} must run in other processes, but {error}. "
            "Define it in a module that they can import"
        ) from None
    return f"{stem}.{name}"


def _find_import_path(target: Any) -> str | None:
    """Return `MODULE:NAME` if importing that gives `target` itself, or else None."""
    module = getattr(target, "__module__", None)
    name = getattr(target, "__qualname__", None) or getattr(target, "__name__", None)
    if module != "__main__" and module in sys.modules and isinstance(name, str):
        with suppress(AttributeError, ValueError):
            resolved = pkgutil.resolve_name(path := f"{module}:{name}")
            return path if resolved is target else None
    return None


class _ModuleWriter:
    """Generates the source of a module that recreates given objects and their dependencies.

    Attributes:
        imports: Statements that import existing objects. They precede `lines`.
        lines: Statements that define or rebuild the other objects.
        deferred: Global names and values that are read only inside function bodies. They are bound
            last, which permits circular references.
    """

    def __init__(self) -> None:
        self.imports: list[str] = []
        self.lines: list[str] = []
        self.deferred: deque[tuple[str, Any]] = deque()
        self._bound: dict[str, Any] = {}
        self._written: dict[int, tuple[str, Any]] = {}  # holding the value keeps its id unique
        self._character_count = 0

    def bind_name(self, name: str, value: Any) -> None:
        """Emit the statements that bind the global `name` to a copy of `value`."""
        if name in self._bound:
            if self._bound[name] is not value:
                raise InputError(f"it uses the name {name} for two things")
            return
        self._bound[name] = value
        try:
            expression = self._format_expression(value)
        except _UncopyableError as error:
            raise InputError(f"it uses {name}, and {error} cannot be copied to them") from None
        is_import = expression.startswith(("_find(", "_load("))
        (self.imports if is_import else self.lines).append(f"{name} = {expression}")

    def _format_expression(self, value: Any) -> str:
        """Return an expression for `value`, after emitting any statements that it depends on."""
        if value is None or type(value) in (bool, int, str, bytes):
            self._character_count += len(text := repr(value))
            if self._character_count > MAX_CHARACTER_COUNT:
                raise _UncopyableError(f"more than {MAX_CHARACTER_COUNT >> 20} MiB of data")
            return text
        if type(value) is float:
            return f"0.0.fromhex({value.hex()!r})"
        if isinstance(value, ModuleType):
            return f"_load({value.__name__!r})"
        if path := _find_import_path(value):
            return f"_find({path!r})"
        if type(value) is tuple:
            return f"({''.join(f'{self._format_expression(part)}, ' for part in value)})"
        if id(value) not in self._written:
            self._written[id(value)] = f"_value{len(self._written)}", value
            self._write_value(self._written[id(value)][0], value)
        return self._written[id(value)][0]

    def _write_value(self, name: str, value: Any) -> None:
        if isinstance(value, type) or isinstance(inspect.unwrap(value), FunctionType):
            self._write_definition(name, value, find_definition(value))
        elif type(value) is list:
            self.lines.append(f"{name} = [{', '.join(map(self._format_expression, value))}]")
        elif type(value) is dict:
            pairs = (": ".join(map(self._format_expression, pair)) for pair in value.items())
            self.lines.append(f"{name} = {{{', '.join(pairs)}}}")
        else:
            self._write_object(name, value)

    def _write_definition(self, name: str, value: Any, definition: Definition) -> None:
        """Emit the source of a class or a function, with the globals that it reads."""
        node, scope = definition
        defined_name = getattr(node, "name", name)
        if self._bound.setdefault(defined_name, value) is not value:
            raise InputError(f"it uses the name {defined_name} for two things")
        source = f"{name} = " * isinstance(node, ast.Lambda) + ast.unparse(node)
        for global_name, is_eager in _iter_global_reads(compile(source, "script", "exec")):
            if (
                global_name in scope
                and global_name != defined_name
                and not global_name.startswith("__")
            ):
                is_importable = isinstance(scope[global_name], ModuleType) or _find_import_path(
                    scope[global_name]
                )
                if is_eager or is_importable:
                    self.bind_name(global_name, scope[global_name])
                else:
                    self.deferred.append((global_name, scope[global_name]))
        self.imports += [f"_load({module!r})" for module in _iter_submodules(node, scope)]
        self.lines += [source, f"{name} = {defined_name}"]
        if isinstance(value, type) and not isinstance(value, EnumType):
            # Class attributes may have been reassigned since the definition.
            for key, attribute in vars(value).items():
                if not (key.startswith("_") or hasattr(type(attribute), "__get__")):
                    self.lines.append(f"{name}.{key} = {self._format_expression(attribute)}")

    def _write_object(self, name: str, value: Any) -> None:
        """Emit statements that rebuild `value` through `__reduce_ex__`, as the `copy` module does.

        Only a class, `getattr` or a numpy function is accepted as the constructor.
        """
        copy_error = _UncopyableError(f"a {type(value).__name__}")
        try:
            constructor, arguments, state, items, pairs = [
                *value.__reduce_ex__(4),
                None,
                None,
                None,
            ][:5]
        except TypeError:
            raise copy_error from None
        is_numpy = getattr(constructor, "__module__", "").startswith("numpy.")
        if not (isinstance(constructor, type) or constructor in (_NEW_OBJECT, getattr) or is_numpy):
            raise copy_error
        constructor_text = self._format_expression(constructor)
        self.lines.append(f"{name} = {constructor_text}(*{self._format_expression(arguments)})")
        if state is not None and hasattr(value, "__setstate__"):
            self.lines.append(f"{name}.__setstate__({self._format_expression(state)})")
        elif isinstance(state, dict):
            self.lines.append(f"{name}.__dict__.update({self._format_expression(state)})")
        elif state is not None:
            raise copy_error
        if items is not None:
            self.lines.append(f"{name}.extend({self._format_expression(list(items))})")
        if pairs is not None:
            self.lines.append(f"{name}.update({self._format_expression(dict(pairs))})")


class _UncopyableError(Exception):
    """A value cannot be written as source code. The argument describes the value."""

    pass


def _iter_global_reads(code: CodeType, is_eager: bool = True) -> Iterator[tuple[str, bool]]:
    """Yield each global name that `code` reads, and whether it is read at definition time."""
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS"):
            yield instruction.argval, is_eager
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            is_deferred = inner.co_flags & inspect.CO_OPTIMIZED and inner.co_name != "<genexpr>"
            yield from _iter_global_reads(inner, is_eager and not is_deferred)


def _iter_submodules(node: ast.AST, scope: Mapping[str, Any]) -> Iterator[str]:
    """Yield the submodules that `node` accesses as attributes, as after `import package.module`."""
    for attribute in ast.walk(node):
        if isinstance(attribute, ast.Attribute):
            root, _, rest = ast.unparse(attribute).partition(".")
            package = scope.get(root)
            if isinstance(package, ModuleType) and f"{package.__name__}.{rest}" in sys.modules:
                yield f"{package.__name__}.{rest}"
