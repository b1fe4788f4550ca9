"""A `concurrent.futures.Executor` on a Dask cluster, with timeouts and actionable errors."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, wait
from contextlib import contextmanager, suppress
from typing import Any

from topotex._core.errors import TopotexError

CONNECT_TIMEOUT_SECONDS = 10.0  # For the scheduler connection, and for the first worker.
WORKER_TIMEOUT_SECONDS = 120.0  # For a worker to reconnect after all have disconnected.
_POLL_INTERVAL_SECONDS = 1.0


class WorkerDiedError(TopotexError):
    """Every worker that ran a task died while running it."""


@contextmanager
def connect_to_scheduler(address: str) -> Iterator[Executor]:
    """Yield an executor on the Dask scheduler at `address`, such as ``tcp://host:8786``."""
    try:
        from distributed import Client
    except ImportError as error:
        raise TopotexError(
            "a cluster needs Dask distributed: install topotex with its `cluster` extra "
            '(pip install ".[cluster]" in its source directory), here and on every worker'
        ) from error
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise TopotexError(
            f"cannot reach a Dask scheduler at {address}: start one with `dask scheduler`, "
            "and pass the address that it prints, such as tcp://host:8786"
        ) from error
    try:
        _validate_workers(client, address)
        yield _DaskExecutor(client)
    finally:
        client.close()


def as_executor(executor: Executor) -> Executor:
    """Wrap a Dask client in an executor. Return any other executor unchanged."""
    return _DaskExecutor(executor) if hasattr(executor, "scheduler_info") else executor


def _validate_workers(client: Any, address: str) -> None:
    try:
        client.wait_for_workers(1, timeout=CONNECT_TIMEOUT_SECONDS)
    except TimeoutError as error:
        raise TopotexError(
            f"the Dask scheduler at {address} has no workers: start some with "
            f"`dask worker {address} --nworkers auto`"
        ) from error

    def get_version() -> str:  # Nested, so it is pickled by value and runs without topotex.
        from topotex._version import __version__

        return __version__

    for worker, worker_version in client.run(get_version, on_error="return").items():
        if isinstance(worker_version, ImportError | str) and worker_version != get_version():
            raise TopotexError(
                f"the Dask worker {worker} does not have topotex {get_version()}: "
                "install the same release on every worker"
            )


class _DaskExecutor(Executor):
    def __init__(self, client: Any) -> None:
        self.client = client
        # Tasks are impure: the file at a path may change between calls.
        self._executor: Executor = client.get_executor(pure=False)

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if self.client.status != "running":
            raise _create_connection_error()
        return self._executor.submit(function, *args, **kwargs)


def wait_for_result[Result](executor: Executor, future: Future[Result]) -> Result | WorkerDiedError:
    """Return the result of `future`, or a `WorkerDiedError` if the task killed its workers.

    Raise `TopotexError` if the cluster loses its scheduler, or has no workers until the timeout.
    """
    if not isinstance(executor, _DaskExecutor):
        return future.result()
    from distributed import KilledWorker

    last_worker_time = time.monotonic()
    while not wait([future], _POLL_INTERVAL_SECONDS).done:
        if executor.client.status != "running":
            raise _create_connection_error()
        with suppress(OSError):
            if executor.client.nthreads():
                last_worker_time = time.monotonic()
        if time.monotonic() - last_worker_time > WORKER_TIMEOUT_SECONDS:
            raise TopotexError(
                f"the Dask cluster has had no workers for {WORKER_TIMEOUT_SECONDS:g} s: "
                "start some with `dask worker`, and repeat the command"
            )
    if future.cancelled():
        raise _create_connection_error()
    if isinstance(future.exception(), KilledWorker):
        return WorkerDiedError(
            "every worker that ran this task died: it may exceed their memory limit"
        )
    return future.result()


def _create_connection_error() -> TopotexError:
    return TopotexError(
        "the connection to the Dask scheduler was lost: start it again, and repeat the command"
    )
