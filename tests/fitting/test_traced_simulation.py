"""Simulation of a task whose conditions change on every trial, compared with a real call for each trial."""

import itertools

import numpy as np
import pandas as pd
import pytest

import neuro_aif as na
from neuro_aif import fitting
from neuro_aif.errors import InputError
from neuro_aif.fitting.likelihood.replay import Replay
from neuro_aif.fitting.model_spec import ModelSpec
from neuro_aif.fitting.validation import run_encoding
from neuro_aif.fitting.validation.agent_simulation import simulate_agents
from neuro_aif.fitting.validation.synthetic_designs import build_designs

ARMS = ["left", "right"]
TRIAL_COUNT = 30
PRIORS = {"reward": fitting.LogNormal(4), "reliability": fitting.LogitNormal(0.75, low=0.5)}
VALUES = pd.DataFrame({"reward": [2.0, 4.0, 6.0], "reliability": [0.55, 0.75, 0.95]})
CONDITIONS = pd.DataFrame({"magnitude": np.random.default_rng(0).uniform(0.05, 0.95, TRIAL_COUNT)})
REQUEST_COUNT = len(VALUES) * TRIAL_COUNT


def make_feedback(reliability):
    def get_feedback(arm, better):
        chance = reliability if arm == better else 1 - reliability
        return "none" if arm == "start" else {f"{arm} wins": chance, "loss": 1 - chance}

    return {"feedback": get_feedback}


def make_world(reliability, **arguments):
    return na.World(likelihood=make_feedback(reliability), **arguments)


def make_task_function(build_world):
    """Return a task function whose world is `build_world(reliability, magnitude)`."""

    def make_task(reward, reliability, magnitude):
        model = na.Model(
            states={"arm": ["start", *ARMS], "better": ARMS},
            outcomes={"feedback": ["none", "loss", "left wins", "right wins"]},
            controls={"arm": ARMS},
            likelihood=make_feedback(reliability),
            transitions={"arm": lambda action: action},
            initial={"arm": "start"},
            preferences={"feedback": {"left wins": reward * magnitude, "right wins": reward * (1 - magnitude)}},
            carry_over={"better": [[0.9, 0.1], [0.1, 0.9]]},
            trial_length=2,
        )
        return na.Task(model, build_world(reliability, magnitude), na.Parameters(scheme="filter", action_precision=1))

    return make_task


def simulate_study(make_task, world=None):
    """Simulate an agent for each of VALUES in one job, and return (agent, trial, action or feedback)."""
    model_spec = ModelSpec.from_arguments(make_task, PRIORS, conditions=["magnitude"])
    model_spec, (design,) = build_designs(model_spec, VALUES.index[:1], None, CONDITIONS)
    agents = simulate_agents(Replay(model_spec, design, "forget"), VALUES.to_numpy(), 3, world)
    return np.array([np.column_stack([agent.actions, agent.outcomes[:, 1]]) for agent in agents])


def assert_matches_real_calls(monkeypatch, simulate):
    """Assert that `simulate()` returns the same array without tracing. Return its number of distinct worlds."""
    results, trace_runs = [], run_encoding._trace_runs

    def record_result(*arguments):
        results.append(trace_runs(*arguments))
        return results[-1]

    monkeypatch.setattr(run_encoding, "_trace_runs", record_result)
    actual = simulate()
    monkeypatch.setattr(run_encoding, "_trace_runs", lambda *_: None)
    np.testing.assert_allclose(actual, simulate(), rtol=1e-12)
    return sum(len(result.worlds.world) if result else REQUEST_COUNT for result in results)


@pytest.mark.parametrize(
    ("build_world", "expected_world_count"),
    [
        pytest.param(lambda reliability, magnitude: None, len(VALUES), id="default"),
        pytest.param(lambda reliability, magnitude: make_world(0.8), 1, id="constant"),
        pytest.param(lambda reliability, magnitude: make_world(1 - reliability), len(VALUES), id="parameter"),
        pytest.param(lambda reliability, magnitude: make_world(magnitude), TRIAL_COUNT, id="condition"),
        pytest.param(
            lambda reliability, magnitude: make_world(0.8, states={"better": "left" if magnitude > 0.5 else "right"}),
            2,
            id="branch",
        ),
        pytest.param(
            lambda reliability, magnitude: {0: make_world(0.8), 20: make_world(magnitude)}, TRIAL_COUNT, id="later rule"
        ),
        pytest.param(
            lambda reliability, magnitude: make_world(0.8, initial={"better": [magnitude, 1 - magnitude]}),
            REQUEST_COUNT,
            id="untraceable",
        ),
        pytest.param(
            lambda reliability, magnitude: lambda trial: make_world(magnitude if trial % 2 else 0.8),
            REQUEST_COUNT,
            id="function of the trial",
        ),
    ],
)
def test_own_world_matches_real_calls(monkeypatch, build_world, expected_world_count):
    make_task = make_task_function(build_world)
    assert assert_matches_real_calls(monkeypatch, lambda: simulate_study(make_task)) == expected_world_count


def test_given_world_matches_real_calls(monkeypatch):
    make_task = make_task_function(lambda reliability, magnitude: make_world(magnitude))
    assert assert_matches_real_calls(monkeypatch, lambda: simulate_study(make_task, world=make_world(0.8))) == 1


def test_world_by_row_matches_real_calls(monkeypatch):
    make_task = make_task_function(lambda reliability, magnitude: None)
    table = fitting.simulate_choices(make_task, VALUES[:1], conditions=CONDITIONS)
    fits = na.fit(make_task, table, PRIORS, conditions=["magnitude"], quiet=True)

    def simulate_curves():
        curves = fitting.predictive_curves(
            fits, free_running=True, draws=2, world=lambda row: make_world(float(row["magnitude"]))
        )
        return curves.choices.to_numpy()

    assert assert_matches_real_calls(monkeypatch, simulate_curves) == 1


def test_world_function_is_called_for_each_agent():
    call_index = itertools.count()

    def get_world(trial):
        return na.World(outcomes={"feedback": [None, "loss" if next(call_index) // TRIAL_COUNT % 2 else "left wins"]})

    make_task = make_task_function(lambda reliability, magnitude: get_world)
    assert set(simulate_study(make_task)[:, 0, 1]) == {1, 2}


def test_impure_task_function_is_called_for_each_trial():
    draw_feedback = itertools.cycle(["loss", "left wins"]).__next__
    make_task = make_task_function(lambda *_: na.World(outcomes={"feedback": [None, draw_feedback()]}))
    assert np.diff(simulate_study(make_task)[..., 1]).all()


def test_refused_trial_raises_error():
    make_task = make_task_function(lambda reliability, magnitude: make_world(magnitude + 0.2))
    with pytest.raises(InputError, match="negative entry"):
        simulate_study(make_task)


def test_incomplete_world_is_rejected_near_parameter_bound():
    make_task = make_task_function(lambda reliability, magnitude: None)
    with pytest.raises(InputError, match="would depend on each agent's parameters"):
        fitting.simulate_choices(make_task, VALUES, conditions=CONDITIONS, world=na.World(states={"better": "left"}))
