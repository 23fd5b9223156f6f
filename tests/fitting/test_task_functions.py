"""A fit is of the user's function: whatever it computes, whenever it changes, and on any number of threads."""

import functools
import math
import os
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.special import expit

import neuro_aif as na
from neuro_aif import fitting
from neuro_aif.fingerprint import compute_fingerprint
from neuro_aif.fitting import LogitNormal, LogNormal
from neuro_aif.fitting.individual import scheduling

bandit, fit_quietly = na.tasks.bandit, functools.partial(na.fit, quiet=True)
PRIORS = {"reward": LogNormal(4)}


@pytest.fixture(scope="module")
def table():
    return fitting.simulate_choices(bandit, {"reward": [6, 8]}, trials=60, seed=1)


class Transform:
    def fold(self, x):
        return x if x < 3 else 6 - x

    def compress(self, x):
        return math.tanh(x)

    def read_preference(self, x):
        return np.ptp(bandit(reward=x).model.preferences["reward"])


def make_scaler(factor):
    return lambda x: factor * x


TRANSFORM, GAINS = Transform(), {0: 0.5, 1: 2.0, 2: 1.0}
OPERATIONS = {  # each maps a number and the other arguments to a number
    "branch": lambda x, v: x if x > 3 * v.p + 1 else 2 * x,
    "branch on a condition": lambda x, v: x if v.stake > v.p * 4 else x / 2,
    "clip": lambda x, v: np.clip(x, 1, 5),
    "min and max": lambda x, v: max(min(x, 4), v.p),
    "where": lambda x, v: np.where(np.array([x, v.stake]) > 2, x, 1.0).sum(),
    "dictionary": lambda x, v: x * GAINS[v.level],
    "list": lambda x, v: [x, 1.0, -x][int(abs(x)) % 3],
    "interpolation": lambda x, v: np.interp(x, [0, 2, 9], [0, 4, 5]),
    "remainder": lambda x, v: math.remainder(x + v.stake, 5),
    "modulo": lambda x, v: -x % 3 + v.level // 2,
    "logarithm": lambda x, v: math.log(1 + abs(x), 2) + math.erf(v.p),
    "rounding": lambda x, v: x + round(v.stake) + math.floor(v.stake),
    "logistic": lambda x, v: 6 * expit(x - 3),
    "method": lambda x, v: TRANSFORM.fold(x),
    "math in a method": lambda x, v: 4 * TRANSFORM.compress(x / 4),
    "reading back": lambda x, v: TRANSFORM.read_preference(x),
    "closure": lambda x, v: make_scaler(v.p + 0.5)(x),
    "integer power": lambda x, v: x * 2 ** (v.level - 1),
    "repetition": lambda x, v: sum([x / 2] * v.level),
    "boolean": lambda x, v: x if v.is_cued else x / 3,
    "text": lambda x, v: x + (v.frame == "gain"),
    "type test": lambda x, v: x if isinstance(v.level, int) and isinstance(x, float) else 1.0,
}
CONTEXTS = [
    {"stake": 0.5, "level": 0, "is_cued": True, "frame": "gain"},
    {"stake": 2.5, "level": 2, "is_cued": False, "frame": "loss"},
    {"stake": 3.75, "level": 1, "is_cued": True, "frame": "gain"},
]


def compute_direct_log_likelihood(make_task, table, values):
    """Replay with a real Task for each context, switching between their preferences by trial."""
    tasks = [make_task(**values, **context) for context in CONTEXTS]
    overrides = [{"preferences": list(task.model.preferences)} for task in tasks]
    task = tasks[0].replace(changes=[overrides[trial % len(tasks)] for trial in range(len(table))])
    return float(na.replay(task, table, record="behaviour")["actions"].log_probability.sum())


@settings(max_examples=8)
@given(st.lists(st.sampled_from([*OPERATIONS]), min_size=2, max_size=4))
def test_a_fit_of_a_random_function_equals_a_direct_replay(table, names):
    operations = [OPERATIONS[name] for name in names]

    def make_task(a, p, stake, level, is_cued, frame):
        arguments, x = SimpleNamespace(p=p, stake=stake, level=level, is_cued=is_cued, frame=frame), a
        for operation in operations:
            x = operation(x, arguments)
        return bandit(reward=a / 2 + x / 8, forgetting=p)

    trials = table[:12]
    columns = {name: [context[name] for context in CONTEXTS] * 4 for name in CONTEXTS[0]}
    priors = {"a": LogNormal(3, 0.5), "p": LogitNormal(0.3, 0.5)}
    fits = fit_quietly(make_task, trials.assign(**columns), priors, conditions=[*columns], starts=1)
    assert fits.candidate.allows_tracing, "the final verification caught a formula that the tracer should have rejected"
    row = fits.table.iloc[0]
    assert row.log_likelihood == pytest.approx(compute_direct_log_likelihood(make_task, trials, fits.values()))
    values = {"a": row.a_high, "p": row.p_low}
    actual = fits.likelihood().total([[priors[name].to_unconstrained(value) for name, value in values.items()]])
    assert actual[0] == pytest.approx(compute_direct_log_likelihood(make_task, trials, values))


class TypeTest:
    def cap(self, x):
        return min(x, 5) if type(x) is float else x  # no traced number can detect this, and it agrees below 5


def test_formulas_that_disagree_with_a_real_task_are_replaced(table):
    type_test = TypeTest()
    actual = fit_quietly(lambda reward: bandit(reward=type_test.cap(reward)), table[:60], {"reward": LogNormal(4, 0.2)})
    expected = fit_quietly(lambda reward: bandit(reward=min(reward, 5)), table[:60], {"reward": LogNormal(4, 0.2)})
    assert_frame_equal(actual.table, expected.table, rtol=1e-4)
    assert "disagreed with a real call" in repr(actual) and expected.slow_path_reason is None


@pytest.mark.parametrize("kind", ["stateful task", "random rival"])
def test_a_function_that_is_not_repeatable_is_refused(table, kind):
    rng, rewards = np.random.default_rng(0), [4.0]

    def make_task(reward):
        rewards.append(reward)
        return bandit(reward=0.99 * reward + 0.01 * rewards[-2])

    @na.rivals.rival(priors={"bias": LogitNormal(0.5)})
    def choose_randomly(choice, bias):
        return rng.dirichlet([1e9 * bias, 1e9 * (1 - bias)], len(choice))

    with pytest.raises(na.InputError, match="different likelihoods for the same parameter values"):
        arguments = (choose_randomly, table[:10]) if kind == "random rival" else (make_task, table[:10], PRIORS)
        fit_quietly(*arguments, starts=1)


def test_the_slow_path_is_reported_in_one_line(table, capsys):
    def make_task(reward):
        return bandit(reward=np.interp(reward, [0, 20], [0, 20]))

    na.fit(make_task, table[:20], PRIORS, starts=1)
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "each likelihood" in line)
    assert f"line {make_task.__code__.co_firstlineno + 1} of test_task_functions.py" in line
    na.fit(bandit, table[:20], PRIORS)
    assert "each likelihood" not in capsys.readouterr().out


class OverlapDetector:
    """Records whether two threads were ever inside `visit` at once."""

    def __init__(self):
        self.lock, self.has_overlap, self.thread_ids = threading.Lock(), False, set()

    def visit(self):
        self.thread_ids.add(threading.get_ident())
        if self.lock.acquire(blocking=False):
            time.sleep(2e-4)
            self.lock.release()
        else:
            self.has_overlap = True


@pytest.mark.parametrize("kind", ["task", "rival", "term", "changes", "evidence"])
def test_users_functions_are_called_one_at_a_time(table, kind, monkeypatch):
    detector = OverlapDetector()
    monkeypatch.setattr(scheduling, "MAX_BATCH_WORK", 100)

    def make_task(reward):
        detector.visit()
        return bandit(reward=float(repr(reward)))

    @na.rivals.rival(priors={"bias": LogitNormal(0.5)})
    def choose_with_bias(choice, bias):
        detector.visit()
        return np.tile([bias, 1 - bias], (len(choice), 1))

    hooks = {
        "term": {"terms": {"bonus": lambda step: detector.visit() or 0.0}},
        "changes": {"changes": lambda last_trial: detector.visit()},
        "evidence": {"evidence": {"reward": lambda stimulus: detector.visit() or stimulus.outcome}},
    }
    if kind in hooks:
        na.simulate(bandit().replace(**hooks[kind]), trials=20, agents=16, threads=2, record="behaviour")
    else:
        fit_quietly(*((make_task, table, PRIORS) if kind == "task" else (choose_with_bias, table)), threads=2, starts=1)
    assert len(detector.thread_ids) > 1 and not detector.has_overlap


def test_a_users_function_can_run_a_threaded_job_with_hooks():
    inner_task, results = bandit().replace(terms={"bonus": lambda step: 0.0}), []

    def run_inner_jobs(last_trial):
        results.append(na.simulate(inner_task, agents=16, threads=2))
        results.append(na.sweep(inner_task, {"lapse": [0, 0.1]}, threads=2))

    na.simulate(bandit().replace(changes=run_inner_jobs), trials=2)
    assert len(results) == 2


@pytest.mark.parametrize("change", [{"forgetting": 0.6}, {"cap": 1.05}])
def test_fits_are_refused_after_their_function_changes(table, change):
    state = {"forgetting": 0.05, "cap": math.inf}

    def make_task(reward):
        return bandit(reward=min(reward, state["cap"] * largest_estimate), forgetting=state["forgetting"])

    largest_estimate = 1.0
    fits = fit_quietly(make_task, table[:60], PRIORS)
    largest_estimate, original_state = fits.values()["reward"], dict(state)
    state.update(change)
    assert fits.table.reward[0] == largest_estimate
    for use in fitting.regressors, fitting.sample, fitting.recover, fitting.reduce_model, type(fits).task:
        with pytest.raises(na.InputError, match="has changed since the fit"):
            use(fits)
    state.update(original_state)
    assert fitting.regressors(fits).log_probability.sum() == pytest.approx(fits.table.log_likelihood[0])


def test_a_checkpoint_is_reused_only_for_the_same_function(table, tmp_path):
    calls, limits = [], SimpleNamespace(cap=1000)

    def make_task(reward):
        calls.append(reward)
        return bandit(reward=min(reward, limits.cap))

    def count_checkpoints(function):
        fit_quietly(function, table[:60], PRIORS, keep=tmp_path)
        return len([*tmp_path.iterdir()])

    assert [count_checkpoints(make_task), count_checkpoints(make_task)] == [1, 1]
    limits.cap = 2000  # which no evaluated point reaches
    assert [count_checkpoints(make_task), count_checkpoints(lambda reward: bandit(reward=reward))] == [2, 3]


def test_a_fingerprint_is_the_same_in_each_process():
    code = (
        "from neuro_aif.fingerprint import compute_fingerprint\n"
        "import dataclasses, numpy as np\n"
        "Config = dataclasses.make_dataclass('Config', ['names', 'weights'], module='__main__')\n"
        "config = Config({'a', 'b', 'c'}, np.arange(3.0))\n"
        "print(compute_fingerprint(lambda x: x in {'d', 'e', 'f'} and np.exp(config.weights)))"
    )
    outputs = {
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(outputs) == 1


def test_a_fingerprint_ignores_what_a_task_caches():
    task = bandit()
    before = compute_fingerprint(lambda: task)
    na.simulate(task, trials=2)
    assert compute_fingerprint(lambda: task) == before
    task = bandit(reward=5)
    assert compute_fingerprint(lambda: task) != before


def test_a_sweep_resumes_only_with_the_same_hooks(tmp_path):
    pytest.importorskip("zarr")

    def run_sweep(bonus):
        task = bandit().replace(terms={"bonus": lambda step: bonus * (step.action == "arm 2")})
        return na.sweep(task, {"lapse": [0.0]}, trials=4, seed=2, out=tmp_path / "sweep.zarr")[
            "actions"
        ].log_probability

    assert_allclose(run_sweep(5).values, run_sweep(5).values)
    with pytest.raises(na.InputError, match="other hook or planner functions"):
        run_sweep(-5)


def make_task_with_options(reward, stake=0, **options):
    bonus = options["bonus"] if stake > 1 else 0
    return bandit(reward=reward + bonus, forgetting=options.get("forgetting", 0.1))


def test_a_misspelt_option_is_an_error(table):
    for arguments in {"fixed": {"forgeting": 0.5}, "priors": PRIORS}, {"priors": PRIORS | {"forgeting": LogNormal(1)}}:
        with pytest.raises(na.InputError, match="'forgeting' into its"):
            fit_quietly(make_task_with_options, table, **arguments)
    with pytest.raises(na.InputError, match="'forgeting' into its"):
        na.sweep(make_task_with_options, {"reward": [1], "forgeting": [0.1, 0.5]})


def test_an_option_is_accepted_at_its_default_or_if_only_some_trials_read_it(table):
    trials, fixed = table.assign(stake=table.trial // 20), {"forgetting": 0.1, "bonus": 0}
    actual = fit_quietly(make_task_with_options, trials, PRIORS, fixed=fixed, conditions="stake")
    assert_allclose(actual.table.reward, fit_quietly(bandit, table, PRIORS).table.reward, rtol=1e-6)
