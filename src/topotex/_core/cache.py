"""A thread-safe cache with one lock per key."""

import threading
from collections.abc import Callable, Hashable


class KeyedCache[Key: Hashable, Value]:
    """Compute each value once. A thread blocks only on the key that it requests."""

    def __init__(self) -> None:
        self._values: dict[Key, Value] = {}
        self._locks: dict[Key, threading.Lock] = {}

    def get_or_create(self, key: Key, factory: Callable[[], Value]) -> Value:
        """Return the value cached under `key`, calling `factory` on the first request."""
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._values:
                self._values[key] = factory()
            return self._values[key]
