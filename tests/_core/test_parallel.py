import threading
import time

import pytest

from topotex._core.parallel import map_ordered, map_subtasks, reserve_threads, resolve_thread_count


def test_results_are_ordered_and_input_is_consumed_lazily():
    items = iter(range(1000))
    results = map_ordered(lambda item: time.sleep(item % 3 / 1000) or item, items, 2)
    assert [next(results) for _ in range(10)] == list(range(10))
    assert next(items) < 30


@pytest.mark.parametrize("n_jobs", [2, 3])
def test_nested_maps_stay_within_n_jobs(n_jobs):
    active_threads, active_counts = set(), []

    def run_leaf(item):
        active_threads.add(threading.get_ident())
        time.sleep(0.002)
        active_counts.append(len(active_threads))
        active_threads.remove(threading.get_ident())
        return item

    def run_level(depth):
        if not depth:
            return sum(map_ordered(run_leaf, range(4), n_jobs))
        return sum(map_ordered(run_level, [depth - 1] * 4, n_jobs))

    assert run_level(2) == 4 * 4 * 6
    assert max(active_counts) <= n_jobs


def test_nested_map_uses_idle_threads_and_returns_them():
    barrier = threading.Barrier(3, timeout=20)

    def run_nested(_):
        indices = sorted(map_ordered(lambda _: barrier.wait(), range(3), 3))
        with reserve_threads(9) as thread_count:
            return indices, thread_count, resolve_thread_count(-1)

    assert list(map_ordered(run_nested, [None], 3)) == [([0, 1, 2], 3, 1)]


def test_nested_subtasks_use_a_thread_that_becomes_idle_later():
    barrier, has_started = threading.Barrier(2, timeout=20), threading.Event()

    def run_leaf(_):
        has_started.set()
        return barrier.wait()

    def run_stage(is_nested):
        if is_nested:
            return sorted(map_subtasks(run_leaf, range(2), 2, 10**6))
        return has_started.wait(20)

    assert map_subtasks(run_stage, [False, True], 2, 10**6) == [True, [0, 1]]
