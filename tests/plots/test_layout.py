"""Widths, labels, panel letters and true states in the default figures."""

import io
import itertools
import xml.etree.ElementTree as xml

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import neuro_aif as na
from neuro_aif.plots.labels import resolve_parameter
from neuro_aif.plots.true_states import mark_true_factors

LONG_NAMES = [f"a long and descriptive name for state {i}" for i in range(20)]


@pytest.fixture(scope="module")
def traces():
    model = na.Model(
        states={"a factor with a long name": LONG_NAMES}, likelihood=[0.8 * np.eye(20) + 0.01], trial_length=2
    )
    return na.simulate(model, 3, agents=2, seed=0)


def make_responses():
    index = pd.MultiIndex.from_product([["rt"], ["choice_entropy", "quantile"], [0.1, 0.9]])
    table = pd.DataFrame({"observed": 1.0, "predicted": 1.1, "low": 0.9, "high": 1.2}, index)
    table.attrs = {"interval": 0.9, "units": {"rt": "ms"}}
    return table


def render_texts(figure):
    """Save `figure` as SVG, and return the texts in the file."""
    figure.savefig(buffer := io.BytesIO(), format="svg")
    return [text.text for text in xml.fromstring(buffer.getvalue()).findall(".//{*}text")]


@pytest.mark.parametrize(("width", "millimetres"), [("single", 89), ("double", 183)])
@pytest.mark.parametrize("name", ["overview", "responses"])
def test_text_is_legible_on_the_page_and_never_overlaps(traces, monkeypatch, name, width, millimetres):
    with na.plots.configure_figures(width):
        figure = na.plots.overview(traces) if name == "overview" else na.plots.fitting.responses(make_responses())
    assert 25.4 * figure.get_figwidth() == pytest.approx(millimetres)
    drawn, draw_text = {}, Text.draw

    def record_text(text, renderer):
        draw_text(text, renderer)
        if text.get_visible() and text.get_text():
            drawn[text] = text.get_window_extent(renderer)

    monkeypatch.setattr(Text, "draw", record_text)
    figure.savefig(io.BytesIO(), format="raw", dpi=figure.dpi)
    assert min(text.get_fontsize() for text in drawn) >= 6
    assert [
        text for text, box in drawn.items() if not all(figure.bbox.contains(*point) for point in box.get_points())
    ] == []
    assert [
        (a, b) for a, b in itertools.combinations(drawn, 2) if drawn[a].padded(-1).overlaps(drawn[b].padded(-1))
    ] == []


def test_panels_are_lettered_and_bands_and_units_are_stated():
    texts = render_texts(na.plots.fitting.responses(make_responses()))
    assert {"a", "b", "90% posterior predictive interval", "Choice entropy", "Median (ms)"} <= set(texts)
    with na.plots.configure_figures(panel_letters=False):
        assert "a" not in render_texts(na.plots.fitting.responses(make_responses()))


def test_labels_are_replaced_only_inside_the_block(traces):
    labels = {"a factor with a long name": "$cost$", "Time (s)": "Zeit", "Phasic": "x"}
    with na.plots.configure_figures(labels=labels), na.plots.configure_figures("single"):
        assert {"Firing rates: $cost$ (agent 0)", "Zeit"} <= set(
            render_texts(na.plots.signals.firing_rates(traces.sel(trial=[0])))
        )
    assert "a factor with a long name" in na.plots.signals.firing_rates(traces).axes[0].get_title("left")


def test_parameter_names_are_readable():
    expected = {"action_precision": "Action precision", "rt_on_choice_entropy": "RT on choice entropy", "k": "k"}
    expected |= {"reward[drug_A]": "Reward, drug_A", "beta": "β", "pH": "pH"}
    assert {name: resolve_parameter(name) for name in expected} == expected
    with na.plots.configure_figures(labels={"reward": "ρ", "pre": "baseline"}):
        assert resolve_parameter("reward[pre]") == "ρ, baseline"


def test_a_diagram_exceeds_the_page_rather_than_become_illegible():
    with na.plots.configure_figures("single"), pytest.warns(UserWarning, match="below 5 points at 89 mm"):
        assert 25.4 * na.plots.bayesian_network(na.tasks.tmaze()).get_figwidth() > 89


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"width": "singel"}, "Did you mean 'single'"),
        ({"width": 3.5}, "width in mm"),
        ({"labels": ["a"]}, "dictionary"),
    ],
)
def test_invalid_options_raise_specific_errors(options, message):
    with pytest.raises(na.InputError, match=message), na.plots.configure_figures(**options):
        pass


def test_states_that_caused_no_outcome_are_not_drawn_as_true():
    likelihood = [na.Given([f], np.eye(2)) for f in range(2)]
    model = na.Model(likelihood=likelihood, initial=[[0.5, 0.5]] * 2, trial_length=2)
    forced = {"outcomes": {0: [1, 1]}}
    worlds = [na.World(), na.World(**forced), na.World(states={0: 1}, **forced), na.World(outcomes={0: [1, None]})]
    traces = na.simulate(na.Task(model, worlds), 4, seed=0, record="beliefs")
    assert mark_true_factors(traces).tolist() == [[True, True], [False, True], [True, True], [True, True]]
    _, first, second = na.plots.trial(traces, 1).axes
    assert (first.get_title("left"), len(first.lines)) == ("Belief: factor 0", 0)
    np.testing.assert_array_equal(second.lines[0].get_ydata(), traces["states/factor_1"].true_state[1])
    ax = next(ax for ax in na.plots.session(traces).axes if ax.get_title("left") == "True first state: factor 0")
    assert np.isnan(ax.lines[0].get_ydata()).tolist() == [False, True, False, False]


def test_a_replayed_session_omits_the_prior_over_a_constant_start():
    task = na.tasks.tmaze()
    traces = na.simulate(task, 3, seed=0)
    outcomes = {name: group.observed.values for name, group in traces["outcomes"].children.items()}
    replayed = na.replay(task, outcomes, actions={"place": traces["states/place"].chosen_action.values})
    titles = [ax.get_title("left") for ax in na.plots.session(replayed).axes]
    assert [title for title in titles if title.startswith("Learned prior")] == ["Learned prior: context"]


def test_an_upper_state_is_not_true_if_the_lower_outcomes_are_forced():
    model = na.Model(likelihood=[0.8 * np.eye(2) + 0.1], trial_length=2)
    for world, expected in (None, True), (na.World(outcomes=[[0, 0]]), False):
        traces = na.simulate(na.Task(model, lower=na.Task(model, world), links={0: 0}), seed=0, record="behaviour")
        assert mark_true_factors(traces).item() == mark_true_factors(traces["lower"]).item() == expected


def test_a_receding_horizon_has_no_policy_posterior_at_the_last_time():
    task = na.tasks.tmaze()
    traces = na.simulate(task.replace(model=task.model.replace(policies=None, horizon=1)), seed=0, record="beliefs")
    (ax,) = (ax for ax in na.plots.trial(traces).axes if ax.get_title("left") == "Posterior over policies")
    assert np.ma.getmaskarray(ax.images[0].get_array()).all(axis=0).tolist() == [False, False, True]


@pytest.mark.parametrize("arm_count", [4, 5, 6])
def test_the_overview_of_a_continuous_model_fits_on_a_page(arm_count):
    figure = na.plots.overview(na.simulate(na.tasks.restless_bandit(arm_count), 5, seed=0, record="neural"))
    assert 25.4 * figure.get_figheight() <= 247
    assert [ax.get_title("left") for ax in figure.axes].count("Hidden state") == 2 * arm_count
    assert [ax.get_xlabel() for ax in figure.axes].count("Time point") == 2
