"""Replaying a function of fixed shapes as one CUDA graph."""

from collections.abc import Callable, Hashable, Iterator
from copy import deepcopy
from threading import Lock
from typing import Any

import torch
from torch import Tensor

# torch captures every graph on one shared stream.
_CAPTURING = Lock()
GRAPHS_KEPT = 64
"""Callers choose their own sampling, so there is no end to the shapes."""


class CudaGraphs:
    """Captures `function` once for each set of shapes and plain arguments.

    Capturing runs the function more than once, so it must be idempotent. Its result is valid
    until the next call.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, tuple[Any, ...], Any]] = {}
        self._pool = torch.cuda.graph_pool_handle()

    def __call__(self, *arguments: Any) -> Any:
        leaves = list(_leaves(arguments))
        key = tuple(leaf.shape if isinstance(leaf, Tensor) else leaf for leaf in leaves)
        with torch.cuda.device(leaves[0].device):
            if key not in self._graphs:
                with _CAPTURING:
                    if len(self._graphs) >= GRAPHS_KEPT:
                        del self._graphs[next(iter(self._graphs))]
                    self._graphs[key] = self._record(deepcopy(arguments))
            graph, inputs, result = self._graphs[key]
            for fixed, leaf in zip(_leaves(inputs), leaves, strict=True):
                if isinstance(fixed, Tensor):
                    fixed.copy_(leaf)
            graph.replay()
        return result

    def _record(self, inputs: tuple[Any, ...]) -> tuple[torch.cuda.CUDAGraph, tuple[Any, ...], Any]:
        # Libraries set themselves up on their first call, which capture does not allow.
        warm_up = torch.cuda.Stream()
        warm_up.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(warm_up):
            self._function(*inputs)
        torch.cuda.current_stream().wait_stream(warm_up)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=self._pool, capture_error_mode="thread_local"):
            result = self._function(*inputs)
        return graph, inputs, result


def _leaves(nest: Any) -> Iterator[Any]:
    if isinstance(nest, tuple):
        for part in nest:
            yield from _leaves(part)
    else:
        yield nest
