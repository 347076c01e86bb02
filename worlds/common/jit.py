"""Compile functions with numba. No other module uses numba's private API or writes LLVM IR.

Choose a decorator by who calls the function, and by whether it allocates arrays:

| Called from | Allocates arrays | Allocates none |
|---|---|---|
| Python, and compiled code | `jit_kernel` | `jit_no_refcount`, if a profile shows a gain |
| Compiled code only | `jit_internal` | `jit_inline` if it is short, or else `jit_internal` |

`jit_kernel` is always correct. The other three remove a cost:

- `jit_no_refcount` removes the atomic reference count that numba updates for each array that a
  function receives or slices. That matters where a kernel takes many arrays and does little work.
- `jit_internal` removes the Python wrapper and the cache entry, which shortens compilation.
  **Calling such a function from Python crashes the interpreter.**
- `jit_inline` removes all of those, and the call too.

Under all four, division by zero follows numpy's rules instead of raising, and indices are not
checked. LLVM may reorder and fuse floating-point operations, so a change of decorator can change
the last bits of a result. NaN and infinity are preserved.

Machine code is cached on disk, under a digest of the kernel's file and of every jostle file that
it imports. Only imports of the form `from jostle.MODULE import NAME` are followed.

tests/worlds/test_jit.py tests each assumption that this module makes about numba. Run it before
raising numba's upper bound in pyproject.toml.
"""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, cast, overload

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils, event
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.types.misc import unliteral
from numba.extending import intrinsic

# Every LLVM fast-math flag except `nnan` and `ninf`, which would remove checks for such values.
_FAST_MATH_FLAGS = {"afn", "arcp", "contract", "nsz", "reassoc"}
_PACKAGE_DIRECTORY = Path(__file__).parents[2]
_IMPORT_PATTERN = re.compile(r"^ *from jostle\.([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)


def jit_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` at its first call, and cache the machine code on disk."""
    return _compile_with_cache(function)


def jit_no_refcount[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile and cache `function` without reference counting. It must not allocate arrays."""
    return _compile_with_cache(function, _nrt=False)


def jit_internal[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` as part of the kernels that call it. Python must not call it."""
    return cast(Function, _create_dispatcher(function, no_cpython_wrapper=True))


@overload
def jit_inline[Function: Callable[..., Any]](function: Function) -> Function: ...
@overload
def jit_inline[Function: Callable[..., Any]](*, early: bool) -> Callable[[Function], Function]: ...
def jit_inline(function: Any = None, *, early: bool = False) -> Any:
    """Inline `function` into its compiled callers.

    It must not allocate arrays, and Python must not call it.

    Args:
        function: The function to compile.
        early: Inline it in numba's IR, before LLVM optimizes it. This is no faster and compiles
            more slowly, but it rounds differently. The tyre model uses it, because seeded runs and
            stored traces depend on that rounding.
    """
    if function is None:
        return partial(jit_inline, early=early)
    if early:
        return _create_dispatcher(function, inline="always")
    return _create_dispatcher(function, forceinline=True, no_cpython_wrapper=True, _nrt=False)


def release_gil[Function: Callable[..., Any]](kernel: Function) -> Function:
    """Make `kernel`, which is not yet compiled, let other threads run Python while it works."""
    if not numba.config.DISABLE_JIT:
        cast(Any, kernel).targetoptions["nogil"] = True
    return kernel


def _compile_with_cache[Function: Callable[..., Any]](
    function: Function, **options: bool
) -> Function:
    dispatcher = _create_dispatcher(function, **options)
    # numba raises RuntimeError if no cache directory is writable. Each process then compiles.
    with suppress(RuntimeError):
        dispatcher._cache = _ImportAwareCache(function)
    return cast(Function, dispatcher)


def _create_dispatcher(function: Callable[..., Any], **options: bool | str) -> Any:
    if numba.config.DISABLE_JIT:  # set by the environment variable NUMBA_DISABLE_JIT
        return function
    dispatcher = numba.njit(
        error_model="numpy", fastmath=_FAST_MATH_FLAGS, no_cfunc_wrapper=True, **options
    )(function)
    get_call_template = dispatcher.get_call_template
    # By default, numba compiles a function again for each distinct constant that a kernel passes.
    dispatcher.get_call_template = lambda argument_types, keyword_types: get_call_template(
        tuple(map(unliteral, argument_types)), keyword_types
    )
    return dispatcher


class _ImportAwareCache(FunctionCache):  # type: ignore[misc]
    """A cache that is invalidated by a change to the kernel's file or to any file that it imports.

    numba's cache watches only the kernel's file, although the machine code includes functions and
    constants from other files.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        digest = _hash_sources(Path(function.__code__.co_filename))
        # With the digest in the file name, no process can pair a new index with older code.
        name = f"{self._impl.filename_base}-{digest}"
        self._cache_file = IndexDataCacheFile(self._cache_path, name, digest)


@cache
def _hash_sources(source_path: Path) -> str:
    """Return a digest of `source_path` and of every jostle file that it imports, transitively."""
    paths = [source_path]
    for importer in paths:
        paths += [path for path in _read_source(importer)[1] if path not in paths]
    return hashlib.sha256(b"".join(_read_source(path)[0] for path in paths)).hexdigest()[:16]


@cache
def _read_source(source_path: Path) -> tuple[bytes, list[Path]]:
    """Return a file's content and the jostle files that it imports.

    The result is cached, so that it matches the code that this process loaded.
    """
    content = source_path.read_bytes()
    imported = []
    for module, names in _IMPORT_PATTERN.findall(content.decode()):
        module_path = _PACKAGE_DIRECTORY.joinpath(*module.split("."))
        for name in re.findall(r"\w+", names) if module_path.is_dir() else ():
            submodule = module_path / f"{name}.py"
            imported.append(submodule if submodule.is_file() else module_path / "__init__.py")
        imported.append(module_path.with_suffix(".py"))
    return content, [path for path in dict.fromkeys(imported) if path.is_file()]


class _CompilationListener(event.Listener):  # type: ignore[misc]
    """Counts the nested acquisitions of numba's compiler lock."""

    depth = 0

    def on_start(self, _event: object) -> None:
        _CompilationListener.depth += 1

    def on_end(self, _event: object) -> None:
        _CompilationListener.depth -= 1


def start_compilation_tracking() -> None:
    """Make `is_compiling` report this process's compilations from now on."""
    event.register("numba:compiler_lock", _CompilationListener())


def is_compiling() -> bool:
    """Return whether any thread is compiling, so that a watchdog can tell that from a hang."""
    return _CompilationListener.depth > 0


def has_cpu_feature(name: str) -> bool:
    """Return whether this CPU has the feature that LLVM calls `name`, such as "avx512f"."""
    return bool(binding.get_host_cpu_features().get(name))


def build_dense_tile(column_count: int, row_count: int) -> Any:
    """Build an intrinsic that computes one tile of `max(inputs @ weight + bias, floor)`.

    It is written with LLVM vectors so that the sums stay in registers. Each output is its bias
    plus each product in index order, so it does not depend on the tile's shape. NaN is preserved.

    Compiled code calls the result as `tile(inputs, weight, bias, output, row, column, floor,
    indices)`. The four arrays are C-contiguous float32. `row` and `column` locate the tile in
    `output`: its columns must all exist, but it may extend past the last row. `indices` lists the
    input columns to sum over, or is None for all of them.

    Args:
        column_count: Width of the tile, which is the length of its vectors.
        row_count: Height of the tile.
    """
    vector = ir.VectorType(ir.FloatType(), column_count)

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays = zip(signature.args[:4], arguments[:4], strict=True)
        inputs, weight, bias, output = (
            context.make_array(array_type)(context, builder, value) for array_type, value in arrays
        )
        first_row, column, floor, indices = arguments[4:]
        has_indices = signature.args[-1] != types.none
        if has_indices:
            indices = context.make_array(signature.args[-1])(context, builder, indices)
        batch_size, input_size = cgutils.unpack_tuple(builder, inputs.shape)
        output_size = cgutils.unpack_tuple(builder, weight.shape)[1]
        multiply_add = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(vector, [vector] * 3),
            f"llvm.fmuladd.v{column_count}f32",
        )

        def get_address(array: Any, row: Any, stride: Any, offset: Any) -> Any:
            return builder.gep(array.data, [builder.add(builder.mul(row, stride), offset)])

        def get_vector_pointer(array: Any, row: Any) -> Any:
            address = get_address(array, row, output_size, column)
            return builder.bitcast(address, vector.as_pointer())

        def build_broadcast(scalar: Any) -> Any:
            first = builder.insert_element(vector(None), scalar, ir.IntType(32)(0))
            zero_mask = ir.VectorType(ir.IntType(32), column_count)(None)
            return builder.shuffle_vector(first, first, zero_mask)

        # Rows past the end of the batch are clamped to the last row, which is computed again.
        last_row = builder.sub(batch_size, batch_size.type(1))
        rows = [builder.add(first_row, first_row.type(offset)) for offset in range(row_count)]
        rows = [
            builder.select(builder.icmp_signed("<", row, last_row), row, last_row) for row in rows
        ]
        biases = builder.load(get_vector_pointer(bias, output_size.type(0)), align=4)
        sums = [cgutils.alloca_once_value(builder, biases) for _ in rows]
        with cgutils.for_range(builder, indices.nitems if has_indices else input_size) as loop:
            index = loop.index
            if has_indices:
                index = builder.load(builder.gep(indices.data, [index]))
            weights = builder.load(get_vector_pointer(weight, index), align=4)
            for row, total in zip(rows, sums, strict=True):
                value = build_broadcast(builder.load(get_address(inputs, row, input_size, index)))
                builder.store(
                    builder.call(multiply_add, [value, weights, builder.load(total)]), total
                )
        for row, total in zip(rows, sums, strict=True):
            result = builder.load(total)
            floors = build_broadcast(floor)
            clamped = builder.select(builder.fcmp_ordered("<", result, floors), floors, result)
            builder.store(clamped, get_vector_pointer(output, row), align=4)

    def infer_signature(_context, inputs, weight, bias, output, row, column, floor, indices):  # type: ignore[no-untyped-def]
        arrays = inputs, weight, bias, output
        if all(array.layout == "C" and array.dtype == types.float32 for array in arrays):
            signature = types.void(*arrays, types.intp, types.intp, types.float32, indices)
            return signature, generate_code
        return None

    return intrinsic(infer_signature)
