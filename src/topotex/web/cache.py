"""A cache for values that are too large to keep more than one of."""

import threading
from collections.abc import Callable, Hashable
from typing import cast

_NO_KEY = object()


class SingleEntryCache[Value]:
    """A thread-safe cache of one value. Concurrent requests for a key compute it once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._key: object = _NO_KEY
        self._value: Value | None = None

    def get_or_create(self, key: Hashable, create_value: Callable[[], Value]) -> Value:
        """Return the value of `key`. An exception of `create_value` is not cached."""
        with self._lock:
            if key != self._key:
                self._key, self._value = _NO_KEY, None  # Release the old value before allocating.
                self._value, self._key = create_value(), key
            return cast(Value, self._value)
