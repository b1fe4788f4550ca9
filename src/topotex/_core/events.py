"""Event hooks that the command line can register without importing Numba."""

from collections.abc import Callable

# Each callback is called once, and removed, when an uncached kernel starts to compile.
compilation_callbacks: list[Callable[[], None]] = []
