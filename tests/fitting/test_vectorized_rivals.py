"""Rivals that evaluate many points per call, against the same functions called once per point."""

import dataclasses
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, log_expit

import neuro_aif as na
from neuro_aif import fitting, rivals
from neuro_aif.fitting.likelihood.likelihood import Likelihood
from tests.helpers.processes import run_python

VECTORIZED_MODELS = {name: model for name, model in rivals.BUILT_IN.items() if model.vectorized}


def make_arguments(name, trial_count, rng):
    """Return random data for the rival `name`, with missed choices, missing outcomes and test trials."""

    def mask_values(values):
        return np.where(rng.random(values.shape) < 0.1, np.nan, values)

    arguments = {
        "choice": rng.integers(-1, 2, (trial_count, 2) if name == "hybrid" else trial_count),
        "outcomes": rng.integers(0, 3, (trial_count, 2, 1)) * (1 if name == "hybrid" else 30.0),
        "offered": np.column_stack([rng.random(trial_count) < 0.9, np.ones(trial_count, bool)]),
        "learning": rng.random(trial_count) < 0.9,
        "winner": mask_values(rng.integers(0, 2, trial_count)),
        "noise": rng.uniform(5, 15, trial_count),
        "reward": mask_values(rng.random(trial_count)),
        **{key: mask_values(rng.normal(150, 20, trial_count)) for key in ("position", "prediction")},
        **{key: rng.uniform(0, 100, trial_count) for key in ("magnitude_1", "magnitude_2")},
    }
    return {key: values for key, values in arguments.items() if key in VECTORIZED_MODELS[name].arguments}


def collect_outputs(result):
    return result if isinstance(result, dict) else {"probability": result[0], **result[1]}


@pytest.mark.parametrize("name", VECTORIZED_MODELS)
@settings(max_examples=10)
@given(st.integers(0, 2**32), st.integers(1, 19), st.integers(1, 12), st.booleans())
def test_each_point_of_a_call_has_the_results_of_its_own_call(name, seed, point_count, trial_count, varies_by_trial):
    model, rng = VECTORIZED_MODELS[name], np.random.default_rng(seed)
    arguments, shape = make_arguments(name, trial_count, rng), (point_count, trial_count if varies_by_trial else 1)
    parameters = {
        key: (prior.median or 0.2) * rng.uniform(0.7, 1.3, shape)
        for key, prior in {**model.priors, **model.optional}.items()
    }
    actual = collect_outputs(model(**arguments, **parameters))
    for point in range(point_count):
        own_parameters = {key: x[point] if varies_by_trial else x.item(point) for key, x in parameters.items()}
        for key, expected in collect_outputs(model(**arguments, **own_parameters)).items():
            assert_array_equal(actual[key][point], expected, strict=True)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    trials = np.arange(170)
    return pd.DataFrame(
        {
            "participant": trials // 100,
            "stimulus_set": trials % 2,
            "context": trials // 3 % 2,
            "choice": rng.integers(0, 2, len(trials)),
            "winner": 1 * ((rng.random(len(trials)) < 0.9) ^ (trials // 20 % 2 > 0)),
            "offer": rng.normal(size=len(trials)),
        }
    )


def build_likelihood(model, table, priors, **options):
    fits = na.fit(model, table, priors, starts=1, quiet=True, **options)
    return Likelihood(fits.candidate, list(fits.cohort.participants.values()))


@pytest.mark.parametrize("options", [{}, {"block": "stimulus_set"}])
def test_only_the_points_at_which_the_hgf_diverges_are_refused(table, options):
    priors = {"omega": fitting.Normal(-3, 1), "precision": fitting.LogNormal(2, by="context")}
    likelihood = build_likelihood(rivals.binary_hgf, table, priors, **options)
    serial_spec = dataclasses.replace(
        likelihood.model_spec, make_task=dataclasses.replace(rivals.binary_hgf, vectorized=False)
    )
    serial_likelihood = Likelihood(serial_spec, likelihood.participants)
    assert likelihood.evaluator.is_vectorized and not serial_likelihood.evaluator.is_vectorized
    rng = np.random.default_rng(0)
    values = np.column_stack([rng.uniform(-5, -2, 30), rng.uniform(1, 4, (30, 2))])
    participant_index = rng.integers(0, 2, 30)
    for refused_points in [], [3, 17]:
        values[refused_points, 0] = 250
        totals = likelihood.compute_totals(values, participant_index)
        assert np.flatnonzero(np.isneginf(totals)).tolist() == refused_points
        assert_allclose(totals, serial_likelihood.compute_totals(values, participant_index), rtol=1e-13)


def compute_probabilities(offer, weight):
    return np.stack([expit(-weight * offer), expit(weight * offer)], axis=-1), {"value": weight * offer}


def compute_log_probabilities(choice, offer, weight):
    return log_expit((2 * choice - 1) * weight * offer)


@pytest.mark.parametrize("function", [compute_probabilities, compute_log_probabilities])
@pytest.mark.parametrize("prior", [fitting.Normal(0), fitting.Normal(0, by="context"), 0.5])
def test_vectorizing_a_users_rival_does_not_change_its_fit(table, function, prior):
    actual, expected = (
        na.fit(rivals.rival(vectorized=vectorized)(function), table, {"weight": prior}, quiet=True)
        for vectorized in (True, False)
    )
    pd.testing.assert_frame_equal(actual.table, expected.table)
    pd.testing.assert_frame_equal(fitting.regressors(actual), fitting.regressors(expected))


def test_a_vectorized_rival_needs_a_point_axis(table):
    model = rivals.rival({"weight": fitting.Normal(0)}, vectorized=True)(lambda offer, weight: -abs(offer))
    with pytest.raises(na.InputError, match=r"returned the shape \(\d+,\) .* at each point"):
        na.fit(model, table, quiet=True)


def test_kernels_reject_options_that_they_have_no_memory_for():
    rng = np.random.default_rng(0)
    with pytest.raises(na.InputError, match="two options"):
        rivals.hybrid(**make_arguments("hybrid", 5, rng) | {"choice": np.full((5, 2), 2)})
    with pytest.raises(na.InputError, match="two options"):
        rivals.binary_hgf(**make_arguments("binary-hgf", 5, rng) | {"offered": np.ones((5, 1), bool)})


def run_each_rival():
    rng, factors = np.random.default_rng(0), np.linspace(0.7, 1.3, 11)[:, None]
    return {
        name: collect_outputs(
            model(**make_arguments(name, 8, rng), **{key: x.median * factors for key, x in model.priors.items()})
        )
        for name, model in VECTORIZED_MODELS.items()
    }


def test_uncompiled_kernels_give_the_compiled_results(tmp_path):
    """Uncompiled kernels check every index, and use NumPy's exp and log."""
    path = tmp_path / "outputs.pickle"
    code = (
        "import pathlib, pickle; from tests.fitting.test_vectorized_rivals import run_each_rival\n"
        f"pathlib.Path({str(path)!r}).write_bytes(pickle.dumps(run_each_rival()))"
    )
    run_python(code, Path(__file__).parents[2], NUMBA_DISABLE_JIT="1")
    expected = pickle.loads(path.read_bytes())
    for name, outputs in run_each_rival().items():
        for key, actual in outputs.items():
            assert_allclose(actual, expected[name][key], rtol=1e-10, atol=1e-12)
