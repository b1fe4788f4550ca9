"""An ordered, bounded map, on threads or on any `concurrent.futures.Executor`."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from topotex._core.dask_executor import WorkerDiedError, as_executor, wait_for_result
from topotex._core.errors import TopotexError

_MIN_PIXELS_PER_THREAD = 150_000  # Below this, thread overhead exceeds the gain.
_PENDING_TASKS_PER_THREAD = 4
_PENDING_TASKS_PER_EXECUTOR = 256


class _ThreadState(threading.local):
    is_worker = False
    slots: threading.Semaphore | None = None  # The idle threads of the outermost threaded map.


_thread_state = _ThreadState()

# Called with (completed count, total count). It may raise to cancel the job.
type ProgressCallback = Callable[[int, int], None]


class Failure(NamedTuple):
    """A file that a batch failed to process, with the error message."""

    path: Path
    message: str


def resolve_thread_count(n_jobs: int | None) -> int:
    """Convert `n_jobs` to a thread count.

    -1 means all cores available to the process, capped by `OMP_NUM_THREADS`; -2 means one fewer,
    and so on. Inside a parallel map, negative values resolve to 1.
    """
    if n_jobs == 0:
        raise TopotexError("n_jobs cannot be 0: use 1 for one thread, or -1 for all cores")
    if n_jobs is None or n_jobs > 0:
        return n_jobs or 1
    if _thread_state.is_worker:
        return 1
    core_count = os.process_cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "").split(",")[0]
    if limit.isdigit() and int(limit):
        core_count = min(core_count, int(limit))
    return max(core_count + 1 + n_jobs, 1)


@contextmanager
def reserve_threads(thread_count: int) -> Iterator[int]:
    """Yield how many of `thread_count` threads the caller may run, counting its own.

    Inside a threaded map, only idle threads of the outermost map are granted, so nested parallelism
    stays within its `n_jobs`. This never blocks, and therefore cannot deadlock.
    """
    if (slots := _thread_state.slots) is None:
        yield thread_count
        return
    reserved_count = sum(slots.acquire(blocking=False) for _ in range(thread_count - 1))
    try:
        yield reserved_count + 1
    finally:
        if reserved_count:
            slots.release(reserved_count)


def map_ordered[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    n_jobs: int | None = -1,
    executor: Executor | None = None,
) -> Iterator[Result]:
    """Yield `function(item)` in input order, with a bounded number of pending tasks.

    `executor` may be a Dask client. `function` is pickled with each item, so keep it small. Remote
    workers have their own working directories: items that are paths are made absolute, and any
    other path that `function` uses must already be absolute.
    """
    for result in _iterate_results(function, items, n_jobs, executor):
        if isinstance(result, WorkerDiedError):
            raise result
        yield result


def map_files[Result](
    function: Callable[[Path], Result],
    paths: Sequence[Path],
    n_jobs: int | None = -1,
    executor: Executor | None = None,
    progress: ProgressCallback | None = None,
) -> Iterator[tuple[Path, Result | Failure]]:
    """Yield each path with its result or a `Failure`. An exception does not abort the batch."""
    results = _iterate_results(partial(_call_catching_errors, function), paths, n_jobs, executor)
    for completed_count, (path, result) in enumerate(zip(paths, results, strict=True), 1):
        yield path, Failure(path, str(result)) if isinstance(result, TopotexError) else result
        if progress is not None:
            progress(completed_count, len(paths))


def _call_catching_errors[Result](
    function: Callable[[Path], Result], path: Path
) -> Result | TopotexError:
    try:
        return function(path)
    except Exception as error:
        return TopotexError(str(error) or type(error).__name__)


def _iterate_results[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    n_jobs: int | None,
    executor: Executor | None,
) -> Iterator[Result | WorkerDiedError]:
    if executor is not None:
        task = partial(_run_as_worker, function, None, nullcontext())
        portable_items = map(_make_path_absolute, items)
        yield from _submit_bounded(
            as_executor(executor), task, portable_items, _PENDING_TASKS_PER_EXECUTOR
        )
        return
    max_count, slots = resolve_thread_count(n_jobs), _thread_state.slots
    task_slot: AbstractContextManager[object] = nullcontext()  # A nested map reserves in advance.
    if slots is None and max_count > 1:
        task_slot = slots = threading.Semaphore(max_count)
    task = partial(_run_as_worker, function, slots, task_slot)
    useful_count = min(max_count, len(items)) if isinstance(items, Sized) else max_count
    with reserve_threads(useful_count) as thread_count:
        if thread_count <= 1:
            yield from map(task, items)
            return
        with ThreadPoolExecutor(thread_count) as pool:
            yield from _submit_bounded(pool, task, items, _PENDING_TASKS_PER_THREAD * thread_count)


def _make_path_absolute(item: Any) -> Any:
    return Path(item).absolute() if isinstance(item, str | os.PathLike) else item


def map_subtasks[Item, Result](
    function: Callable[[Item], Result],
    subtasks: Sequence[Item],
    n_jobs: int | None,
    pixel_count: int,
) -> list[Result]:
    """Map over the subtasks of one image, on threads if `pixel_count` is large enough."""
    if len(subtasks) < 2 or pixel_count < _MIN_PIXELS_PER_THREAD:
        return list(map(function, subtasks))
    return _map_eagerly(function, subtasks, resolve_thread_count(n_jobs))


def map_row_bands[Result](
    function: Callable[[slice], Result], shape: tuple[int, ...], n_jobs: int | None
) -> list[Result]:
    """Map over row slices of an image of `shape`: one per thread, if it is large enough."""
    pixel_count = shape[0] * shape[1]
    band_count = min(
        resolve_thread_count(n_jobs), pixel_count // _MIN_PIXELS_PER_THREAD + 1, shape[0]
    )
    bands = [
        slice(shape[0] * k // band_count, shape[0] * (k + 1) // band_count)
        for k in range(band_count)
    ]
    return _map_eagerly(function, bands, band_count)


def _map_eagerly[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], thread_count: int
) -> list[Result]:
    """Inside a threaded map, each item waits for a slot, so threads that become idle later help.

    The caller gives up its own slot while it waits, which rules out a deadlock.
    """
    if (slots := _thread_state.slots) is None or thread_count <= 1:
        return list(map_ordered(function, items, thread_count))
    slots.release()
    try:
        with ThreadPoolExecutor(thread_count) as pool:
            return list(pool.map(partial(_run_as_worker, function, slots, slots), items))
    finally:
        slots.acquire()


def _run_as_worker[Item, Result](
    function: Callable[[Item], Result],
    slots: threading.Semaphore | None,
    task_slot: AbstractContextManager[object],
    item: Item,
) -> Result:
    previous_state = _thread_state.is_worker, _thread_state.slots
    _thread_state.is_worker, _thread_state.slots = True, slots
    try:
        with task_slot:
            return function(item)
    finally:
        _thread_state.is_worker, _thread_state.slots = previous_state


def _submit_bounded[Item, Result](
    executor: Executor,
    function: Callable[[Item], Result],
    items: Iterable[Item],
    max_pending_count: int,
) -> Iterator[Result | WorkerDiedError]:
    pending: deque[tuple[Item, Future[Result]]] = deque()

    def pop_oldest_result() -> Result | WorkerDiedError:
        item, future = pending[0]
        if isinstance(result := wait_for_result(executor, future), WorkerDiedError):
            # Another pending task may have killed the workers, so retry this one in isolation.
            for _, other in pending:
                wait_for_result(executor, other)
            result = wait_for_result(executor, executor.submit(function, item))
        pending.popleft()
        return result

    try:
        for item in items:
            pending.append((item, executor.submit(function, item)))
            if len(pending) >= max_pending_count:
                yield pop_oldest_result()
        while pending:
            yield pop_oldest_result()
    finally:
        for _, future in pending:
            future.cancel()
