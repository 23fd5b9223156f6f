"""Continuous models in the Agent, tables, plots, the explorer and the command line."""

import copy

import gymnasium
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import neuro_aif as na
from figures.brown2013 import make_attenuation_task
from neuro_aif import ContinuousOutcome as Outcome
from neuro_aif import ContinuousState as State
from neuro_aif.cli import app
from neuro_aif.plots.diagrams.graph_structure import describe_graph
from tests.helpers.continuous import (
    get_series,
    make_bandit,
    make_mixed_task,
    make_random_walk,
    make_volatility_model,
)


def test_an_agent_repeats_a_simulation_and_resumes_from_a_file(tmp_path):
    task = make_bandit(perseveration=0.5).replace(changes={3: {"drift": 40}})
    traces, agent = na.simulate(task, 8, seed=2), na.Agent(task, seed=2)
    assert agent.beliefs["xa"] == {"mean": 50, "variance": 100}
    for trial, points in enumerate(get_series(traces, "outcomes/points/observed")):
        decision = agent.step(None)
        assert decision.action == (traces["actions"].chosen[trial, 0],)
        assert list(decision.action_probabilities.values()) == traces["actions"].probability[trial, 0].values.tolist()
        assert f"Action: {decision.action_label}" in decision.report().to_text()
        if trial == 4:
            agent.save(tmp_path / "agent.npz")
            agent = na.Agent.load(tmp_path / "agent.npz")
        assert agent.step(points).beliefs["xb"]["mean"] == traces["states/xb"]["mean"][trial, 1]
    assert agent.traces()["states/xa"].value.equals(traces["states/xa"].value)


def test_an_agent_is_unchanged_by_a_step_that_fails():
    model = make_volatility_model(noise=1).replace(
        outcomes={"y": Outcome(mean="x", variance="noise")}, inputs={"noise": 1}
    )
    agent = na.Agent(model)
    agent.step(2.0)
    twin = copy.deepcopy(agent)
    with pytest.raises(na.InputError, match=r"trial 1, .* variance of the outcome 'y'"):
        agent.step({"y": 1, "noise": -1})
    assert agent.trial == 1 and agent.step([3.0, 2]).beliefs == twin.step([3.0, 2]).beliefs
    assert get_series(agent.traces(), "states/z/mean")[-1] == agent.beliefs["z"]["mean"]


def test_a_trial_that_an_agent_ends_early_runs_on_without_outcomes():
    agent = na.Agent(make_random_walk(trial_length=4))
    agent.step(1.0, last=True)
    assert (agent.trial, agent.time) == (1, 0)
    assert agent.beliefs["x"]["variance"] == pytest.approx(2 / 3 + 3)
    assert agent.traces()["states/x"].variance[0, -1] == agent.beliefs["x"]["variance"]


def test_an_agent_returns_its_reflex_actions():
    traces, agent = na.simulate(make_attenuation_task(6), seed=0), na.Agent(make_attenuation_task(6))
    for time, force in enumerate(traces["outcomes/touch"].observed.values[0, :12]):
        action = (agent := copy.deepcopy(agent)).step([force, force]).reflex_actions["a"]
        assert action == pytest.approx(traces["reflexes/a"].action[0, time].item(), abs=1e-6)
    with pytest.raises(na.InputError, match="needs a World"):
        na.Agent(make_attenuation_task(6).model)


@pytest.mark.parametrize("task", [make_bandit(), make_volatility_model(), make_random_walk(trial_length=3)])
def test_a_behaviour_table_replays_to_the_same_beliefs(task):
    traces = na.simulate(task, 5, agents=2, seed=0, record="beliefs")
    replayed = na.replay(task, na.behaviour_table(traces), record="beliefs")
    for name, state in traces["states"].children.items():
        np.testing.assert_array_equal(replayed["states"][name]["mean"], state["mean"])


def test_a_table_with_codes_inputs_and_missed_choices():
    model = na.ContinuousModel(
        states={"x": State(variance=0.2)},
        outcomes={
            "blue_wins": Outcome(mean="x", preference="blue * blue_wins * stake"),
            "paid": Outcome(mean="blue * x", variance=1),
        },
        inputs={"stake": 1},
        options=["green", "blue"],
    )
    table = pd.DataFrame({"key": [2, None, 1], "winner": ["B", "B", "G"], "paid": [-1, 0, 2.5], "size": [3, 5, 7]})
    columns = {"choice": "key", "blue_wins": "winner", "stake": "size", "codes": {"winner": ["G", "B"]}}
    traces = na.replay(model, table, **columns)
    outcomes = {"blue_wins": [1, 1, 0], "paid": [-1, None, 2.5], "stake": [3, 5, 7]}
    expected = na.replay(model, outcomes, ["blue", None, "green"])
    for path in "states/x/mean", "policies/utility":
        np.testing.assert_array_equal(traces[path], expected[path])
    assert np.diff(get_series(traces, "states/x/mean"))[0] > 0  # the missed trial still showed the winner
    for change, message in ({"size": [3, 5, None]}, "it is an input"), ({"paid": [1, 0, "much"]}, "much"):
        with pytest.raises(na.InputError, match=message):
            na.replay(model, table.assign(**change), **columns)


@pytest.mark.parametrize("record", ["behaviour", "neural"])
def test_overviews_and_the_explorer_show_what_was_recorded(record):
    traces = na.simulate(make_bandit(), 6, agents=2, seed=0, record=record)
    axes = {ax.get_ylabel(): ax for ax in na.plots.session(traces, agent=1).axes}
    np.testing.assert_array_equal(axes["xa"].lines[-1].get_ydata(), traces["states/xa"].true_state[1].values.ravel())
    assert ("ε (a.u.)" in [ax.get_ylabel() for ax in na.plots.overview(traces).axes]) == (record == "neural")
    assert len(na.explore(traces).notes) == (0 if record == "neural" else 2)


@pytest.mark.parametrize(
    ("world", "expected_states"),
    [
        (na.World(), ["Drift", "Position"]),
        (na.World(states={"position": 1.0}), ["Position"]),
        (na.World(outcomes={"reading": 1.0}), []),
        (na.World(outcomes={"reading": Outcome(mean="unused", variance=1)}), ["Unused"]),
    ],
)
def test_continuous_states_that_caused_no_outcome_are_not_drawn_as_true(world, expected_states):
    states = {"drift": State(variance=1), "position": State(next="position + drift"), "unused": State(variance=1)}
    model = na.ContinuousModel(states=states, outcomes={"reading": Outcome(mean="position", variance=1)})
    axes = na.plots.session(na.simulate(na.Task(model, world), 4, seed=0, record="beliefs")).axes
    assert [ax.get_ylabel() for ax in axes if "truth" in ax.get_legend_handles_labels()[1]] == expected_states


def test_a_continuous_lower_level_can_be_drawn_and_explored():
    traces = na.simulate(make_mixed_task(time_count=2), 2, seed=0)
    assert [ax.get_ylabel() for ax in na.plots.trial(traces["lower"]).axes][:3] == ["v", "x", "y"]
    (truth,) = [x for x in na.plots.session(traces["lower"]).axes[1].lines if str(x.get_label()).lower() == "truth"]
    np.testing.assert_array_equal(truth.get_ydata(), traces["lower/states/x"].true_state.values.ravel())
    np.testing.assert_allclose(truth.get_xdata(), np.arange(32) / 16)
    assert na.explore(traces).html


def test_graphs_have_the_dependencies_of_the_equations():
    volatility = describe_graph(make_volatility_model())
    assert volatility.state_parents == [[(0, 1)], [(0, 0), (1, 1)]] and volatility.outcome_parents == [[1]]
    bandit = describe_graph(make_bandit().model)
    assert (bandit.controlled_states, bandit.controlled_outcomes, bandit.first_outcome_time) == ([], [0], 1)
    for draw_graph, task, label in (
        (na.plots.bayesian_network, make_mixed_task(), "$x^{2}_{2}$"),
        (na.plots.factor_graph, make_bandit(), "2 policies"),
    ):
        assert label in [text.get_text() for text in draw_graph(task).axes[0].texts]


def test_the_circuit_shows_the_activity_of_each_unit():
    traces = na.replay(make_random_walk(drift=0), [2.0])
    texts = [text.get_text() for text in na.plots.circuit(traces, iteration=1).axes[0].texts]
    assert texts[-5:] == ["0", "0.5", "0.75", "1.5", "2"]  # m, ε_x, μ, ε_y and y
    with pytest.raises(na.InputError, match="Omit policies and times"):
        na.plots.circuit(make_bandit(), times=2)


def test_a_failure_in_a_lower_level_names_the_upper_trial_and_time():
    task = make_mixed_task(State(variance="goal * 0 + 4.5 - trial"), time_count=3)
    with pytest.raises(na.InputError, match=r"At trial 1, upper time 2, time 0, .* state 'v'"):
        na.simulate(task, 2, seed=0)


def test_an_updated_model_continues_from_the_beliefs():
    agent = na.Agent(make_random_walk())
    agent.step(2.0)
    assert na.Agent(agent.updated_model()).step(-1.0).beliefs["x"] == pytest.approx(agent.step(-1.0).beliefs["x"])
    (agent := na.Agent(make_volatility_model(noise=1))).step(9.0)
    assert agent.updated_model().states["z"].grid == (-10, 10, 21)
    assert na.Agent(agent.updated_model()).beliefs["z"] == pytest.approx(agent.beliefs["z"], rel=1e-3)
    with pytest.raises(na.InputError, match="has a hazard"):
        na.Agent(make_random_walk().replace(states={"x": State(hazard=0.1)})).updated_model()


class PointMass(gymnasium.Env):
    """A position that each action moves: by itself, or by -1 or 1 if `is_discrete`."""

    def __init__(self, is_discrete):
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), float)
        self.action_space = gymnasium.spaces.Discrete(2) if is_discrete else gymnasium.spaces.Box(-1, 1, (1,), float)

    def reset(self, seed=None):
        self.position = np.zeros(1)
        return self.position, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.position = self.position + (action if np.ndim(action) else 2 * action - 1)
        return self.position, 1.0, False, False, {}


def test_play_reaches_a_goal_by_options_or_by_reflex():
    chooser = na.ContinuousModel(
        states={"x": State(next="x + right - left", variance=0.01, initial=(0, 0))},
        outcomes={"y": Outcome(mean="x", variance=0.01, preference="-(y - 3)**2")},
        options=["left", "right"],
        trial_length=6,
        carry_over=False,
    )
    believer = na.ContinuousModel(
        states={"x": State(initial=(3, 0))},
        outcomes={"y": Outcome(mean="x", variance=1, reflex_precision=1)},
        reflexes=["push"],
        trial_length=31,
    )
    body = na.World(states={"x": State(next="x + push")})
    for task, step_count in (chooser, 5), (na.Task(believer, body), 30):
        env = PointMass(task is chooser)
        assert na.play(na.Agent(task, seed=0), env, 2).steps.tolist() == [step_count] * 2
        assert env.position == pytest.approx([3], abs=0.05)
    with pytest.raises(na.InputError, match="needs options or reflexes"):
        na.play(na.Agent(make_random_walk()), env)


def test_check_finds_unused_names():
    model = make_random_walk(options=["a", "b"]).replace(states={"w": State(next="w / 2")}, parameters={"k": 1})
    assert [finding.kind for finding in na.check(model)] == ["unused state", "unused parameter", "equivalent actions"]
    assert not na.check(make_bandit()) and not na.check(make_mixed_task())


def test_the_command_line_runs_a_model_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "walk.py").write_text(
        "from tests.helpers.continuous import make_random_walk\nmodel = make_random_walk()"
    )
    for command in "run walk.py --set noise=4 --seed 1 --out walk.nc", "show walk.nc", "plot walk.nc session":
        result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
    assert na.load("walk.nc").identical(na.simulate(make_random_walk(noise=4), 32, seed=1))


def test_the_command_line_fits_a_tasks_default_response(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    na.fitting.simulate_choices(na.rivals.reduced_bayes, {"hazard": 0.2}, trials=30).to_csv("trials.csv", index=False)
    result = CliRunner().invoke(app, ["fit", "change-point", "trials.csv", "--starts", "1"], catch_exceptions=False)
    assert "prediction_noise" in result.output
    with pytest.raises(na.InputError, match="no choice to score"):
        na.fit(na.tasks.change_point, "trials.csv", responses={}, quiet=True)
