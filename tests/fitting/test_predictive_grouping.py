"""Predictive checks that split by a column and align on events, against answers known by construction."""

import shlex

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import neuro_aif as na
from neuro_aif import fitting
from neuro_aif.cli import app

REVERSALS = [(10, 22), (14, 30), (7, 19), (12, 26)]
ARMS = np.array(["arm 1", "arm 2"])


def make_trials():
    """Pairs of participants on mirrored schedules, who switch one trial after each reversal."""
    tables = []
    for index in range(2 * len(REVERSALS)):
        is_reversal = np.isin(np.arange(40), REVERSALS[index // 2])
        best = (index + is_reversal.cumsum()) % 2
        choice = np.r_[best[0], best[:-1]]
        columns = {"participant": f"p{index}", "schedule": "AB"[index % 2], "best": ARMS[best], "flip": is_reversal}
        columns |= {"choice": ARMS[choice], "reward": np.where(choice == best, "win", "loss")}
        tables.append(pd.DataFrame(columns | {"rt": 0.5 + 0.4 * np.roll(is_reversal, 1) + 0.1 * (index % 2)}))
    return pd.concat(tables, ignore_index=True)


def fit_trials(trials, **options):
    options = {"participant": "participant", "choice": "choice", "reward": "reward", "quiet": True} | options
    return na.fit(na.tasks.bandit, trials, {"reward": fitting.LogNormal(4), "forgetting": 0.9, "habit": 0}, **options)


@pytest.fixture(scope="module")
def fits():
    return fit_trials(make_trials())


def select_first_arm(curves, level):
    return curves.choices.loc[level].xs("arm 1", level="choice").sort_index()


def test_a_split_separates_schedules_that_average_to_a_flat_line(fits):
    assert_allclose(fitting.predictive_curves(fits).choices.observed, 0.5)
    curves = fitting.predictive_curves(fits, by="schedule")
    assert curves.choices.index.names == ["schedule", "trial", "choice"]
    trials = make_trials().assign(trial=np.tile(np.arange(40) // 2 * 2 + 1.5, 8))
    expected = trials.choice.eq("arm 1").groupby([trials.schedule, trials.trial]).mean()
    for level in "AB":
        assert_allclose(select_first_arm(curves, level).observed, expected[level])
        assert curves.repeats.loc[level].observed.to_dict() == {"reward: loss": 0, "reward: win": 1}


def test_aligned_curves_step_one_trial_after_the_reversal(fits):
    curves = fitting.predictive_curves(fits, align_changes="best", window=(3, 4), draws=100)
    curve = select_first_arm(curves, "arm 1")
    assert curve.observed.to_dict() == {lag: float(lag > 0) for lag in range(-3, 5)}
    assert_allclose(select_first_arm(curves, "arm 2").observed, 1 - curve.observed)

    trials = make_trials()
    probability = np.exp(fitting.regressors(fits).log_probability.to_numpy())
    probability = np.where(trials.choice == "arm 1", probability, 1 - probability)
    events = np.flatnonzero(trials.flip & (trials.best == "arm 1"))
    assert_allclose(curve.predicted, [probability[events + lag].mean() for lag in curve.index], atol=0.04)
    pd.testing.assert_frame_equal(
        fitting.predictive_curves(fits, align="flip", by="best", window=(3, 4), draws=100).choices, curves.choices
    )


def test_free_running_agents_cannot_anticipate_the_reversal(fits):
    curve = select_first_arm(fitting.predictive_curves(fits, align_changes="best", free_running=True), "arm 1")
    assert curve.predicted.loc[-3:-1].max() < 0.3
    assert curve.predicted.loc[3:6].min() > 0.7


def test_a_window_ends_at_adjacent_events_and_blocks():
    trials = make_trials().query("participant == 'p0'").assign(run=np.arange(40) // 22)
    curves = fitting.predictive_curves(fit_trials(trials, block="run"), align_changes="best", window=(50, 50))
    assert sorted(select_first_arm(curves, "arm 2").index) == list(range(-10, 12))
    assert list(curves.choices.index.unique("best")) == ["arm 2"]  # the second reversal starts a new block


def test_responses_are_split_and_aligned():
    fits = fit_trials(make_trials(), responses={"rt": fitting.ReactionTime()})
    table = fitting.predicted_responses(fits, by="schedule", align="flip", window=(1, 2))
    assert_allclose(table.loc["A", "rt", "lag"].observed, [0.5, 0.5, 0.9, 0.5])
    assert_allclose(table.loc["B", "rt", "quantile"].observed, 0.6)


def test_the_report_of_the_command_draws_the_aligned_curves(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_trials().head(80).to_csv("trials.csv", index=False)
    figures = []
    monkeypatch.setattr("neuro_aif.plots.fit_report._render_image", lambda figure, _: figures.append(figure) or "")
    command = shlex.split("fit bandit trials.csv --participant participant --choice choice --reward reward --starts 1")
    CliRunner().invoke(app, [*command, "--align-changes", "best"], catch_exceptions=False)
    ax = figures[1].axes[0]
    assert (ax.get_title("left"), ax.get_xlabel()) == ("Choices, best = arm 1", "Trials from a change of best")
    assert ax.lines[1].get_ydata()[4:7].tolist() == [0, 0, 1]  # observed, at the lags -1, 0 and 1
    with pytest.raises(na.InputError, match="true or false"):
        CliRunner().invoke(app, [*command, "--align", "best", "--dry-run"], catch_exceptions=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "schedul"}, "Did you mean 'schedule'"),
        ({"by": ["schedule"]}, "one column"),
        ({"align": "best"}, "align_changes='best'"),
        ({"align_changes": "schedule"}, "never changes"),
        ({"align": "flip", "align_changes": "best"}, "not both"),
        ({"align": "flip", "window": (-5, 5)}, "before the event"),
        ({"align": "flip", "window": 5}, "two trial counts"),
    ],
)
def test_invalid_groupings_raise_specific_errors(fits, options, message):
    with pytest.raises(na.InputError, match=message):
        fitting.predictive_curves(fits, **options)


def test_the_axis_says_when_trials_are_counted_within_blocks(fits):
    blocked_fits = fit_trials(make_trials().assign(run=np.arange(320) // 20 % 2), block="run")
    for result, expected in (fits, "Trial"), (blocked_fits, "Trial within block"):
        figure = na.plots.fitting.predictions(fitting.predictive_curves(result, draws=5))
        assert figure.axes[0].get_xlabel() == expected


def test_blocks_of_one_trial_have_no_repeats():
    trials = make_trials().groupby("participant").head(4).assign(block=lambda table: table.index)
    curves = fitting.predictive_curves(fit_trials(trials, block="block"))
    assert curves.repeats.empty and curves.choices.observed.tolist() == [0.5, 0.5]
    assert len(na.plots.fitting.predictions(curves).axes) == 1


def test_repeats_are_labelled_by_each_graded_reward():
    trials = make_trials()
    trials["reward"] = np.where(trials.reward == "win", 79, 21)
    curves = fitting.predictive_curves(na.fit(na.tasks.graded_bandit, trials, quiet=True))
    assert curves.repeats.observed.tolist() == [0, 1]  # they shift after each low reward, and stay after each high one
