"""A fit gives the same result in worker processes as on threads, whatever the user's function depends on."""

import functools
import importlib
import os
import pickle
import signal
import subprocess
import sys
import textwrap
import threading
import time
import warnings

import numpy as np
import psutil
import pytest
from pandas.testing import assert_frame_equal

import neuro_aif as na
from neuro_aif import fitting
from neuro_aif.data.dataset import ParticipantList
from neuro_aif.fitting import LogNormal
from neuro_aif.fitting.individual import scheduling
from neuro_aif.run import processes, scheduler

bandit, PRIORS = na.tasks.bandit, {"reward": LogNormal(4)}
fit_quietly = functools.partial(na.fit, quiet=True, starts=1)


@pytest.fixture(scope="module")
def table():
    return fitting.simulate_choices(bandit, {"reward": np.geomspace(2, 8, 4)}, trials=40)


@pytest.fixture(scope="module", autouse=True)
def kill_idle_workers():
    yield
    for pool, _ in processes._idle_pools.values():
        pool.kill_workers()
    processes._idle_pools.clear()


@pytest.fixture
def checks(monkeypatch):
    """Give each participant a batch, and start a worker. The result lists whether each of its batches was accepted."""
    results, is_reproduced = [], scheduling.is_reproduced
    monkeypatch.setattr(scheduling, "MAX_BATCH_WORK", 1)
    monkeypatch.setattr(processes, "RESPONSE_TIMEOUT", 120)
    monkeypatch.setattr(scheduler, "_needs_workers", lambda *_: True)
    monkeypatch.setattr(scheduling, "is_reproduced", lambda *x: results.append(is_reproduced(*x)) or results[-1])
    return results


def assert_same_fit(*arguments, **options):
    actual, expected = (fit_quietly(*arguments, threads=threads, **options) for threads in (2, 1))
    assert_frame_equal(actual.table, expected.table, check_exact=True)
    assert actual.failures == expected.failures
    return actual


def import_module(directory, name, source, monkeypatch):
    (directory / f"{name}.py").write_text(textwrap.dedent(source))
    monkeypatch.syspath_prepend(directory)
    monkeypatch.delitem(sys.modules, name, raising=False)
    return importlib.import_module(name)


@pytest.mark.parametrize(
    "model",
    [(bandit,), (na.rivals.rescorla_wagner,), (lambda reward: bandit(reward=float(repr(reward))), PRIORS)],
    ids=["built-in", "rival", "untraced"],
)
def test_a_worker_gives_identical_estimates(table, checks, model):
    assert_same_fit(model[0], table, *model[1:])
    assert checks and all(checks)


def test_a_worker_refits_a_reduced_model(table, checks, monkeypatch):
    fits, reduced_tables = fit_quietly(bandit, table, threads=1), []
    for core_count in 2, 1:
        monkeypatch.setattr("neuro_aif.run.workers.count_usable_cores", lambda count=core_count: count)
        reduced_tables.append(fitting.reduce_model(fits, reward=3))
    assert_frame_equal(*reduced_tables, check_exact=True)
    assert checks and all(checks)


def test_a_failed_participant_does_not_stop_the_workers(table, checks):
    table = table.assign(choice=table.choice.mask(table.participant == table.participant.iloc[0]))
    with pytest.warns(UserWarning, match="The fit failed"):
        assert len(assert_same_fit(bandit, table).failures) == 1
    assert checks and all(checks)


def test_a_worker_sees_current_variables_and_never_imports_a_users_module(table, checks, tmp_path, monkeypatch):
    source = f"""
        import functools
        import neuro_aif as na

        with open({str(tmp_path / "imports.txt")!r}, "a") as file:
            file.write("imported")
        SCALE = 1

        def make_task(reward):
            return na.tasks.bandit(reward=SCALE * reward)

        @functools.cache
        def get_scale():
            return SCALE

        def make_cached_task(reward):  # a cached function is pickled only by name
            return na.tasks.bandit(reward=get_scale() * reward)
        """
    module = import_module(tmp_path, "lab_models", source, monkeypatch)
    for scale in 2, 3:
        module.SCALE = scale
        assert_same_fit(module.make_task, table, PRIORS)
    assert len(checks) >= 2 and all(checks)
    assert_same_fit(module.make_cached_task, table, PRIORS)
    assert (tmp_path / "imports.txt").read_text() == "imported"


@pytest.mark.parametrize("effect", ["differs", "raises", "exits"])
def test_threads_take_over_if_a_function_behaves_differently_in_a_worker(table, checks, effect):
    parent_id = os.getpid()

    def make_task(reward):
        if os.getpid() == parent_id:
            return bandit(reward=reward)
        if effect == "exits":
            os._exit(1)
        return bandit(reward=1.01 * reward if effect == "differs" else "invalid")

    assert_same_fit(make_task, table, PRIORS)
    assert checks == ([] if effect == "exits" else [False])


@pytest.mark.parametrize("variable", [threading.Lock(), np.zeros(2000)], ids=["unpicklable", "too large"])
def test_threads_take_over_if_a_function_cannot_be_sent(table, checks, variable, monkeypatch):
    monkeypatch.setattr(processes, "MAX_PAYLOAD_BYTES", 16_000)
    assert_same_fit(lambda reward: variable is None or bandit(reward=reward), table, PRIORS)
    assert not checks


def test_a_workers_warnings_follow_the_callers_filters(table, checks):
    parent_id = os.getpid()

    def make_task(reward):
        if os.getpid() != parent_id:
            warnings.warn("raised in a worker", stacklevel=1)
        return bandit(reward=reward)

    with pytest.warns(UserWarning, match="raised in a worker"):
        fit_quietly(make_task, table, PRIORS, threads=2)
    with warnings.catch_warnings(record=True, action="always") as caught:
        warnings.filterwarnings("ignore", module=__name__)
        fit_quietly(make_task, table, PRIORS, threads=2)
    assert not caught and len(checks) >= 2
    with warnings.catch_warnings(action="error"):  # threads repeat that batch
        assert_same_fit(make_task, table, PRIORS)


def test_a_worker_that_was_killed_while_idle_is_replaced(table, checks):
    fit_quietly(bandit, table, threads=2)
    pool, _ = processes._idle_pools[os.getpid()]
    assert isinstance(pool._submit(os._exit, 1).exception(), RuntimeError)
    checks.clear()
    assert_same_fit(bandit, table)
    assert checks and all(checks)


def test_limit_threads_keeps_a_recovery_in_this_process(checks):
    with na.limit_threads(1):
        fitting.recover(bandit, people=4, trials=30)
    assert not checks
    with na.limit_threads(2):
        fitting.recover(bandit, people=4, trials=30)
    assert checks


def test_no_worker_starts_without_memory_for_it(table, checks, monkeypatch):
    monkeypatch.setattr(processes, "_idle_pools", {})
    monkeypatch.setattr(processes, "get_available_memory", lambda: processes.WORKER_BYTES - 1)
    assert_same_fit(bandit, table)
    assert not checks


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("signal_number", [None, signal.SIGINT, signal.SIGTERM])
def test_an_unguarded_script_runs_once_and_leaves_no_process(tmp_path, signal_number):
    """With the default thresholds. Each call leaves a core idle, and is slow until a worker has made one."""
    script = f"""
        import os, pathlib, signal, time
        from neuro_aif.run.scheduler import map_on_cores

        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
        print("started", flush=True)
        parent_id, marker = os.getpid(), pathlib.Path({str(tmp_path / "marker")!r})

        def get_process_id(_):
            if os.getpid() != parent_id:
                marker.touch()
            if {bool(signal_number)} or not marker.exists():
                time.sleep(0.2)
            return os.getpid()

        print(len({{x for _, x in map_on_cores(get_process_id, range(1000), 2, int, lambda *_: True)}}))
        """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    environment = os.environ | {"PYTHONPATH": os.path.dirname(na.__path__[0])}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    (directory := tmp_path / "current").mkdir()
    (directory / "signal.py").write_text("print('shadowed')")
    with subprocess.Popen(
        [sys.executable, tmp_path / "script.py"], cwd=directory, env=environment, **options
    ) as process:
        if signal_number:
            while process.poll() is None and not (tmp_path / "marker").exists():
                time.sleep(0.05)
            assert psutil.Process(process.pid).children()
            (os.killpg if signal_number == signal.SIGINT else os.kill)(process.pid, signal_number)
        stdout, stderr = process.communicate(timeout=50)  # a surviving worker would keep the pipes open
    assert stdout == ("started\n" if signal_number else "started\n2\n")
    if signal_number == signal.SIGINT:
        assert stderr.count("Traceback") == 1 and stderr.endswith("KeyboardInterrupt\n")
    elif not signal_number:
        assert not stderr


def test_a_pickled_batch_has_each_participants_own_rows(table):
    table = table.assign(note=[f"row {i}" for i in range(len(table))])
    *others, last = fit_quietly(bandit, table).cohort.participants.values()
    from_traces = fit_quietly(bandit, na.simulate(bandit(), 10, seed=0)).person()
    expected = [last, others[0], from_traces, others[2]]
    payload = pickle.dumps(ParticipantList(expected))
    assert f"row {len(others[0])}".encode() not in payload  # it is the omitted participant's
    for actual, original in zip(pickle.loads(payload), expected, strict=True):
        assert_frame_equal(actual.rows, original.rows)
        assert actual.locations.tolist() == original.locations.tolist()
        assert np.array_equal(actual.actions, original.actions)
