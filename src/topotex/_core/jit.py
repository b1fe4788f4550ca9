"""The JIT compilation policy.

Kernels are serial and release the GIL, so threads provide the parallelism. They compile on first
use and are cached on disk. Numba's cache does not detect edits to a callee in another file, so a
kernel may call only functions of its own file.
"""

import gc
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, event
from numba.extending import intrinsic

from topotex._core import events
from topotex._core.kernel_cache import KernelCache

_NUMBA_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}

_CACHE_LINE_BYTES = 64
_MMAP_THRESHOLD_BYTES = 31 << 20  # Just below the 32 MiB limit of glibc's dynamic threshold.


@cache
def _raise_mmap_threshold() -> None:
    """Make glibc reuse freed image-sized blocks instead of returning them to the system.

    glibc raises its mmap and trim thresholds to the size of the largest block freed so far. Below
    that, every temporary array page-faults anew. No page of this block is touched.
    """
    np.empty(_MMAP_THRESHOLD_BYTES, np.uint8)


class _AllocatorTuningCache(KernelCache):
    """Numba queries the cache on a kernel's first call, which is when the allocator is tuned."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        _raise_mmap_threshold()
        return super().load_overload(signature, context)


class _CompilationListener(event.Listener):  # type: ignore[misc]
    """Run the compilation callbacks, and pause the garbage collector while Numba compiles.

    The compiler allocates enough objects to trigger repeated full collections. Compilations nest,
    and hold a global lock.
    """

    def __init__(self) -> None:
        self._collector_states: list[bool] = []

    def on_start(self, _: object) -> None:
        while events.compilation_callbacks:
            events.compilation_callbacks.pop()()
        self._collector_states.append(gc.isenabled())
        gc.disable()

    def on_end(self, _: object) -> None:
        if self._collector_states and self._collector_states.pop():
            gc.enable()


event.register("numba:compile", _CompilationListener())


def jit_kernel[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """Compile `function` as a disk-cached kernel that can be called from Python."""
    compiled = numba.njit(**_NUMBA_OPTIONS, **options)(function)
    with suppress(RuntimeError):  # Neither the package nor the user's cache directory is writable.
        compiled._cache = _AllocatorTuningCache(function)  # Numba has no public hook for this.
    return cast(Function, compiled)


def jit_reduction[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a kernel that may reassociate floating-point sums, so that they vectorize."""
    return jit_kernel(function, fastmath={"reassoc", "contract"})


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a small function that is inlined into each calling kernel."""
    return cast(Function, numba.njit(inline="always", **_NUMBA_OPTIONS)(function))


@intrinsic  # type: ignore[untyped-decorator]
def as_index(_: Any, index: Any) -> Any:
    """In a kernel, cast `index` to unsigned, which removes Numba's negative-index check.

    Cached kernels in other files inline this and `prefetch_next_line`, so the behavior of neither
    may change. An intrinsic compiles faster than an inlined function.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.cast(builder, arguments[0], signature.args[0], numba.uint64)

    return numba.uint64(index), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def prefetch_next_line(_: Any, array: Any, index: Any) -> Any:
    """In a kernel, prefetch the cache line after the flat `index` of `array`.

    Hardware prefetchers track a few streams, not one per gray level. The address may be out of
    bounds, as a prefetch never faults.
    """

    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        start = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(start, [arguments[1]]), cgutils.voidptr_t)
        address = builder.gep(address, [cgutils.int32_t(_CACHE_LINE_BYTES)])
        signature = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], signature)
        builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])  # Read, keep, data.

    return numba.void(array, numba.int64), generate_code
