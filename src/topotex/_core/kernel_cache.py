"""A checksummed disk cache for compiled kernels.

Numba's own cache unpickles and links its files unverified, so a truncated or corrupted file raises
an unrelated exception or aborts the process inside LLVM. Here, any such file is a cache miss.
"""

import hashlib
import pickle
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize
from numba.core.runtime import rtsys

_DIGEST_BYTES = hashlib.sha256().digest_size


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """One file per signature and CPU: a SHA-256 digest, followed by the pickled compile result.

    The digest also covers the Numba version and the source file's stamp, so it detects stale files
    too. The constructor raises `RuntimeError` if no cache directory is writable.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._backend = caching.CompileResultCacheImpl(function)
        self._stamp = repr((numba.__version__, self._backend.locator.get_source_stamp())).encode()

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the cached compile result for `signature`, or None if there is no valid one."""
        # Cached code links only against the runtime. Numba's own cache calls `context.refresh()`,
        # which imports the whole compiler and would be a third of a short command's time.
        rtsys.initialize(context)
        try:
            content = self._get_path(signature, context.codegen()).read_bytes()
        except OSError:
            return None
        digest, payload = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
        if digest != self._compute_digest(payload):
            return None
        try:
            return self._backend.rebuild(context, pickle.loads(payload))
        except ImportError, AttributeError:  # An argument's class was moved in another file.
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        """Write `result` atomically. A write error only costs a recompilation in the next run."""
        if not self._backend.check_cachable(result):
            return
        payload = serialize.dumps(self._backend.reduce(result))
        path = self._get_path(signature, result.codegen)
        temporary_path = path.with_suffix(f".{uuid.uuid4().hex[:8]}.tmp")
        with suppress(OSError):
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                temporary_path.write_bytes(self._compute_digest(payload) + payload)
                temporary_path.replace(path)
            finally:
                temporary_path.unlink(missing_ok=True)

    def _get_path(self, signature: Any, codegen: Any) -> Path:
        key = hashlib.sha256(repr((signature, codegen.magic_tuple())).encode()).hexdigest()[:16]
        directory = self._backend.locator.get_cache_path()
        return Path(directory, f"{self._backend.filename_base}.{key}.nbc")

    def _compute_digest(self, payload: bytes) -> bytes:
        return hashlib.sha256(self._stamp + payload).digest()
