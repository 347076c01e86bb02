"""A torch device that stores tensors in host memory, but enforces a GPU's placement rules.

Importing this module changes torch permanently, so import it only in a subprocess. It detects
tensors on the wrong device, and captures graphs with CUDA's restrictions. It does not test kernels,
memory use or speed.
"""

from collections import Counter

import torch
from torch.utils import _pytree as trees
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from jostle.learners.ppo.graphs import GRAPH_RECORDERS, Recording

_setup_privateuseone_for_python_backend("pretend")
DEVICE = "pretend:0"
OPERATION_COUNTS = Counter()  # "reads" by the host, and "operations" that a GPU would launch
CAPTURES = []  # the operations of the graph that is being captured, if there is one
aten = torch.ops.aten
# The argument positions that may be host tensors, such as indices, as on CUDA.
MAY_BE_ON_HOST = {aten.copy_.default: {0, 1}, aten.index.Tensor: {1}, aten.index_put_.default: {1}}


class FakeDeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, numbers):
        layout = {"strides": numbers.stride(), "storage_offset": numbers.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, numbers.shape, dtype=numbers.dtype, device=DEVICE, **layout
        )
        tensor.numbers = numbers
        return tensor

    def tolist(self):
        return self.detach().cpu().tolist()

    def numpy(self, *, force=False):
        if force:
            return self.detach().cpu().numpy().copy()
        raise TypeError("a tensor on a device has no numpy view")

    @classmethod
    def __torch_dispatch__(cls, operation, _types, args=(), kwargs=None):
        options = dict(kwargs or {})
        exempt = MAY_BE_ON_HOST.get(operation, ())
        bound = [arg for index, arg in enumerate(args) if index not in exempt], options
        if trees.tree_any_only(torch.Tensor, _is_on_host, bound):
            raise RuntimeError(f"{operation} was given tensors on the host and on the device")
        is_host_output = torch.device(options.pop("device", None) or DEVICE).type == "cpu"
        if is_host_output or operation is aten._local_scalar_dense.default:
            _check_not_capturing("a read from the device")
            OPERATION_COUNTS["reads"] += 1
        elif not operation.is_view:
            OPERATION_COUNTS["operations"] += 1
        stored_args, stored_options = trees.tree_map(_get_storage, (args, options))
        result = operation(*stored_args, **stored_options)
        if CAPTURES and not operation.is_view:
            CAPTURES[0].append((operation, stored_args, stored_options, result))
        if is_host_output:
            return result
        wrapped = trees.tree_map_only(torch.Tensor, FakeDeviceTensor, result)
        return return_and_correct_aliasing(operation, args, options, wrapped)


def record_graph(function, _device):
    """Capture the operations of `function`. As on CUDA, its Python numbers become constants."""
    CAPTURES.append(operations := [])
    try:
        output = function()
    finally:
        CAPTURES.clear()

    def replay():
        OPERATION_COUNTS["operations"] += 1
        for operation, args, options, result in operations:
            new_result = operation(*args, **options)
            for old, new in zip(*map(trees.tree_leaves, (result, new_result)), strict=True):
                old.copy_(new)

    return Recording(replay, output)


def _check_not_capturing(action):
    if CAPTURES:
        raise RuntimeError(f"{action} is not permitted during a capture")


def _is_on_host(tensor):
    return tensor.ndim > 0 and not isinstance(tensor, FakeDeviceTensor)


def _get_storage(value):
    return value.numbers if isinstance(value, FakeDeviceTensor) else value


def _make_allocator(operation):
    def allocate_tensor(*args, **options):
        return FakeDeviceTensor(operation(*args, **options | {"device": "cpu"}))

    return allocate_tensor


def _copy_tensor(source, target, _non_blocking=False):
    _check_not_capturing("a copy from the host")
    _get_storage(target).copy_(_get_storage(source))
    return target


GRAPH_RECORDERS["pretend"] = record_graph
_backend = torch.library.Library("aten", "IMPL", "PrivateUse1")
_backend.impl("_copy_from", _copy_tensor)
for _operation in (aten.empty.memory_format, aten.empty_strided.default):
    _backend.impl(_operation, _make_allocator(_operation))
