"""Scheduling on this machine's cores, for calls that spend an unknown part of their time in Python.

Threads start at once, but only one can run Python at a time. Processes have no such limit, but take seconds to start.
So a job starts on as many threads as it keeps busy, and worker processes join it if it is long and cores are idle.
Those then stay for a while, and join any job that follows.
"""

import contextlib
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from typing import Any

from neuro_aif.run.processes import WorkerPool, borrow_pool, has_idle_workers
from neuro_aif.run.workers import count_threads, map_as_completed, open_thread_pool

POLL_SECONDS = 0.05
THREADS_PER_BUSY_CORE = 1.5  # more would only wait for the GIL
MIN_ELAPSED_SECONDS = 0.3  # before the use of the cores is judged
MIN_REMAINING_SECONDS = 1.5  # for workers to be worth starting: about the time that they need
MAX_CORE_UTILIZATION = 0.85  # above which threads suffice


class _CoreMeter:
    """Measures this process's use of cores, since the meter was created."""

    def __init__(self) -> None:
        self._start_time, self._start_cpu_time = time.perf_counter(), time.process_time()

    @property
    def elapsed_seconds(self) -> float:
        return time.perf_counter() - self._start_time

    @property
    def busy_cores(self) -> float:
        return (time.process_time() - self._start_cpu_time) / max(self.elapsed_seconds, POLL_SECONDS)


class _ItemQueue:
    """The indices of `item_count` items: `pending`, or by future on a thread (`local`) or in a worker (`remote`)."""

    def __init__(self, item_count: int, core_count: int) -> None:
        self.pending, self._core_count = deque(range(item_count)), core_count
        self.local, self.remote = dict[Future[Any], int](), dict[Future[Any], int]()

    def can_start(self, futures: Iterable[Future[Any]], limit: int) -> bool:
        """Return whether an item is pending, a core is free, and fewer than `limit` of `futures` are running."""
        has_free_core = _count_running([*self.local, *self.remote]) < self._core_count
        return bool(self.pending) and has_free_core and _count_running(futures) < limit

    def wait_for_future(self) -> Any:
        """Return a finished future, or None if there is none within POLL_SECONDS."""
        return next(iter(wait([*self.local, *self.remote], POLL_SECONDS, FIRST_COMPLETED).done), None)


def map_on_cores[Item, Result](
    function: Callable[[Item], Result],
    items: Sequence[Item],
    core_count: int | None,
    preload: Callable[[], object],
    is_reproduced: Callable[[Item, Result], bool],
) -> Iterator[tuple[int, Result]]:
    """Yield (index, `function(item)`) for each of `items`, in order of completion, using up to `core_count` cores.

    A worker process first calls `preload`. Its result is used only if `is_reproduced(item, result)` in this process.
    If not, or if a call cannot be pickled or raises, threads do that item and all that remain. Closing the iterator, as
    on Ctrl-C, cancels the unfinished calls.
    """
    core_count = count_threads(core_count)
    if core_count == 1 or len(items) == 1:
        yield from map_as_completed(function, items, threads=core_count)
        return
    queue, job_meter, recent_meter, thread_limit = _ItemQueue(len(items), core_count), _CoreMeter(), _CoreMeter(), 2
    pool: WorkerPool | None = None
    with open_thread_pool(core_count) as submit_to_thread, contextlib.ExitStack() as stack:
        while queue.pending or queue.local or queue.remote:
            if recent_meter.elapsed_seconds >= POLL_SECONDS:
                thread_limit, recent_meter = 1 + int(THREADS_PER_BUSY_CORE * recent_meter.busy_cores), _CoreMeter()
            if not pool and (
                has_idle_workers() or _needs_workers(job_meter, core_count, len(queue.pending), len(items))
            ):
                pool = stack.enter_context(borrow_pool(min(core_count, len(items)) - 1, preload))
            while pool and queue.can_start(queue.remote, min(pool.ready_count, core_count - 1)):
                index = queue.pending.popleft()
                queue.remote[future := pool.submit_call(function, items[index])] = index
                if future.done():  # as when the call cannot be pickled
                    break
            while queue.can_start(queue.local, thread_limit):
                index = queue.pending.popleft()
                queue.local[submit_to_thread(function, items[index])] = index

            if (future := queue.wait_for_future()) in queue.local:
                yield queue.local.pop(future), future.result()
            elif future and pool:
                if results := _accept_result(pool, future, partial(is_reproduced, items[queue.remote[future]])):
                    yield queue.remote.pop(future), results[0]
                else:
                    pool.kill_workers()
                    queue.pending.extendleft(queue.remote.values())
                    queue.remote.clear()


def _accept_result[Result](pool: WorkerPool, future: Future[Any], is_valid: Callable[[Result], bool]) -> list[Result]:
    """Return the result of `future` as a list of one, or an empty list if getting it raises or it is not valid."""
    with contextlib.suppress(Exception):  # a thread then repeats the call, and meets any error that is real
        if is_valid(result := pool.get_result(future)):
            return [result]
    return []


def _needs_workers(job_meter: _CoreMeter, core_count: int, pending_count: int, item_count: int) -> bool:
    """Return whether cores are idle, and the `pending_count` items that have not started would take long."""
    elapsed_seconds = job_meter.elapsed_seconds
    return (
        elapsed_seconds >= MIN_ELAPSED_SECONDS
        and elapsed_seconds * pending_count >= MIN_REMAINING_SECONDS * (item_count - pending_count)
        and job_meter.busy_cores < MAX_CORE_UTILIZATION * core_count
    )


def _count_running(futures: Iterable[Future[Any]]) -> int:
    return sum(not future.done() for future in futures)
