"""A pool of worker processes, for jobs whose Python code would keep threads from running in parallel."""

import contextlib
import multiprocessing
import os
import pickle
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from typing import Any

import cloudpickle
from joblib.externals.loky import ProcessPoolExecutor

from neuro_aif.fingerprint import is_library
from neuro_aif.resource_limits import get_available_memory
from neuro_aif.run.worker_startup import initialize_worker
from neuro_aif.run.workers import call_in_worker
from neuro_aif.user_code import lock_user_code

WORKER_BYTES = 500_000_000  # about twice what the libraries and the compiled engine occupy
MAX_PAYLOAD_BYTES = 100_000_000  # of one pickled call, with its data and the variables that users' functions reference
IDLE_TIMEOUT = 60  # seconds without work, after which a worker exits
RESPONSE_TIMEOUT = 0.05  # seconds, within which a running worker answers
DISPATCH_TIMEOUT = 2  # seconds
_WORKER_ENVIRONMENT = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")

type WarningRecord = tuple[str, type[Warning], str, int]  # the message, category, file name and line number

_idle_pools: dict[int, tuple[WorkerPool, float]] = {}  # by process ID, with the time at which its last job ended


class WorkerPool:
    """`worker_count` processes. They never import the main script, so that needs no `if __name__ == "__main__"`."""

    def __init__(self, worker_count: int) -> None:
        self.worker_count = worker_count
        self._executor: Any = None
        self._startups: list[Future[Any]] = []
        self._last_future: Future[Any] | None = None

    def start_job(self, preload: Callable[[], object]) -> None:
        """Start any worker that is not running, and let each call `preload`. Wait only for those that were running."""
        self._warning_registry: dict[Any, Any] = {}
        self._user_modules = [
            module
            for name, module in sys.modules.copy().items()
            if not is_library(name) and getattr(module, "__name__", None) == name and getattr(module, "__file__", None)
        ]
        for _ in range(2):  # an executor is unusable if one of its idle workers was killed
            try:
                with _exclude_current_directory():
                    self._executor = self._executor or ProcessPoolExecutor(
                        self.worker_count,
                        timeout=IDLE_TIMEOUT,
                        initializer=initialize_worker,
                        initargs=(os.getpid(),),
                        env=_WORKER_ENVIRONMENT,
                    )
                    self._startups = [self._submit(preload) for _ in range(self.worker_count)]
            except OSError, RuntimeError:  # or the system allows no more processes or semaphores
                self.kill_workers()
            else:
                wait(self._startups, RESPONSE_TIMEOUT)
                return

    def _submit(self, function: Callable[..., object], *arguments: object) -> Future[Any]:
        self._last_future = self._executor.submit(function, *arguments)
        return self._last_future

    @property
    def ready_count(self) -> int:
        """The number of workers that have started."""
        return sum(startup.done() and not startup.exception() for startup in self._startups)

    def submit_call[Item](self, function: Callable[[Item], object], item: Item) -> Future[Any]:
        """Start `function(item)` in a worker. The future holds any error, and otherwise the input of `get_result`."""
        try:
            payload = self._pickle_by_value((function, item))
            if len(payload) > MAX_PAYLOAD_BYTES:
                raise pickle.PicklingError(f"The call has {len(payload):,} bytes; the limit is {MAX_PAYLOAD_BYTES:,}.")
            return self._submit(_run_payload, payload, [module.__name__ for module in self._user_modules])
        except Exception as error:
            (future := Future[Any]()).set_exception(error)
            return future

    def get_result(self, future: Future[Any]) -> Any:
        """Return the result of a finished call. Its warnings are issued under this process's filters, and may raise."""
        result, records = future.result()
        module_names = {getattr(x, "__file__", None): name for name, x in reversed(sys.modules.copy().items())}
        for message, category, filename, line_number in records:
            module_name = module_names.get(filename, filename)
            warnings.warn_explicit(message, category, filename, line_number, module_name, self._warning_registry)
        return result

    def kill_workers(self) -> None:
        # The executor's thread raises KeyError if it is shut down before it has taken each call from its backlog.
        deadline = time.monotonic() + DISPATCH_TIMEOUT
        while (future := self._last_future) and not (future.running() or future.done()) and time.monotonic() < deadline:
            time.sleep(0.001)
        if self._executor:
            self._executor.shutdown(kill_workers=True)
        self._executor, self._startups, self._last_future = None, [], None

    def _pickle_by_value(self, value: object) -> bytes:
        """Pickle `value` with the current code and variables of users' modules, which a worker never imports.

        An import would run a module's statements again, and would miss any later change to its variables.
        """
        with lock_user_code(), contextlib.ExitStack() as stack:
            for module in self._user_modules:
                if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                    cloudpickle.register_pickle_by_value(module)
                    stack.callback(cloudpickle.unregister_pickle_by_value, module)
            return cloudpickle.dumps(value)


@contextlib.contextmanager
def _exclude_current_directory() -> Iterator[None]:
    """Keep the current directory off the initial `sys.path` of new processes, so that no file shadows a module."""
    previous_value, os.environ["PYTHONSAFEPATH"] = os.environ.get("PYTHONSAFEPATH"), "1"
    try:
        yield
    finally:
        os.environ.pop("PYTHONSAFEPATH", None)
        os.environ.update({"PYTHONSAFEPATH": previous_value} if previous_value else {})


def has_idle_workers() -> bool:
    """Return whether the workers of an earlier job are still running, so that `borrow_pool` would cost no time."""
    return (entry := _idle_pools.get(os.getpid())) is not None and time.monotonic() - entry[1] < IDLE_TIMEOUT


@contextlib.contextmanager
def borrow_pool(worker_count: int, preload: Callable[[], object]) -> Iterator[WorkerPool]:
    """Yield the pool of an earlier job, or a new one if that has fewer than `worker_count` workers.

    A pool has fewer if memory is short, and none if this process is itself a worker of any pool. Its workers are killed
    after an exception, or if they have not all started, which would delay this process's exit.
    """
    pool, _ = _idle_pools.pop(os.getpid(), (WorkerPool(0), 0))
    worker_count = 0 if multiprocessing.parent_process() else min(worker_count, get_available_memory() // WORKER_BYTES)
    if pool.worker_count < worker_count:
        pool.kill_workers()
        pool = WorkerPool(worker_count)
    is_reusable = False
    try:
        if pool.worker_count:
            pool.start_job(preload)
        yield pool
        is_reusable = 0 < pool.ready_count == pool.worker_count
    finally:
        if not (is_reusable and _idle_pools.setdefault(os.getpid(), (pool, time.monotonic()))[0] is pool):
            pool.kill_workers()


def _run_payload(payload: bytes, user_module_names: list[str]) -> tuple[object, list[WarningRecord]]:
    """Make the pickled call `payload`, and return its result and its warnings."""
    for name in user_module_names:
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]  # so that importing it raises
    with warnings.catch_warnings(record=True, action="default") as caught:
        result = call_in_worker(*pickle.loads(payload))
    return result, [(str(x.message), x.category, x.filename, x.lineno) for x in caught]
