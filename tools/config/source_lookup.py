"""Find the source code of a class or a function, in a file, a notebook or a REPL's history."""

import ast
import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType
from typing import Any, NamedTuple

from jostle.worlds.inputs import InputError

type _Node = ast.ClassDef | ast.FunctionDef | ast.Lambda


class Definition(NamedTuple):
    """The syntax tree of a class or a function, and the names that are visible to it."""

    node: _Node
    scope: dict[str, Any]
    """The current value of each global and closure variable."""


def find_definition(target: Any) -> Definition:
    """Return the `Definition` of a class, a function or a lambda.

    Raises:
        InputError: If its source cannot be found.
    """
    target = target if isinstance(target, type) else inspect.unwrap(target)
    if isinstance(target, type):
        members = map(_unwrap_function, vars(target).values())
        name_prefix = f"{target.__qualname__}."
        functions = [
            member for member in members if member and member.__qualname__.startswith(name_prefix)
        ]
        scope = dict(vars(sys.modules[target.__module__]))
        first_line = vars(target).get("__firstlineno__", 0)
        if "<locals>" in name_prefix:  # its bases may have been local variables too
            scope |= {base.__name__: base for base in target.__bases__}
    else:
        functions = [target]
        scope = dict(target.__globals__)
        first_line = target.__code__.co_firstlineno
    for function in functions:
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            scope[name] = cell.cell_contents
    for text in _iter_source_texts([target, *functions]):
        with suppress(SyntaxError):  # a notebook's history includes invalid cells
            nodes = [
                node
                for node in ast.walk(ast.parse(text))
                if _is_definition_of(node, target, first_line)
            ]
            if nodes:
                return Definition(nodes[-1], scope)  # type: ignore[arg-type]
    raise InputError(f"the source of {target.__name__} cannot be found")


def _unwrap_function(member: Any) -> FunctionType | None:
    member = member.fget if isinstance(member, property) else member
    function = inspect.unwrap(member)
    return function if isinstance(function, FunctionType) else None


def _iter_source_texts(objects: list[Any]) -> Iterator[str]:
    """Yield source texts that may contain the definitions of `objects`.

    A class defined in a REPL has no source file, but the source of its methods can be found.
    """
    for source_object in objects:
        with suppress(OSError, TypeError):
            yield "".join(inspect.findsource(source_object)[0])
    yield from reversed(getattr(sys.modules["__main__"], "_ih", ()))  # IPython's cells


def _is_definition_of(node: ast.AST, target: Any, first_line: int) -> bool:
    """Return whether `node` is the definition of `target`, which starts at `first_line`."""
    if isinstance(node, ast.ClassDef | ast.FunctionDef):
        start = min(header_node.lineno for header_node in (node, *node.decorator_list))
        name = target.__name__ if isinstance(target, type) else target.__code__.co_name
        return (node.name, start) == (name, first_line)
    if not isinstance(node, ast.Lambda) or isinstance(target, type) or node.lineno != first_line:
        return False
    body = node.body  # a line may contain several lambdas
    body_position = body.lineno, body.end_lineno, body.col_offset, body.end_col_offset
    return body_position in target.__code__.co_positions()
