"""Every table that we write is read back, and results join to the user's table exactly."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import neuro_aif as na
from tests.helpers.tables import CLEAN, SAMPLES, TWO_PARTICIPANTS, WITH_MISSES, read_dataset, read_trials

VALUES = {"reward": 3, "forgetting": 0.2, "habit": 1}
NUMBERS = np.flatnonzero(np.arange(90) % 3)


def fit_quietly(data, task=na.tasks.bandit, values=VALUES, **options):
    return na.fit(task, data, values, quiet=True, **options)


def replay_log_probabilities(table):
    """Replay `table` from arrays, which bypasses the table reader."""
    outcomes = {"place": [[0, choice] for choice in table.choice], "reward": [[0, r + 1] for r in table.reward]}
    traces = na.replay(na.tasks.bandit(**VALUES), outcomes, {"place": [[choice - 1] for choice in table.choice]})
    return traces["actions"].log_probability.values.ravel()


@pytest.fixture
def table():
    subset = {"participant": np.repeat([7, 12], 60), "trial": np.tile(NUMBERS, 2), "onset": np.tile(NUMBERS, 2) * 2.5}
    expected = np.concatenate([replay_log_probabilities(rows) for _, rows in TWO_PARTICIPANTS.groupby("participant")])
    return TWO_PARTICIPANTS.assign(**subset, expected=expected).set_axis(np.arange(120) * 3 + 5)


def test_regressors_join_on_the_index_or_on_trial_numbers(table, tmp_path):
    table.to_csv(tmp_path / "data.csv", index=False)
    mixed = table.sample(frac=1, random_state=0)
    for data, frame in (mixed, mixed), (tmp_path / "data.csv", pd.read_csv(tmp_path / "data.csv")):
        actual = na.fitting.regressors(fits := fit_quietly(data, trial="trial"))
        assert len(frame.merge(fits.table[["participant", "log_evidence"]])) == 120
        pd.testing.assert_frame_equal(actual.loc[frame.index, frame.columns], frame)
        assert_allclose(actual.log_probability, actual.expected, atol=1e-9)
        merged = frame.merge(actual[["participant", "trial", "log_probability"]], validate="1:1")
        assert len(merged) == 120 and np.allclose(merged.log_probability, merged.expected)
    assert actual.model_choice.str[-1].astype(int).equals(actual.choice)


def test_traces_have_the_users_trial_numbers(table, tmp_path):
    subset = table[table.participant == 12]
    traces = na.fitting.traces_at_fit(fit_quietly(table), 12)
    assert_allclose(
        traces["actions"].log_probability.sel(trial=subset.trial.values, step=0), subset.expected, atol=1e-9
    )
    na.save(traces, tmp_path / "traces.nc")
    assert_array_equal(na.load(tmp_path / "traces.nc")["actions"].row, subset.index)
    assert na.behaviour_table(traces).trial.unique().tolist() == subset.trial.tolist()

    fits = fit_quietly(subset.assign(pair=subset.trial % 4 == 0), block="pair")
    actual = na.fitting.traces_at_fit(fits)["actions"].log_probability.to_dataframe().dropna()
    joined = na.fitting.regressors(fits).merge(actual, left_on="trial", right_on="trial_number")
    assert len(joined) == 60 and np.allclose(joined.log_probability_x, joined.log_probability_y)


def test_figures_of_a_replay_name_its_blocks(table, tmp_path):
    subset = table[table.participant == 12][:12]
    fits = fit_quietly(subset.assign(pair=np.arange(12) % 2), block="pair")
    na.save(na.fitting.traces_at_fit(fits, scheme="neural"), tmp_path / "traces.nc")
    traces = na.load(tmp_path / "traces.nc")
    assert na.plots.session(traces, agent="1").texts[0].get_text() == "Session (block 1)"
    figure = na.plots.signals.erp(traces, modality="reward")
    assert "Mean ± SEM of 2 blocks" in figure.axes[0].get_legend_handles_labels()[1]


def test_a_replay_skips_the_trials_that_only_others_have(table):
    table = table.assign(trial=table.trial + (table.participant == 7))
    actual = na.replay(na.tasks.bandit(**VALUES), table)["actions"].log_probability.sel(step=0).to_series()
    assert_allclose(actual.loc[list(zip(table.participant, table.trial))], table.expected, atol=1e-9)


@pytest.mark.parametrize(
    ("task", "fixed"), [("bandit", {"arms": 3}), ("reversal", {"cue": True}), ("two_step", {}), ("explore_exploit", {})]
)
def test_fit_and_replay_take_each_others_tables(task, fixed, tmp_path):
    make_task = getattr(na.tasks, task)
    values = {"reward": 2, "scheme": "filter"} | ({"action_precision": 2} if task == "explore_exploit" else {})
    choices = na.fitting.simulate_choices(
        make_task, {"reward": [2, 2]}, trials=40, fixed=fixed | {k: x for k, x in values.items() if k != "reward"}
    )
    fits = fit_quietly(choices, make_task, values, fixed=fixed)
    traces = na.replay(fits.task("0"), choices, record="behaviour")
    expected = traces["actions"].log_probability.sum(["trial", "step"])
    na.behaviour_table(traces).to_csv(tmp_path / "times.csv", index=False)
    na.fitting.regressors(fits).to_csv(tmp_path / "regressors.csv", index=False)
    for data in choices, na.behaviour_table(traces), tmp_path / "times.csv", tmp_path / "regressors.csv":
        assert_allclose(fit_quietly(data, make_task, values).table.log_likelihood, expected, atol=1e-9)


def test_labels_that_differ_by_a_space_stay_apart(tmp_path):
    labels = ["a", "a ", " a", "A"]
    model = na.Model(states={"s": labels}, outcomes={"o": labels}, likelihood={"o": np.eye(4)}, trial_length=2)
    traces = na.simulate(model, 20, seed=0, record="behaviour")
    na.behaviour_table(traces).to_csv(tmp_path / "times.csv", index=False)
    for data in na.behaviour_table(traces), tmp_path / "times.csv":
        assert_array_equal(na.replay(model, data)["outcomes/o"].observed, traces["outcomes/o"].observed)


def test_events_are_taken_by_nilearn_as_they_are(tmp_path, recwarn):
    fits = fit_quietly(SAMPLES / "bids")
    paths = na.fitting.write_events(fits, tmp_path)
    assert sorted(p.relative_to(tmp_path) for p in paths) == sorted(
        p.relative_to(SAMPLES / "bids") for p in (SAMPLES / "bids").rglob("*.tsv")
    )
    events, subset = (
        pd.read_csv(paths[3], sep="\t"),
        na.fitting.regressors(fits).query("participant == 'p2' and run == '02'"),
    )
    surprise = events[events.trial_type == "reward_surprise"]
    assert_array_equal(surprise[["onset", "duration"]], subset[["onset", "duration"]])
    assert_allclose(surprise.modulation, subset.reward_surprise - subset.reward_surprise.mean(), atol=1e-12)
    with pytest.raises(na.InputError, match="one of the files that were fitted"):
        na.fitting.write_events(fits, SAMPLES / "bids")
    first_level = pytest.importorskip("nilearn.glm.first_level")
    recwarn.clear()
    design = first_level.make_first_level_design_matrix(np.arange(0, 160, 2.0), events, drift_model=None)
    assert list(design) == ["choice", "choice_entropy", "reward_surprise", "constant"] and not recwarn


def test_constant_regressors_warn_only_when_asked_for_by_name(tmp_path, recwarn):
    fits = fit_quietly(SAMPLES / "bids")
    recwarn.clear()
    table = na.fitting.regressors(fits)
    na.fitting.write_events(fits, tmp_path, ["choice_entropy"])
    assert not recwarn and "place_surprise" in table.attrs["constant"]
    assert all(table[name].nunique() == 1 for name in table.attrs["constant"])
    with pytest.warns(na.signals.ConstantSignal, match="place_surprise is constant") as caught:
        na.fitting.write_events(fits, tmp_path, ["choice_entropy", "place_surprise"])
    assert [warning.filename for warning in caught] == [__file__]


def test_events_lie_at_their_own_onsets_in_their_own_runs(tmp_path):
    onsets = WITH_MISSES.index % 30 * 8.0
    fits = fit_quietly(WITH_MISSES.assign(scan=WITH_MISSES.index // 30 + 1, onset=onsets, feedback_onset=onsets + 3))
    with pytest.raises(na.InputError, match="row 30: the onsets start again"):
        na.fitting.write_events(fits, tmp_path)
    paths = na.fitting.write_events(fits, tmp_path, ["utility", "reward_surprise"], run="scan", task="arms")
    assert paths[1] == tmp_path / "sub-p1" / "func" / "sub-p1_task-arms_run-2_events.tsv"
    events = pd.read_csv(paths[1], sep="\t")
    lags = (events.onset % 8).groupby(events.trial_type).agg(set).to_dict()
    assert lags == {"choice": {0}, "missed": {0}, "utility": {0}, "outcome": {3}, "reward_surprise": {3}}
    assert events.onset[events.trial_type == "missed"].tolist() == [0, 232]


def build_listening_task(clarity=0.8, glimpses=1):
    """Three tones, and after the second a report of which kind of sequence it is."""
    tones = ["low", "high"]
    hearing = na.Model(
        states={"tone": tones},
        outcomes={"heard": tones},
        likelihood={"heard": [[clarity, 1 - clarity], [1 - clarity, clarity]]},
        trial_length=glimpses,
    )
    judging = na.Model(
        states={"said": ["wait", *tones], "kind": tones},
        outcomes={"tone": tones, "reward": ["none", "loss", "win"]},
        controls={"said": ["wait", *tones]},
        likelihood={
            "tone": lambda kind: {tone: 0.8 if tone == kind else 0.2 for tone in tones},
            "reward": lambda said, kind: "none" if said == "wait" else "win" if said == kind else "loss",
        },
        transitions={"said": lambda action: action},
        initial={"said": "wait"},
        preferences={"reward": {"win": 3}},
        policies=[["wait", tone] for tone in tones],
        trial_length=3,
    )
    parameters = na.Parameters(scheme="filter", action_precision=1, stop_entropy=0)
    return na.Task(judging, None, parameters, na.Task(hearing, None, parameters), {"tone": "tone"})


@pytest.mark.parametrize("glimpses", [1, 2])
def test_two_levels_from_a_table(glimpses):
    traces = na.simulate(build_listening_task(0.8, glimpses), 15, agents=2, seed=0, record="behaviour")
    table = traces["lower/outcomes/heard"].observed.to_series().map({0: "low", 1: "high"}).reset_index(name="sound")
    ends = na.behaviour_table(traces).groupby(["agent", "trial"], as_index=False)[["action", "reward"]].last()
    table = table.merge(ends).rename(columns={"agent": "subject", "trial": "sequence", "action": "choice"})
    options = {"trial": "sequence", "heard": "sound", "lower": {"trial": "upper_time"} if glimpses > 1 else {}}
    expected = traces["actions"].log_probability.sum(["trial", "step"])
    for data in table, table.assign(choice=table.choice.mask(table.upper_time < 2)):
        fits = fit_quietly(data, build_listening_task, {"clarity": 0.8, "glimpses": glimpses}, **options)
        assert_allclose(fits.table.log_likelihood, expected, atol=1e-9)
        replayed_traces = na.replay(build_listening_task(0.8, glimpses), data, **options)
        assert_allclose(replayed_traces["actions"].log_probability, traces["actions"].log_probability, atol=1e-9)
    other = fit_quietly(table, build_listening_task, {"clarity": 0.6, "glimpses": glimpses}, **options)
    assert abs(other.table.log_likelihood - expected).min() > 0.1
    with pytest.raises(na.InputError, match="more rows than the"):
        fit_quietly(
            table.assign(sequence=table.sequence // 2, upper_time=0),
            build_listening_task,
            {"glimpses": glimpses},
            **options,
        )


def test_a_participant_keeps_their_own_rows_however_they_were_coded():
    participant = read_dataset(SAMPLES / "reward_on_next_row.csv").participants["p1"]
    assert participant.rows.index.tolist() == participant.rows.trial_index.tolist() == list(range(1, 180, 3))
    assert participant.get_numbers("reward").tolist() == CLEAN.reward.tolist()
    assert read_trials(participant.rows) == read_trials(CLEAN)
