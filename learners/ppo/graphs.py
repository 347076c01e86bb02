"""Replays a function of tensors as one CUDA graph, to avoid launching each operation from Python.

A gradient step of a small network is about 200 operations. On a GPU, launching them takes ten times
as long as running them.
"""

import gc
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import torch
from torch import Tensor

CALLS_BEFORE_CAPTURE = 4  # in a row with the same shapes, since a capture costs about three calls
MAX_REPLAY_ERROR = 1e-4  # between the first replay and a direct call, relative to a tensor's norm


class Recording(NamedTuple):
    """A captured graph: `replay` repeats its operations, which overwrite `output`."""

    replay: Callable[[], None]
    output: Tensor


def record_cuda_graph(function: Callable[[], Tensor], device: torch.device) -> Recording:
    """Capture the operations of `function`, after one ordinary call that initializes cuBLAS.

    Raises:
        RuntimeError: If `function` cannot be captured, for example because it reads a value.
    """
    graph = torch.cuda.CUDAGraph()
    stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
    torch.cuda.synchronize(device)
    with torch.cuda.device(device), torch.cuda.stream(stream), ExitStack() as stack:
        if gc.isenabled():  # collecting an earlier learner's graph would invalidate the capture
            gc.disable()
            stack.callback(gc.enable)
        function()
        # "thread_local" lets the other threads of the process use the device meanwhile.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            output = function()
    return Recording(graph.replay, output)


GRAPH_RECORDERS = {"cuda": record_cuda_graph}  # by device type


class GraphedFunction:
    """Wraps a function from tensors to a tensor, and replays it as a graph where the device can.

    The function must not read values from the device. Anything that changes between calls must be
    an argument, or a tensor that is updated in place, since a Python number is frozen in the graph.

    If the capture fails, or its first replay differs from a direct call, a `RuntimeWarning` is
    issued, and the function is called directly from then on.
    """

    def __init__(self, function: Callable[..., Tensor], state: Sequence[Tensor] = ()) -> None:
        """Wrap `function`, which may modify only the tensors in `state`."""
        self._function = function
        self._state = state
        self._has_failed = False
        self._shapes: list[torch.Size] = []
        self._call_count = 0  # in a row with `_shapes`
        self._static_arguments: list[Tensor] = []
        self._recording: Recording | None = None

    def __call__(self, *arguments: Tensor) -> Tensor:
        """Return the function's result for `arguments`, as a tensor that no later call changes."""
        if self._has_failed or arguments[0].device.type not in GRAPH_RECORDERS:
            return self._function(*arguments)
        shapes = [argument.shape for argument in arguments]
        self._call_count = self._call_count + 1 if shapes == self._shapes else 1
        self._shapes = shapes
        if self._recording and shapes == [static.shape for static in self._static_arguments]:
            for static, argument in zip(self._static_arguments, arguments, strict=True):
                static.copy_(argument)
            self._recording.replay()
            return self._recording.output.clone()
        if self._call_count < CALLS_BEFORE_CAPTURE:
            return self._function(*arguments)
        return self._capture_graph(arguments)

    def _capture_graph(self, arguments: Sequence[Tensor]) -> Tensor:
        """Call the function directly, and keep a graph of it if that gives the same results."""
        initial_state = [tensor.clone() for tensor in self._state]
        output = self._function(*arguments)
        final_state = [tensor.clone() for tensor in self._state]
        self._static_arguments = [argument.clone() for argument in arguments]
        device = arguments[0].device
        try:
            self._recording = GRAPH_RECORDERS[device.type](
                lambda: self._function(*self._static_arguments), device
            )
            self._restore_state(initial_state)
            self._recording.replay()
            _check_replay([self._recording.output, *self._state], [output, *final_state])
        except RuntimeError as error:
            self._has_failed = True
            reason = str(error).partition("\n")[0]
            message = f"{self._function.__name__} runs slowly, without a graph: {reason}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        self._restore_state(final_state)
        return output

    def _restore_state(self, values: Sequence[Tensor]) -> None:
        for tensor, value in zip(self._state, values, strict=True):
            tensor.copy_(value)


def _check_replay(replayed: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    """Raise `RuntimeError` if a `replayed` tensor is not within `MAX_REPLAY_ERROR` of its pair."""
    for actual, reference in zip(replayed, expected, strict=True):
        if not (actual - reference).norm() <= MAX_REPLAY_ERROR * reference.norm():
            raise RuntimeError("its first replay differs from a direct call")
