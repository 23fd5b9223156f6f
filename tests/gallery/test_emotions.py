"""The emotion task and its nine simulations."""

import itertools

import numpy as np
import pytest
import xarray as xr

import neuro_aif as na
from figures import smith2019
from figures.smith2019.claims import BOUNDS, Bound
from simulations import smith2019 as paper
from simulations.smith2019 import compute_accuracy

SPM2018, CURRENT_SPM, AGENT_COUNT = paper.VARIANTS["spm2018"], {"scheme": "spm"}, 24
# Final accuracy under an independent implementation of today's SPM: the experiment, the emotion scored, and the mean.
INDEPENDENT_ACCURACIES = [
    (paper.simulate_childhood, {}, None, 0.87),
    (paper.simulate_childhood, {"style": "hasty"}, None, 0.79),
    (paper.simulate_childhood, {"transition_precision": 0.5}, None, 0.37),
    (paper.simulate_childhood, {"likelihood_precision": 0.5}, None, 0.61),
    (paper.simulate_childhood, {"bias": "somatic"}, None, 0.61),
    (paper.simulate_adulthood, {"new": "sad"}, "sad", 0.83),
    (paper.simulate_immersion, {"style": "hasty"}, "afraid", 0.59),
    (paper.simulate_narrow_childhood, {"style": "hasty"}, None, 0.36),
    (paper.simulate_expert, {"bias": "somatic"}, "happy", 0.70),
    (paper.simulate_expert, {"bias": "internal"}, "sad", 0.75),
    (paper.simulate_expert, {"bias": "external"}, "afraid", 0.83),
]


@pytest.fixture(scope="module")
def results():
    return paper.run_all(SPM2018, AGENT_COUNT)


def test_the_exact_trial():
    traces = paper.replay_angry_trial(SPM2018).isel(trial=0, time=slice(4))
    beliefs = [[0.25] * 4, [0.3333, 0.3333, 0.3333, 0], [0, 0.4999, 0.4999, 0.0002], [0, 0, 0.9996, 0.0004]]
    posterior = [
        [0.2224, 0.1575, 0.2067, 0.2067, 0.2067, 0, 0, 0, 0],
        [0.1382, 0.1713, 0.2596, 0.2596, 0.1714, 0, 0, 0, 0],
        [0.1608, 0.1605, 0.3190, 0.1608, 0.1985, 0, 0.0002, 0.0002, 0],
        [0.1311, 0.1305, 0.1310, 0.1307, 0.1312, 0, 0, 0.3455, 0],
    ]
    np.testing.assert_allclose(traces["states/emotion"].online_belief, beliefs, atol=5e-5)
    np.testing.assert_allclose(traces["policies"].posterior, posterior, atol=5e-5)


@pytest.mark.parametrize(("precision", "shows", "lasts"), [(2, 0.9997, 0.999), (1, 0.982, 0.949), (0.5, 0.882, 0.713)])
def test_precisions(precision, shows, lasts):
    model = na.tasks.emotions(likelihood_precision=precision, transition_precision=precision).model
    assert model.likelihood[0][1, 3, 1] == pytest.approx(shows, abs=5e-4)
    assert model.transitions["emotion"][2, 2, 0] == pytest.approx(lasts, abs=5e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"style": "carefull"}, "careful"),
        ({"bias": "body"}, "somatic"),
        ({"schedule": ["sad", "anrgy"]}, "angry"),
        ({"schedule": []}, "at least one"),
        ({"likelihood_precision": -1}, "likelihood_precision"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(na.InputError, match=message):
        na.tasks.emotions(**settings)


def test_only_the_first_feedback_counts():
    seen = [[0, 2, 12, 11, 11, 11], [0, 1, 11, 12, 12, 12], [0, 2, 4, 6, 8, 9]]
    attention = [[0, 1, 6, 6, 6, 6], [0, 1, 9, 9, 9, 9], [0, 1, 2, 3, 4, 5]]
    states = {"emotion": [[1] + [0] * 5, [3] * 6, [2] * 6], "attention": attention}
    actions = {"attention": np.array(attention)[:, 1:] - 1}
    scores = paper.score_trials(na.replay(na.tasks.emotions(), {"experience": seen}, actions, states=states))
    assert scores.correct.values.tolist() == [False, True, False]
    assert scores.looks.values.tolist() == [1, 1, 5]
    assert scores.emotion.values.tolist() == ["afraid", "happy", "angry"]


def test_test_trials_do_not_update_counts():
    traces = paper.simulate_schedule(SPM2018, range(1), ["sad"] * 4, test_trial_count=2, record="beliefs", learn=True)
    totals = traces["states/emotion"].initial_counts.sum(["agent", "state"])
    np.testing.assert_allclose(totals, [5, 6, 6, 6])


def test_an_expert_of_the_default_scheme_looks_and_then_reports():
    scores = paper.simulate_expert(paper.VARIANTS["default"], 16)
    assert compute_accuracy(scores).mean() > 0.98
    assert scores.looks.where(scores.emotion == "afraid").mean() > 2.9


def test_a_child_of_the_default_scheme_learns_the_concepts():
    scores = paper.simulate_childhood(paper.VARIANTS["default"], AGENT_COUNT)
    assert compute_accuracy(scores, slice(8)).mean() < 0.45 and compute_accuracy(scores).mean() > 0.9


@pytest.mark.parametrize("bound", list(itertools.chain(*BOUNDS.values())), ids=lambda bound: bound.text)
def test_claims_hold_unless_known_not_to(results, bound):
    """The gallery asks the whole interval to meet a bound. With a quarter of its agents, the mean must."""
    assert (bound.lower_limit < bound.measure(results).mean() < bound.upper_limit) != bound.known_failure


def assert_agrees(values, expected):
    """Within three standard errors of the difference from a mean of 40 agents, plus its rounding."""
    margin = 3 * values.std(ddof=1) * np.sqrt(1 / values.size + 1 / 40) + 0.005
    assert abs(values.mean() - expected) < margin


@pytest.mark.parametrize(("experiment", "settings", "emotion", "expected"), INDEPENDENT_ACCURACIES)
def test_final_accuracy_agrees_with_an_independent_solver(experiment, settings, emotion, expected):
    assert_agrees(compute_accuracy(experiment(CURRENT_SPM, AGENT_COUNT, **settings), emotion=emotion), expected)


def test_digamma_learns_too_but_differently():
    final = compute_accuracy(paper.simulate_childhood(CURRENT_SPM | {"digamma": True}, AGENT_COUNT))
    assert_agrees(final, 0.80)
    assert (final != compute_accuracy(paper.simulate_childhood(CURRENT_SPM, AGENT_COUNT))).any()


def test_a_claim_needs_its_whole_interval():
    def is_within_limits(**limits):
        values = xr.DataArray([0.4, 0.5, 0.6], dims="agent")  # 0.5 ± 0.11
        return Bound("", lambda results: results, **limits).build_claim({"spm2018": values}).holds

    assert (
        is_within_limits(lower_limit=0.38, upper_limit=0.62)
        and not is_within_limits(lower_limit=0.4)
        and not is_within_limits(upper_limit=0.6)
    )


def test_every_figure_is_drawn_and_called_a_reconstruction(results):
    entries = [*smith2019.build_model_entries(), *smith2019.build_learning_entries({"spm2018": results})]
    assert all("reconstruction" in entry.caption and entry.figure.axes for entry in entries)
    assert all(claim.holds for entry in entries if entry.name == "trial" for claim in entry.claims)


def test_the_scheme_fits_on_a_page_with_legible_text():
    figure = smith2019.scheme.draw_scheme()
    figure.draw_without_rendering()
    assert 25.4 * figure.get_figheight() <= 247
    assert round(min(text.get_fontsize() for ax in figure.axes for text in ax.texts), 6) >= 6
