"""Pass a kernel's unchanging arguments as one pointer.

Otherwise numba infers the type of each array and unboxes it at every call from Python.
"""

from numba import types
from numba.experimental import structref

from jostle.worlds.common.jit import jit_kernel


@structref.register
class _StructRefType(types.StructRef):  # type: ignore[misc]
    """The numba type of `StructRef`."""


class StructRef[Content](structref.StructRefProxy):  # type: ignore[misc]
    """A Python handle to a native struct that holds one value, usually a tuple of arrays."""

    content: Content  # readable only in compiled code


structref.define_proxy(StructRef, _StructRefType, ["content"])


@jit_kernel
def create_struct_ref[Content](content: Content) -> StructRef[Content]:
    """Wrap `content` in a `StructRef`. Its arrays are shared and its scalars are copied."""
    return StructRef(content)
