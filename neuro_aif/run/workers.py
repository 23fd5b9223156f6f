"""Parallel execution, on threads or on a Dask cluster."""

import contextlib
import functools
import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from neuro_aif.errors import InputError, import_optional
from neuro_aif.progress import Progress
from neuro_aif.resource_limits import count_usable_cores
from neuro_aif.run.base_job import BaseJob
from neuro_aif.run.session.session import create_session
from neuro_aif.user_code import holds_user_code_lock
from neuro_aif.validation import validate_integer

if TYPE_CHECKING:
    from distributed import Client
    from distributed.deploy import Cluster as DaskCluster

type Cluster = Client | DaskCluster | str | None
"""A Dask client, a Dask cluster or a scheduler's address. None means local threads."""

_TARGET_CALL_SECONDS = 0.05  # Ctrl-C waits for the kernel to return
_CHUNKS_PER_THREAD = 16
_pool_thread = threading.local()
_default_threads = ContextVar[int | None]("default_threads", default=None)


def count_threads(threads: int | None) -> int:
    """Return `threads`, or by default the number of usable cores.

    Within `limit_threads` the default is its limit. In a pool's worker that is its share of the
    cores. Inside a user's function the result is always 1, because other threads could not call users' functions.
    """
    if threads is None:
        threads = _default_threads.get() or count_usable_cores()
    return min(validate_integer(threads, "threads"), 1 if holds_user_code_lock() else threads)


def limit_threads(threads: int | None) -> contextlib.AbstractContextManager[object]:
    """Limit the cores that runs and fits use by default, within a `with` statement on this thread.

    Args:
        threads: the number of cores. With 1, no worker process starts. None keeps the current default.

    Returns:
        The context manager.
    """
    return _default_threads.set(count_threads(threads))


def execute_job(job: BaseJob, threads: int | None = None, progress: bool | None = False) -> None:
    """Run `job` to completion, filling its records. Each of `threads` runs whole blocks; `progress` shows a bar."""
    block_count = math.ceil(job.run_count / job.block_width)
    threads = job.allocate_records(
        1 if threads is None and block_count == 1 else min(count_threads(threads), block_count)
    )
    chunk_size = job.block_width * math.ceil(block_count / (threads * _CHUNKS_PER_THREAD))
    chunks, stop = iter(range(0, job.run_count, chunk_size)), threading.Event()
    cancelled = getattr(_pool_thread, "stop", stop)

    def run_chunks(session: Any) -> None:
        step_count = 1
        try:
            for first_run in chunks:
                session.start_runs(first_run, min(first_run + chunk_size, job.run_count))
                finished, reported_trials = False, session.completed_trial_count
                while not finished and not stop.is_set():
                    if cancelled.is_set():
                        raise InterruptedError("The job was cancelled, because its worker pool was stopped.")
                    start_time = time.perf_counter()
                    finished = session.advance_steps(step_count)
                    if not finished:
                        target_step_count = (
                            step_count * _TARGET_CALL_SECONDS / max(time.perf_counter() - start_time, 1e-6)
                        )
                        step_count = max(1, min(int(target_step_count), 32 * step_count, 10**6))
                    bar.add_completed(session.completed_trial_count - reported_trials)
                    reported_trials = session.completed_trial_count
        except BaseException:
            stop.set()
            raise

    sessions = [create_session(job) for _ in range(threads)]
    with (
        Progress("Running", block_count * job.trial_inputs.trial_count, progress) as bar,
        ThreadPoolExecutor(threads) as pool,
    ):
        futures = [pool.submit(run_chunks, session) for session in sessions[1:]]
        try:
            run_chunks(sessions[0])
            for future in futures:
                future.result()
        finally:
            stop.set()
    job.finalize_records()


def call_in_worker[Item, Result](
    function: Callable[[Item], Result], item: Item, stop: threading.Event | None = None, threads: int = 1
) -> Result:
    """Return `function(item)`, with this thread marked as a pool worker that the `stop` event can cancel.

    The jobs of `function` use `threads` threads by default.
    """
    _pool_thread.stop = stop or threading.Event()
    try:
        with limit_threads(threads):
            return function(item)
    finally:
        del _pool_thread.stop


@contextlib.contextmanager
def open_thread_pool(thread_count: int, threads_per_call: int = 1) -> Iterator[Callable[..., Future[Any]]]:
    """Yield a function of (function, item) that starts `function(item)` on one of `thread_count` threads.

    Leaving the context cancels the unfinished calls.
    """
    pool, stop = ThreadPoolExecutor(thread_count), threading.Event()
    try:
        yield functools.partial(pool.submit, call_in_worker, stop=stop, threads=threads_per_call)
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


@functools.cache
def _get_shared_pool(process_id: int) -> ThreadPoolExecutor:
    """Return the pool of `map_in_threads`. A forked child, with another `process_id`, gets its own."""
    return ThreadPoolExecutor(os.cpu_count())


def map_in_threads[Result](function: Callable[[slice], Result], item_count: int, max_threads: int) -> list[Result]:
    """Split `range(item_count)` into equal slices, and return the result of `function` for each.

    There is a slice per thread, up to `max_threads` and the default of `count_threads`. This is for calls of about a
    millisecond that release the GIL, so the threads persist. `function` must not wait for other threads.
    """
    count = min(max_threads, item_count, count_threads(None)) if min(max_threads, item_count) > 1 else 1
    first, *others = (slice(i * item_count // count, (i + 1) * item_count // count) for i in range(count))
    futures = [_get_shared_pool(os.getpid()).submit(function, item) for item in others]
    return [function(first), *(future.result() for future in futures)]


def _connect_client(client: Cluster) -> contextlib.AbstractContextManager[Any]:
    """Return a context that yields a Dask client for `client`, and closes it only if it was opened here."""
    distributed = import_optional("distributed", "cluster")
    if not isinstance(client, str | distributed.Client | distributed.deploy.Cluster):
        raise InputError(
            f"client must be a Dask Client, a Dask cluster or a scheduler's address; got {client!r}. "
            "To use this machine's cores, omit it."
        )
    if not isinstance(client, str) and getattr(client.status, "name", client.status) in ("closing", "closed"):
        raise InputError(f"client is a {type(client).__name__} that has been closed. Start a new one.")
    if isinstance(client, distributed.Client):
        return contextlib.nullcontext(client)
    return distributed.Client(client, set_as_default=False)


def map_as_completed[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], client: Cluster = None, threads: int | None = None
) -> Iterator[tuple[int, Result]]:
    """Yield (index, `function(item)`) for each of `items`, in order of completion.

    The calls run on `threads` threads, or on `client`, a Dask client, cluster or scheduler address. Closing the
    iterator, as on Ctrl-C, cancels the unfinished calls.
    """
    if client is None and holds_user_code_lock():
        yield from enumerate(map(function, items))
        return
    with contextlib.ExitStack() as stack:
        if client is None:
            threads = count_threads(threads)
            submit_call = stack.enter_context(open_thread_pool(threads, max(1, threads // max(len(items), 1))))
            futures: dict[Any, int] = {submit_call(function, item): i for i, item in enumerate(items)}
            finished = as_completed(futures)
        else:
            distributed = import_optional("distributed", "cluster")
            connection = stack.enter_context(_connect_client(client))
            futures = {connection.submit(call_in_worker, function, item, pure=False): i for i, item in enumerate(items)}
            stack.callback(lambda: connection.cancel(list(futures)))
            finished = distributed.as_completed(futures, loop=connection.loop)
        for future in finished:
            yield futures.pop(future), future.result()
