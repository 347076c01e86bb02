"""Each assumption that `worlds/common/jit.py` makes about numba, and the cache built on them."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core.errors import NumbaError

from jostle.worlds.common import jit
from jostle.worlds.common.numba_struct import create_struct_ref
from jostle.worlds.registry import KINDS

ROOT = Path(__file__).parents[2]
MODULE_SOURCES = {
    "constants": "FACTOR = 2",
    "pairs": "from typing import NamedTuple\nclass Pair(NamedTuple):\n    a: int\n    b: int",
    "helpers": """from jostle.worlds import constants
from jostle.worlds.common.jit import jit_inline
@jit_inline
def scale_value(x): return constants.FACTOR * x""",
    "unrelated": "",
    "main": """from jostle.worlds.helpers import (
    scale_value,
)
from jostle.worlds.common.jit import jit_kernel
from jostle.worlds.pairs import Pair
@jit_kernel
def scale_first(pair): return scale_value(pair.a)
print(scale_first(Pair(a=10, b=1)), len(scale_first.stats.cache_hits))""",
}


@pytest.fixture(autouse=True)
def empty_cache_directory(tmp_path, monkeypatch):
    """Make each test compile its kernels, since numba keeps no IR for a cached kernel."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def package(tmp_path):
    """The `worlds` directory of a minimal copy of jostle, with `jit.py` and `MODULE_SOURCES`."""
    directory = tmp_path / "jostle" / "worlds"
    (directory / "common").mkdir(parents=True)
    shutil.copy(jit.__file__, directory / "common")
    initializers = dict.fromkeys(["../__init__", "__init__", "common/__init__"], "")
    for name, source in (MODULE_SOURCES | initializers).items():
        (directory / f"{name}.py").write_text(source)
    return directory


def run_kernel(package, **overrides):
    """Run `main` in a new process, and return the kernel's result and its cache hit count."""
    environment = os.environ | overrides
    environment.pop("NUMBA_CACHE_DIR", None)
    # -S skips the import hook of an editable install, which could shadow the copy of jostle.
    environment["PYTHONPATH"] = os.pathsep.join([str(package.parents[1]), *sys.path])
    command = [sys.executable, "-B", "-S", "-m", "jostle.worlds.main"]
    output = subprocess.check_output(command, cwd=package.parents[1], env=environment)
    return tuple(map(int, output.split()))


def replace_in_file(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def get_llvm_ir(dispatcher):
    [signature] = dispatcher.signatures
    return dispatcher.inspect_llvm(signature)


def has_function(llvm_ir, name_pattern):
    return re.search(rf"^define .*@\"?{name_pattern}", llvm_ir, re.MULTILINE) is not None


@pytest.mark.slow
def test_a_kernel_is_recompiled_when_any_imported_file_changes(package):
    assert run_kernel(package) == (20, 0)
    (package / "unrelated.py").write_text("CHANGED = True")
    assert run_kernel(package) == (20, 1)
    replace_in_file(package / "constants.py", "2", "3")
    assert run_kernel(package) == (30, 0)
    replace_in_file(package / "helpers.py", "* x", "+ x")
    assert run_kernel(package) == (13, 0)
    replace_in_file(package / "pairs.py", "a: int\n    b: int", "b: int\n    a: int")
    assert run_kernel(package) == (13, 0)


@pytest.mark.slow
def test_kernels_run_without_a_writable_cache_directory(package):
    (package / "__pycache__").touch()
    assert run_kernel(package, XDG_CACHE_HOME=os.devnull, HOME=os.devnull) == (20, 0)


def test_a_function_is_compiled_once_for_different_constants():
    @jit.jit_internal
    def add_offset(value, offset):
        return value + offset

    @jit.jit_kernel
    def add_twice(value):
        return add_offset(add_offset(value, 1), 2)

    assert add_twice(10) == 13
    assert add_offset.signatures == [(numba.int64, numba.int64)]


def test_only_kernels_have_a_python_wrapper_and_none_has_a_c_wrapper():
    @jit.jit_internal
    def add_one(value):
        return value + 1

    @jit.jit_kernel
    def call_internal(value):
        return add_one(value)

    assert call_internal(1) == 2
    assert has_function(get_llvm_ir(call_internal), "_ZN7cpython")
    assert not has_function(get_llvm_ir(add_one), "_ZN7cpython")
    assert not has_function(get_llvm_ir(call_internal), "cfunc")


def test_inline_functions_are_marked_always_inline_and_leave_no_call():
    @jit.jit_inline
    def get_first(values):
        return values[0]

    @jit.jit_kernel
    def call_inline(values):
        return get_first(values)

    assert call_inline(np.array([7])) == 7
    assert "alwaysinline" in get_llvm_ir(get_first)
    assert not re.search(r"call .*@\S*get_first", get_llvm_ir(call_inline))


def test_early_inlining_never_compiles_the_function_separately():
    @jit.jit_inline(early=True)
    def add_one(value):
        return value + 1

    @jit.jit_kernel
    def call_inline(value):
        return add_one(value)

    assert call_inline(1) == 2
    assert add_one.signatures == []


def test_no_refcount_removes_reference_counting():
    def sum_longer(first, second):
        longer = first if len(first) > len(second) else second
        return longer[0] + longer[-1]

    counted = jit.jit_kernel(sum_longer)
    assert counted(np.arange(2), np.arange(3)) == 2
    assert "@NRT_decref" in get_llvm_ir(counted)

    def get_last(values):
        return values[1:][-1]

    uncounted = jit.jit_no_refcount(get_last)
    assert uncounted(np.arange(3)) == 2
    assert "@NRT_decref" not in get_llvm_ir(uncounted)


def test_allocation_without_reference_counting_fails_to_compile():
    @jit.jit_no_refcount
    def allocate_array():
        return np.empty(3).size

    with pytest.raises(NumbaError, match="function empty"):
        allocate_array()


def test_division_by_zero_and_nan_checks_follow_numpy():
    @jit.jit_kernel
    def classify_quotient(numerator, denominator):
        quotient = numerator / denominator
        return np.isnan(quotient), np.isinf(quotient)

    assert classify_quotient(0.0, 0.0) == (True, False)
    assert classify_quotient(1.0, 0.0) == (False, True)


def test_is_compiling_is_true_only_during_compilation():
    def read_flag():
        raise AssertionError("only the overload may run")

    @numba.extending.overload(read_flag)
    def build_read_flag():
        flag = jit.is_compiling()
        return lambda: flag

    @jit.jit_kernel
    def get_flag():
        return read_flag()

    jit.start_compilation_tracking()
    assert get_flag()
    assert not jit.is_compiling()


def test_cpu_features_agree_with_numpy():
    expected = np._core._multiarray_umath.__cpu_features__
    assert jit.has_cpu_feature("avx512f") == expected.get("AVX512F", False)
    assert jit.has_cpu_feature("avx2") == expected.get("AVX2", False)


def test_a_dense_tile_writes_only_its_columns_and_clamps_rows_to_the_batch():
    tile = jit.build_dense_tile(column_count=4, row_count=6)

    @numba.njit
    def run_tile(inputs, weight, bias, output, indices):
        tile(inputs, weight, bias, output, 0, 1, np.float32(0), indices)

    rng = np.random.default_rng(0)
    inputs, weight, bias = (rng.normal(size=shape).astype("f4") for shape in [(3, 5), (5, 6), 6])
    for indices, selected in [(None, slice(None)), (np.array([0, 3]), [0, 3])]:
        output = np.full((6, 6), -1, np.float32)
        run_tile(inputs, weight, bias, output, indices)
        expected = np.full((6, 6), -1.0)
        expected[:3, 1:5] = np.maximum(inputs[:, selected] @ weight[selected] + bias, 0)[:, 1:5]
        np.testing.assert_allclose(output, expected, atol=1e-5)


def test_a_struct_ref_shares_its_arrays():
    @jit.jit_kernel
    def add_increment(struct):
        values, increment = struct.content
        values[0] += increment

    values = np.zeros(1)
    add_increment(create_struct_ref((values, 2.0)))
    assert values[0] == 2


def test_no_other_module_uses_private_numba_llvm_or_the_default_cache():
    layers = ("agents", "learners", "runtime", "tools", "worlds")
    paths = [path for layer in layers for path in (ROOT / layer).rglob("*.py")]
    assert len(paths) > 50
    pattern = re.compile(r"llvmlite|numba\.(core|extending)|_nrt\b|cache=True")
    users = [path.relative_to(ROOT) for path in paths if pattern.search(path.read_text())]
    assert users == [Path("worlds/common/jit.py")]


@pytest.mark.slow
def test_every_world_and_agent_imports_with_compilation_disabled():
    modules = [path.partition(":")[0] for path in KINDS.values()]
    modules += ["jostle.runtime.shard", "jostle.agents.neural.agent", "jostle.tools.ego"]
    subprocess.run(
        [sys.executable, "-c", f"import {', '.join(modules)}"],
        env=os.environ | {"NUMBA_DISABLE_JIT": "1"},
        check=True,
        timeout=300,
    )


def test_a_kernel_can_be_compiled_to_release_the_gil():
    @jit.release_gil
    @jit.jit_kernel
    def add_one(value):
        return value + 1

    assert add_one(1) == 2
    assert "PyEval_SaveThread" in "".join(add_one.inspect_llvm().values())
