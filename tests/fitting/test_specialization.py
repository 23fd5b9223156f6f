"""The virtual machine, against the compiled kernels and against likelihoods written out by hand."""

import copy
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.special import entr, expit, log_expit

import neuro_aif as na
from neuro_aif import fitting
from neuro_aif.data.trials.column_spec import ColumnSpec
from neuro_aif.engine.specialization import virtual_machine
from neuro_aif.fitting import Linear, LogitNormal, LogNormal, Normal, Poisson, ReactionTime
from neuro_aif.fitting.data_loading import load_dataset
from neuro_aif.fitting.individual.fit import resolve_model_spec
from neuro_aif.fitting.likelihood import symbolic_regressors
from neuro_aif.fitting.likelihood.likelihood import Likelihood
from neuro_aif.fitting.model_spec import ModelSpec
from neuro_aif.signals import regressor_table
from tests.helpers.early_stopping import make_balloon_task
from tests.helpers.random_tasks import generate_task

ARMS = ["left", "right"]


def build_likelihood(
    make_task, table, priors=None, conditions=(), free=(), fixed=None, missed="forget", responses=None, **columns
):
    model_spec = ModelSpec.from_arguments(make_task, priors, free, fixed or {}, conditions, responses)
    dataset = load_dataset(table, model_spec, ColumnSpec.from_options(**columns))
    return Likelihood(resolve_model_spec(model_spec, dataset, missed), [*dataset.participants.values()], missed)


def draw_points(likelihood, point_count=41):
    shape = point_count, len(likelihood.model_spec.free_parameters)
    values = likelihood.model_spec.to_natural(np.random.default_rng(0).normal(size=shape))
    return values, np.arange(point_count) % len(likelihood.participants)


def compute_engine_fraction(evaluator, values, participant_index, regressor_names=()):
    point_count, trial_count, time_count = len(values), evaluator.max_trial_count, evaluator.time_count
    outputs = (
        np.empty((point_count, trial_count, time_count - 1)),
        np.empty((point_count, len(regressor_names) * time_count * len(evaluator.model.joint_actions), trial_count)),
    )
    programs = [evaluator._get_program(batch, tuple(sorted(regressor_names))) for batch in evaluator.batches]
    return max(x.write_outputs(values, participant_index, *outputs).mean() if x else 1 for x in programs)


def list_specialized_regressors(evaluator):
    engine_suffixes = "log_probability", "sensory_error", "state_error", "dopamine", "gamma"
    return ["probability", *(name for name in evaluator.regressors if not name.endswith(engine_suffixes))]


def assert_matches_engine(likelihood, regressor_names=()):
    evaluator, points = likelihood.evaluator, draw_points(likelihood)
    assert compute_engine_fraction(evaluator, *points, regressor_names) == 0
    actual, expected = (
        evaluator._compute_quantities(*points, ["log_probability", *regressor_names], uses_programs)
        for uses_programs in (True, False)
    )
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-9, atol=1e-11, err_msg=name)


@pytest.mark.parametrize(
    ("task", "scheme", "free"),
    [
        ("bandit", "filter", ["information_seeking", "win_learning_rate", "prior_count", "lapse"]),
        ("bandit", "neural", ["information_seeking"]),
        ("reversal", "neural", ["reliability"]),
        ("two_step", "filter", ["information_seeking"]),
        ("go_nogo", "filter", ["forgetting"]),
        ("explore_exploit", "neural", ["learning_rate"]),
    ],
)
def test_ready_tasks_match_the_engine(task, scheme, free):
    make_task = getattr(na.tasks, task)
    table = fitting.simulate_choices(make_task, {"reward": [2, 4]}, trials=100)
    likelihood = build_likelihood(make_task, table, free=free, fixed={"scheme": scheme})
    assert_matches_engine(likelihood)
    too_large = {"reward_prediction_error"} if task == "explore_exploit" else set()
    assert_matches_engine(likelihood, {*list_specialized_regressors(likelihood.evaluator)} - too_large)


def build_random_likelihood(task, seed):
    """Return the likelihood of a random order of three trials of `task`, of which one is truncated."""
    rng = np.random.default_rng(seed)
    source = na.simulate(task.replace(action_precision=0, occam_window=np.inf), 3, seed=seed, record="behaviour")
    outcomes = np.stack([group.observed for group in source["outcomes"].children.values()], axis=1).clip(-1)
    actions = np.stack([group.chosen_action for group in source["states"].children.values()], axis=1)
    last_time, order = rng.integers(3), rng.integers(3, size=12)
    outcomes[0, :, last_time + 1 :], actions[0, :, last_time:] = -1, -1
    traces = na.replay(task, outcomes[order], actions[order], record="behaviour")
    priors = {"beta": LogNormal(1), "information_weight": Normal(0)}
    return build_likelihood(lambda: task, traces, priors)


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.integers(0, 10_000), st.sampled_from(["filter", "neural"]))
def test_random_tasks_match_the_engine(seed, scheme):
    task = generate_task(seed, scheme, max_trial_length=3)
    assume(task.model.trial_length > 1)
    likelihood = build_random_likelihood(task, seed)
    assume(compute_engine_fraction(likelihood.evaluator, *draw_points(likelihood)) == 0)
    assert_matches_engine(likelihood)
    assert_matches_engine(likelihood, ["probability"])


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.integers(0, 10_000), st.sampled_from(["filter", "neural"]), st.data())
def test_regressors_of_random_tasks_match_the_engine(seed, scheme, data):
    task = generate_task(seed, scheme, max_trial_length=3)
    assume(task.model.trial_length > 1)
    likelihood = build_random_likelihood(task, seed)
    all_names = list_specialized_regressors(likelihood.evaluator)
    names = data.draw(st.lists(st.sampled_from(all_names), min_size=4, max_size=12, unique=True))
    assume(compute_engine_fraction(likelihood.evaluator, *draw_points(likelihood), names) == 0)
    assert_matches_engine(likelihood, names)


@pytest.mark.parametrize("planning", [{"horizon": 2}, {"policies": "all"}])
def test_early_stopping_matches_the_engine(planning):
    likelihood = build_random_likelihood(make_balloon_task(step_count=2, **planning), 0)
    assert_matches_engine(likelihood)
    assert_matches_engine(likelihood, list_specialized_regressors(likelihood.evaluator))


def build_reversal_task(left_utility, hazard):
    def feedback(arm, better):
        chance = 0.8 if arm == better else 0.2
        return "none" if arm == "start" else {f"{arm} wins": chance, "loss": 1 - chance}

    model = na.Model(
        states={"arm": ["start", *ARMS], "better": ARMS},
        outcomes={"feedback": ["none", "loss", "left wins", "right wins"]},
        controls={"arm": ARMS},
        likelihood={"feedback": feedback},
        transitions={"arm": lambda action: action},
        initial={"arm": "start"},
        preferences={"feedback": {"left wins": left_utility, "right wins": 1}},
        carry_over={"better": [[1 - hazard, hazard], [hazard, 1 - hazard]]},
        trial_length=2,
    )
    return na.Task(model, parameters=na.Parameters(scheme="filter", action_precision=1))


def make_reversal_table(trial_counts=(60, 45)):
    rng, row_count = np.random.default_rng(1), sum(trial_counts)
    choice, won = rng.choice(ARMS, row_count), rng.random(row_count) < 0.6
    return pd.DataFrame(
        {
            "participant": np.repeat(range(len(trial_counts)), trial_counts),
            "choice": choice,
            "feedback": np.where(won, np.char.add(choice, " wins"), "loss"),
            "stake": rng.uniform(0, 2, row_count).round(1),
            "session": rng.choice(["a", "b"], row_count),
        }
    )


def compute_reversal_likelihood(rows, left_utilities, hazards):
    belief, total = 0.5, 0.0
    for index, (row, utility, hazard) in enumerate(zip(rows.itertuples(), left_utilities, hazards)):
        belief = belief * (1 - hazard) + (1 - belief) * hazard if index else belief
        chance = 0.2 + 0.6 * belief
        total += log_expit((chance * utility - (1 - chance)) * (1 if row.choice == "left" else -1))
        evidence = 0.8 if (row.choice == "left") == (row.feedback != "loss") else 0.2
        belief = belief * evidence / (belief * evidence + (1 - belief) * (1 - evidence))
    return total


@pytest.mark.parametrize(
    ("compute_utility", "engine_fraction_range"),
    [
        (lambda x, stake: stake ** math.exp(x) + np.tanh(x * stake) - abs(x - stake) / (2 + stake), (0, 0)),
        (lambda x, stake: expit(x * stake) + np.log1p(stake * x * x) + np.sqrt(stake + x**2), (0, 0)),
        (lambda x, stake: x * stake if stake > 1 else np.minimum(x, stake) * math.sin(stake), (0, 0)),
        (lambda x, stake: stake if x < 0.5 else x * stake, (0.1, 0.6)),
        (lambda x, stake: math.sin(x * stake), (1, 1)),
    ],
)
def test_formulas_of_parameters_and_conditions_match_the_filter(compute_utility, engine_fraction_range):
    def make_task(x, hazard, stake):
        return build_reversal_task(compute_utility(x, stake), hazard / (1 + stake))

    table = make_reversal_table((100, 90))
    likelihood = build_likelihood(make_task, table, {"x": Normal(0, 1), "hazard": LogitNormal(0.2)}, ["stake"])
    values, participant_index = draw_points(likelihood)
    expected = []
    for (x, hazard), participant in zip(values, participant_index):
        rows = table[table.participant == participant]
        utilities = [compute_utility(x, stake) for stake in rows.stake]
        expected.append(compute_reversal_likelihood(rows, utilities, hazard / (1 + rows.stake)))
    np.testing.assert_allclose(likelihood.compute_totals(values, participant_index), expected, rtol=1e-11)
    evaluator = likelihood.evaluator
    engine_fraction = compute_engine_fraction(evaluator, values, participant_index)
    assert evaluator.slow_path_reason is None
    assert engine_fraction_range[0] <= engine_fraction <= engine_fraction_range[1]


@pytest.mark.parametrize(("hazard_scales", "routine_count"), [((1, 1), 8), ((1, 0.5), 16)])
def test_text_conditions_multiply_routines_only_where_needed(hazard_scales, routine_count):
    def make_task(reward, hazard, session):
        return build_reversal_task(reward if session == "a" else -reward, hazard * hazard_scales[session == "a"])

    table, priors = make_reversal_table((120,)), {"reward": LogNormal(1), "hazard": LogitNormal(0.2)}
    likelihood = build_likelihood(make_task, table, priors, ["session"])
    assert_matches_engine(likelihood)
    assert len({*likelihood.evaluator.batches[0].programs[()]._program.call_routine[1:]}) == routine_count


@pytest.mark.parametrize("function", [np.expm1, np.log1p, np.tanh])
def test_formulas_keep_their_relative_precision_near_zero(function):
    def make_task(curvature, stake):
        return build_reversal_task(function(curvature * stake) / curvature, 0.2)

    table, curvatures = make_reversal_table((100,)), [1e-17, 1e-13, 1e-9, 1e-4, 0.3]
    likelihood = build_likelihood(make_task, table, {"curvature": LogNormal(1)}, ["stake"])
    points = np.array(curvatures)[:, None], np.zeros(len(curvatures), int)
    expected = [compute_reversal_likelihood(table, function(x * table.stake) / x, [0.2] * 100) for x in curvatures]
    assert compute_engine_fraction(likelihood.evaluator, *points) == 0
    np.testing.assert_allclose(likelihood.compute_totals(*points), expected, rtol=1e-11)


def test_paths_keep_their_own_carry_over_when_a_condition_cancels():
    def make_task(hazard, stake, session):
        return build_reversal_task(1, stake * (hazard / stake) * (0.5 if session == "a" else 0.9))

    table = make_reversal_table((120,)).assign(stake=lambda x: x.stake + 1)
    assert_matches_engine(build_likelihood(make_task, table, {"hazard": LogitNormal(0.2)}, ["stake", "session"]))


def test_parameters_by_level_match_the_engine():
    priors = {"left_utility": LogNormal(1, by="session"), "hazard": LogitNormal(0.2, by="session")}
    assert_matches_engine(build_likelihood(build_reversal_task, make_reversal_table(), priors))


@pytest.mark.parametrize("missed", ["forget", "pause"])
def test_blocks_and_missed_trials_match_the_engine(missed):
    def make_task(reward, hazard, stake):
        return build_reversal_task(reward * stake, hazard / (1 + stake))

    table = make_reversal_table((150, 70)).assign(run=np.arange(220) // 110)
    table.loc[[0, 7, 8, 109, 110, 219], ["choice", "feedback"]] = None
    priors = {"reward": LogNormal(1), "hazard": LogitNormal(0.2)}
    likelihood = build_likelihood(make_task, table, priors, ["stake"], missed=missed, block="run")
    assert_matches_engine(likelihood)
    assert_matches_engine(likelihood, list_specialized_regressors(likelihood.evaluator))


def test_refused_values_have_zero_likelihood():
    def make_task(hazard, stake):
        return build_reversal_task(1, hazard * (stake + 1))

    likelihood = build_likelihood(make_task, make_reversal_table(), {"hazard": LogNormal(0.1)}, ["stake"])
    totals = likelihood.compute_totals(np.array([[0.3], [0.4]]), np.zeros(2, int))
    assert np.isfinite(totals[0]) and totals[1] == -np.inf


def build_response_likelihood(response, trial_counts=(60, 45)):
    table, priors = make_reversal_table(trial_counts), {"left_utility": LogNormal(1), "hazard": LogitNormal(0.2)}
    table["y"] = np.random.default_rng(2).integers(1, 6, len(table))
    return build_likelihood(build_reversal_task, table, priors, responses=response and {"y": response}), table


def test_specialized_regressors_match_their_definitions():
    names = ["choice_entropy", "chosen_value", "feedback_surprise", "reward_prediction_error"]
    likelihood, table = build_response_likelihood(Linear(names), (60,))
    values, participant_index = draw_points(likelihood, 1)
    (utility, hazard), belief, expected = values[0, :2], 0.5, []
    for row in table.itertuples():
        is_left, has_won, chance = row.choice == "left", row.feedback != "loss", 0.2 + 0.6 * belief
        left_probability = expit(chance * utility - (1 - chance))
        win_probability, win_utility = (chance, utility) if is_left else (1 - chance, 1)
        surprise = -np.log(win_probability if has_won else 1 - win_probability)
        entropy = entr([left_probability, 1 - left_probability]).sum()
        value = win_probability * win_utility - np.log(2 + np.exp(utility) + np.exp(1))
        expected.append([entropy, value, surprise, (has_won - win_probability) * win_utility])
        evidence = 0.8 if is_left == has_won else 0.2
        belief = belief * evidence / (belief * evidence + (1 - belief) * (1 - evidence))
        belief = belief * (1 - hazard) + (1 - belief) * hazard
    quantities = likelihood.predict_quantities(values, participant_index, names)
    assert compute_engine_fraction(likelihood.evaluator, values, participant_index, names) == 0
    actual = [quantities[name][0, :, time] for name, time in zip(names, [0, 0, 1, 1])]
    np.testing.assert_allclose(np.transpose(actual), expected, rtol=1e-11)


def test_a_regressor_that_cannot_be_traced_runs_on_the_engine(monkeypatch):
    monkeypatch.setattr(regressor_table, "_compute_outcome_error", lambda _, x: x["policies"].posterior.values[..., 0])
    symbolic_regressors._trace_regressors.cache_clear()
    likelihood, _ = build_response_likelihood(Linear("feedback_outcome_error@0"))
    assert (
        compute_engine_fraction(likelihood.evaluator, *(points := draw_points(likelihood)), likelihood.regressors) == 1
    )
    assert np.isfinite(likelihood.compute_terms(*points)).all()
    symbolic_regressors._trace_regressors.cache_clear()


@pytest.mark.parametrize(
    "response",
    [
        None,
        ReactionTime("choice_entropy"),
        Linear(["better_update", "previous_reward_prediction_error"]),
        Poisson("expected_value"),
    ],
)
def test_a_point_does_not_depend_on_other_points_or_participants(response):
    likelihood, _ = build_response_likelihood(response, (300, 45, 4))
    values, participant_index = draw_points(likelihood, 120)
    together = likelihood.compute_terms(values, participant_index)
    for point, participant in enumerate(likelihood.participants):
        alone = Likelihood(likelihood.model_spec, [participant]).compute_terms(values[[point]], np.zeros(1, int))
        np.testing.assert_array_equal(alone[0], together[point, : len(participant)])


def test_a_likelihood_can_be_copied_after_use():
    priors = {"left_utility": LogNormal(1), "hazard": LogitNormal(0.2)}
    likelihood = build_likelihood(build_reversal_task, make_reversal_table(), priors)
    expected = likelihood.compute_terms(*(points := draw_points(likelihood)))
    np.testing.assert_array_equal(copy.deepcopy(likelihood).compute_terms(*points), expected)


@pytest.mark.parametrize(("output", "response"), [("log_probability", None), ("regressors", Linear("better_update"))])
def test_a_wrong_program_is_detected_at_the_estimates(monkeypatch, output, response):
    execute_program = virtual_machine.execute_program

    def execute_with_bias(program, registers, evaluation, *group_range):
        execute_program(program, registers, evaluation, *group_range)
        getattr(evaluation, output)[:] -= 1e-3

    likelihood, _ = build_response_likelihood(response)
    points = draw_points(likelihood, 2)
    likelihood.compute_terms(*points)
    assert likelihood.evaluator.verify_formulas(*points)
    monkeypatch.setattr(virtual_machine, "execute_program", execute_with_bias)
    assert not likelihood.evaluator.verify_formulas(*points)
