"""Fits of whole tasks, against independent likelihoods and known truths."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, logit

import neuro_aif as na
from neuro_aif.fitting import LogitNormal, LogNormal, Normal
from neuro_aif.fitting.individual import scheduling

bandit = na.tasks.bandit
TRUTH = {"reward": 4.0, "forgetting": 0.3, "habit": 1.5}


@pytest.fixture(scope="module")
def table():
    return na.fitting.simulate_choices(bandit, [TRUTH] * 2, trials=200, seed=1)


@pytest.fixture(scope="module")
def single_table(table):
    return table[table.participant == "0"]


def fit_quietly(*arguments, **options):
    return na.fit(*arguments, quiet=True, **options)


def compute_log_likelihood(data, task=bandit, values=TRUTH, **options):
    return fit_quietly(task, data, values, **options).table["log_likelihood"].sum()


def compute_reference_scores(trials, reward, forgetting, habit, pause=False):
    """The bandit's log-probability of each choice, written out without the engine."""
    counts, habits, scores = np.zeros((2, 2)), np.zeros(2), []
    rewards = np.broadcast_to(reward, len(trials))
    for choice, outcome, reward_value in zip(trials.choice, trials.reward, rewards):
        wins = (counts[:, 1] + 0.1) / (counts.sum(axis=1) + 0.2)
        logits, missed = reward_value * wins + np.log1p(habits), pd.isna(choice)
        if not (missed and pause):
            counts, habits = counts * (1 - forgetting), habits * 0.1
        scores.append(0 if missed else log_softmax(logits)[arm := int(choice == "arm 2")])
        if not missed:
            habits[arm] += habit
            counts[arm, int(outcome == "win")] += pd.notna(outcome)
    return np.array(scores)


def test_the_fit_is_the_mode_of_an_independent_posterior(single_table):
    priors = {"reward": LogNormal(3), "forgetting": LogitNormal(0.5), "habit": LogNormal(1)}
    row = fit_quietly(bandit, single_table, priors).table.iloc[0]

    def compute_negative_log_joint(z):
        return z @ z / 2 - compute_reference_scores(single_table, 3 * np.exp(z[0]), expit(z[1]), np.exp(z[2])).sum()

    best = minimize(compute_negative_log_joint, np.zeros(3))
    assert_allclose([np.log(row.reward / 3), logit(row.forgetting), np.log(row.habit)], best.x, atol=0.02)
    assert row.log_likelihood == pytest.approx(
        compute_reference_scores(single_table, row.reward, row.forgetting, row.habit).sum()
    )
    assert row.log_evidence == pytest.approx(-best.fun + np.linalg.slogdet(best.hess_inv)[1] / 2, abs=0.2)
    assert list(row.index[:6]) == [
        "participant",
        "scheme",
        "n_choices",
        "log_likelihood",
        "log_evidence",
        "reward",
    ]
    assert (row.scheme, row.n_choices, row.converged) == ("filter", 200, True)


@pytest.mark.parametrize("missed", ["forget", "pause"])
def test_missed_trials_and_missing_feedback(single_table, missed):
    incomplete = single_table.assign(
        choice=single_table.choice.mask(single_table.trial % 7 == 0),
        reward=single_table.reward.mask(single_table.trial % 5 == 0),
    )
    assert compute_log_likelihood(incomplete, missed=missed) == pytest.approx(
        compute_reference_scores(incomplete, **TRUTH, pause=missed == "pause").sum()
    )


def test_forced_choices_update_beliefs_but_are_not_scored(single_table):
    forced = (single_table.trial % 3 == 0).to_numpy()
    assert compute_log_likelihood(single_table.assign(told=forced), forced="told") == pytest.approx(
        compute_reference_scores(single_table, **TRUTH)[~forced].sum()
    )


def test_interleaved_blocks_of_unequal_length_have_separate_beliefs(single_table):
    blocks = single_table.assign(pair=np.where(single_table.trial % 3, "a", "b"))
    expected = sum(compute_reference_scores(subset, **TRUTH).sum() for _, subset in blocks.groupby("pair"))
    assert compute_log_likelihood(blocks, block="pair") == pytest.approx(expected)


def test_a_condition_can_vary_by_trial(single_table):
    staked = single_table.assign(stake=1 + single_table.trial % 4)
    actual = compute_log_likelihood(
        staked,
        lambda stake, **rest: bandit(reward=stake, **rest),
        {"forgetting": 0.3, "habit": 1.5},
        conditions=["stake"],
    )
    assert actual == pytest.approx(compute_reference_scores(single_table, staked.stake, 0.3, 1.5).sum())


def test_a_parameter_can_differ_by_session():
    sessions = na.fitting.simulate_choices(bandit, {"participant": ["off", "on"], "reward": [1.0, 8.0]}, trials=300)
    sessions = sessions.rename(columns={"participant": "drug"})
    row = fit_quietly(bandit, sessions, {"reward": LogNormal(3, by="drug")}, block="drug").table.iloc[0]
    assert row["reward[off]_high"] < 2 < 5 < row["reward[on]_low"]


def test_held_out_trials_are_predicted_and_do_not_affect_the_fit(single_table):
    row = fit_quietly(bandit, single_table, hold_out=0.25).table.iloc[0]
    assert row.reward == pytest.approx(fit_quietly(bandit, single_table[:150]).values()["reward"])
    held_out_scores = compute_reference_scores(single_table, row.reward, row.forgetting, row.habit)[150:]
    assert (row.n_held_out, row.held_out_log_likelihood) == (50, pytest.approx(held_out_scores.sum()))


def test_a_parameter_with_no_effect_keeps_its_prior_and_is_flagged(single_table):
    fits = fit_quietly(
        lambda reward, idle: bandit(reward=reward), single_table, {"reward": LogNormal(3), "idle": Normal(1, 2)}
    )
    row = fits.table.iloc[0]
    assert row.uninformed == "idle"
    assert (row.idle_low, row.idle_high) == pytest.approx((1 - 3.29, 1 + 3.29), abs=0.1)


def test_the_tutorials_exact_log_likelihood():
    trials = json.loads(gzip.decompress((Path(__file__).parents[1] / "data/tutorial_choices.json.gz").read_bytes()))
    outcomes, actions = (np.array(trials[key]) for key in ("outcomes", "actions"))
    columns = {f"choice_{step}": actions[:, 1, step] for step in range(2)}
    columns |= {f"{name}_{t}": outcomes[:, g, t] for g, name in enumerate(["hint", "reward"]) for t in range(3)}
    values = {"action_precision": 4, "reward": 6, "learning_rate": 0.5}
    values |= {"scheme": "spm", "time_constant": 12, "belief_reset": 1}
    actual = compute_log_likelihood(pd.DataFrame(columns), lambda reward: na.tasks.explore_exploit(reward), values)
    assert actual == pytest.approx(-9.182024, abs=1e-6)


@pytest.mark.parametrize("scheme", ["neural", "spm", "filter"])
def test_traces_and_their_table_score_as_the_simulation_did(scheme):
    values = {"action_precision": 2, "reward": 3, "occam_window": np.inf}
    task = na.tasks.tmaze(reward=3).replace(scheme=scheme, action_precision=2, occam_window=np.inf)
    traces = na.simulate(task, trials=12, agents=2, seed=0, record="behaviour")
    expected = float(traces["actions"].log_probability.sum())
    assert compute_log_likelihood(traces, na.tasks.tmaze, values, scheme=scheme) == pytest.approx(expected)


def test_an_open_ended_model_has_a_row_per_time():
    def make_task(reward):
        model = na.Model(
            states={"arm": ["left", "right"]},
            outcomes={"reward": ["loss", "win"]},
            controls={"arm": ["left", "right"]},
            likelihood={"reward": [[0.8, 0.2], [0.2, 0.8]]},
            likelihood_counts={"reward": np.ones((2, 2))},
            transitions={"arm": lambda action: action},
            preferences={"reward": {"win": reward}},
        )
        return na.Task(model, parameters=na.Parameters(scheme="filter", action_precision=1))

    rows = na.fitting.simulate_choices(make_task, {"reward": [2.0]}, trials=80)
    traces = na.replay(make_task(2.0), {"reward": [list(rows.reward)]}, {"arm": [list(rows.choice)]})
    expected = float(traces["actions"].log_probability.sum())
    assert compute_log_likelihood(rows, make_task, {"reward": 2.0}) == pytest.approx(expected)
    assert compute_log_likelihood(traces, make_task, {"reward": 2.0}) == pytest.approx(expected)


def test_the_default_action_precision_raises(single_table):
    with pytest.raises(na.InputError, match="action_precision of 512"):
        fit_quietly(na.tasks.tmaze, single_table, {"reward": LogNormal(3)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"priors": {"rewrd": LogNormal(3)}}, "Did you mean 'reward'"),
        ({"priors": {"reward": (1, 2)}}, "must be like LogNormal"),
        ({"priors": {"forgetting": Normal(1.5)}}, r"At forgetting=.*between 0 and 1"),
        ({"free": ["habbit"]}, "Did you mean 'habit'"),
        ({"fixed": {"learning_rate": 0.5}}, "array by array"),
        ({"choice": "choise"}, "Did you mean 'choice'"),
        ({"blok": "pair"}, "Did you mean 'block'"),
    ],
)
def test_invalid_arguments_raise(single_table, options, message):
    with pytest.raises(na.InputError, match=message):
        fit_quietly(bandit, single_table, **options)


def test_one_failed_fit_does_not_affect_the_others(table, tmp_path):
    absent = table.assign(choice=table.choice.mask(table.participant == "0"), participant="=" + table.participant)
    with pytest.warns(UserWarning, match="failed for '=0'"):
        fits = fit_quietly(bandit, absent)
    assert fits.participants == ["=1"] and "no choice to score" in fits.failures["=0"]
    fits.save(tmp_path / "fits.csv")
    saved = pd.read_csv(tmp_path / "fits.csv")
    assert saved.participant.tolist() == ["'=0", "'=1"] and saved.log_evidence.isna().tolist() == [
        True,
        False,
    ]


def test_a_cohort_resumes_but_never_from_other_settings(table, single_table, tmp_path, monkeypatch):
    expected_table = fit_quietly(bandit, table).table
    fit_quietly(bandit, single_table, keep=tmp_path)
    fitted, fit_batch = [], scheduling.fit_batch
    monkeypatch.setattr(scheduling, "fit_batch", lambda job: fitted.extend(p.name for p in job[1]) or fit_batch(job))
    assert_frame_equal(fit_quietly(bandit, table, keep=tmp_path).table, expected_table)
    assert fitted == ["1"]
    fit_quietly(bandit, single_table, keep=tmp_path, fixed={"prior_count": 1})
    fit_quietly(bandit, single_table[1:], keep=tmp_path)
    assert fitted == ["1", "0", "0"]
    for entry in tmp_path.iterdir():
        entry.write_text('{"format_version": 99}')
    with pytest.raises(na.InputError, match="format is 99"):
        fit_quietly(bandit, single_table, keep=tmp_path)


def test_regressors_and_traces_follow_the_table(single_table):
    fits = fit_quietly(bandit, single_table.assign(pair=single_table.trial % 2), block="pair")
    actual = na.fitting.regressors(fits)
    expected = compute_reference_scores(single_table[1::2], **fits.values())
    assert_allclose(actual.log_probability[1::2], expected, atol=1e-9)
    assert na.fitting.regressors(fits, scheme="neural").dopamine.notna().all()
    traces = na.fitting.traces_at_fit(fits, scheme="neural")
    assert traces["states/place"].firing_rate.sel(agent="0").sizes["trial"] == 100


def test_laplace_agrees_with_mcmc(single_table):
    fits = fit_quietly(bandit, single_table)
    samples = na.fitting.sample(fits, draws=600, chains=32)
    assert samples["posterior"].reward.dims == ("chain", "draw", "participant")
    exact, row = na.fitting.diagnose(samples).loc["0"], fits.table.iloc[0]
    assert exact.mixed.all()
    for name, prior in fits.candidate.priors.items():
        actual = prior.to_unconstrained([row[name], row[f"{name}_low"], row[f"{name}_high"]])
        expected = prior.to_unconstrained(exact.loc[name, ["median", "low", "high"]].to_numpy(float))
        assert_allclose(actual, expected, atol=0.15 * (expected[2] - expected[1]))


def test_a_checkpoint_is_stale_if_the_task_changed_only_at_its_mode(single_table, tmp_path):
    def make_capped_task(cap):
        return lambda reward: bandit(reward=min(reward, cap))

    priors = {"reward": LogNormal(0.5, 0.3)}
    before = fit_quietly(make_capped_task(np.inf), single_table, priors, keep=tmp_path).values()["reward"]
    after = fit_quietly(make_capped_task(0.95 * before), single_table, priors, keep=tmp_path)
    assert_frame_equal(after.table, fit_quietly(make_capped_task(0.95 * before), single_table, priors).table)


def make_designed_task(reward):
    """Forced choices, then a limited offer, then test trials."""
    worlds = {
        0: na.World(actions=["arm 2"]),
        4: na.World(available=["arm 1", "arm 3"]),
        12: na.World(learning=False),
        20: na.World(),
    }
    return bandit(arms=3, reward=reward).replace(world=worlds)


def test_the_design_of_a_simulation_reaches_the_fit():
    traces = na.simulate(make_designed_task(3), trials=30, agents=2, seed=0, record="behaviour")
    expected = float(traces["actions"].log_probability[:, 4:].sum())
    assert compute_log_likelihood(traces, make_designed_task, {"reward": 3}) == pytest.approx(expected)
    assert fit_quietly(make_designed_task, traces.sel(agent=1), {"reward": 3}).table.n_choices.tolist() == [26]

    rows = na.fitting.simulate_choices(make_designed_task, {"reward": 3}, trials=30)
    worlds = make_designed_task(3).worlds(30)
    forced_worlds = [
        na.World(
            actions=[row.choice],
            outcomes={"reward": [None, row.reward]},
            available=world.available,
            learning=world.learning,
        )
        for row, world in zip(rows.itertuples(), worlds)
    ]
    replayed = na.simulate(make_designed_task(3).replace(world=forced_worlds), trials=30, seed=0, record="behaviour")
    assert compute_log_likelihood(rows, make_designed_task, {"reward": 3}) == pytest.approx(
        float(replayed["actions"].log_probability[4:].sum())
    )


def make_cue_hierarchy(clarity=0.8, reward=2.0, scheme="filter"):
    """A lower level glimpses a cue to the arm that pays."""
    sides = ["left", "right"]
    lower_model = na.Model(
        states={"cue": sides},
        outcomes={"glimpse": sides},
        likelihood={"glimpse": [[clarity, 1 - clarity], [1 - clarity, clarity]]},
        trial_length=2,
    )
    upper_model = na.Model(
        states={"arm": ["start", *sides], "better": sides},
        outcomes={"cue": sides, "reward": ["none", "loss", "win"]},
        controls={"arm": sides},
        likelihood={
            "cue": lambda better: better,
            "reward": lambda arm, better: "none" if arm == "start" else "win" if arm == better else "loss",
        },
        transitions={"arm": lambda action: action},
        initial={"arm": "start"},
        preferences={"reward": {"win": reward}},
        trial_length=2,
    )
    parameters = na.Parameters(scheme=scheme, action_precision=1, stop_entropy=0)
    return na.Task(upper_model, None, parameters, na.Task(lower_model, None, parameters), {"cue": "cue"})


@pytest.mark.parametrize("scheme", ["filter", "neural"])
def test_a_hierarchy_scores_as_its_simulation_did(scheme):
    traces = na.simulate(make_cue_hierarchy(scheme=scheme), trials=20, agents=2, seed=0, record="behaviour")
    expected = float(traces["actions"].log_probability.sum())
    assert compute_log_likelihood(traces, make_cue_hierarchy, {"clarity": 0.8}, scheme=scheme) == pytest.approx(
        expected
    )


def test_a_number_of_a_lower_level_is_estimated():
    traces = na.simulate(
        [make_cue_hierarchy(0.55, 4), make_cue_hierarchy(0.9, 4)], trials=60, seed=0, record="behaviour"
    )
    fits = fit_quietly(make_cue_hierarchy, traces, {"clarity": LogitNormal(0.75, 1.5, low=0.5), "reward": 4}, starts=1)
    assert (fits.table.clarity_low < [0.55, 0.9]).all() and (fits.table.clarity_high > [0.55, 0.9]).all()
    assert fits.table.clarity_high[0] < fits.table.clarity[1]
    assert na.fitting.regressors(fits).log_probability.sum() == pytest.approx(fits.table.log_likelihood.sum())


def test_recovery_simulates_the_lower_level_too():
    priors = {"reward": LogNormal(100, 0.01), "clarity": 0.8}
    for participant in na.fitting.recover(
        make_cue_hierarchy, priors, people=3, trials=30
    ).fits.cohort.participants.values():
        glimpses = participant.lower[0].outcomes[:, 0, :, 0]
        agree = glimpses[:, 0] == glimpses[:, 1]
        assert agree.sum() > 10 and (participant.actions[agree, 0] == glimpses[agree, 0]).all()


def test_traces_reject_unknown_keywords():
    traces = na.simulate(bandit(), trials=5, seed=0, record="behaviour")
    assert na.fit(bandit, traces, TRUTH, progress=False).table.n_choices[0] == 5
    with pytest.raises(na.InputError, match="Did you mean 'hold_out'"):
        fit_quietly(bandit, traces, holdout=0.2)
    with pytest.raises(na.InputError, match="traces have none"):
        fit_quietly(bandit, traces, block="pair")


def test_free_overrides_a_number_among_the_priors(single_table):
    assert list(fit_quietly(bandit, single_table, TRUTH, free=["habit"]).values()) == ["habit"]


def test_arguments_that_would_be_ignored_raise(table, single_table):
    fits = fit_quietly(bandit, single_table, TRUTH)
    steps = na.fitting.simulate_choices(na.tasks.two_step, {"reward": 3}, trials=20)
    for message, call in {
        "within a participant": lambda: fit_quietly(
            bandit, table.assign(sex=table.participant), {"reward": LogNormal(3, by="sex")}
        ),
        "cannot also be free": lambda: fit_quietly(bandit, single_table.assign(habit=1), TRUTH, conditions="habit"),
        "step by step": lambda: fit_quietly(na.tasks.two_step, steps, free=["action_precision"]),
        "omit priors": lambda: na.fitting.recover(fits, trials=50),
        "Unknown condition": lambda: fits.task(stake=2),
        "saved table lacks the posteriors": lambda: na.fitting.group_effects(fits.table),
        "by name": lambda: na.fitting.compare([fits, fits]),
        "must be a dictionary": lambda: fit_quietly(bandit, single_table, ["reward"]),
    }.items():
        with pytest.raises(na.InputError, match=message):
            call()


def test_evidence_from_another_program_needs_no_checksum(table):
    fits = fit_quietly(bandit, table, TRUTH)
    external_table = fits.table[["participant", "n_choices"]].assign(log_evidence=-200.0)
    assert na.fitting.compare({"ours": fits, "theirs": external_table}).table.best_for["ours"] == 2


def test_real_data_reach_a_hierarchy_through_a_replay():
    glimpses = np.random.default_rng(0).integers(0, 2, (6, 2, 1, 2))
    outcomes = {"cue": [[None, None]] * 6, "reward": [["none", "win"]] * 5 + [["none", None]]}
    actions = {"arm": [["left"], ["right"]] * 2 + [["left"], [None]]}
    glimpses[5, 1] = -1
    traces = na.replay(make_cue_hierarchy(), outcomes, actions, lower={"outcomes": glimpses}, record="behaviour")
    other = na.replay(make_cue_hierarchy(0.6), outcomes, actions, lower={"outcomes": glimpses}, record="behaviour")
    assert compute_log_likelihood(traces, make_cue_hierarchy, {"clarity": 0.6}) == pytest.approx(
        float(other["actions"].log_probability.sum())
    )
