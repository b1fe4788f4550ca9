"""Restrict BLAS to one thread during topotex calls.

The matrices are too small to gain from BLAS threads, which spin between calls and compete with
the threads of `map_ordered` for cores.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy  # noqa: F401 (loads the BLAS that the controller must find)
from threadpoolctl import ThreadpoolController

_get_controller = cache(ThreadpoolController)
_lock, _limit_stack, _reference_count = threading.Lock(), ExitStack(), 0


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, as a context manager or a decorator.

    The limit is process-wide, so it is reference-counted and released by the last caller to exit.
    """
    global _reference_count
    with _lock:
        if not _reference_count:
            _limit_stack.enter_context(_get_controller().limit(limits=1, user_api="blas"))
        _reference_count += 1
    try:
        yield
    finally:
        with _lock:
            _reference_count -= 1
            if not _reference_count:
                _limit_stack.close()
