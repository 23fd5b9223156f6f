"""Regressors from jobs that record only the variables that they need, against jobs that record every variable."""

import numpy as np
import pandas as pd
import pytest

from neuro_aif import tasks
from neuro_aif.fitting.likelihood.agent_evaluator import AgentEvaluator
from neuro_aif.fitting.model_spec import ModelSpec
from neuro_aif.fitting.validation.simulation import simulate_participants
from neuro_aif.fitting.validation.synthetic_designs import build_designs
from neuro_aif.run.continuous.job import ContinuousJob


def build_evaluator(make_task):
    """Return an evaluator of two simulated participants, and their parameter values."""
    model_spec, designs = build_designs(ModelSpec.from_arguments(make_task), pd.RangeIndex(2), 20, None)
    values = model_spec.to_natural(np.random.default_rng(0).normal(0, 0.5, (2, len(model_spec.free_parameters))))
    return AgentEvaluator(model_spec, simulate_participants(model_spec, designs, values, 0), "forget"), values


@pytest.mark.parametrize("make_task", [tasks.restless_bandit, tasks.volatility, tasks.change_point])
def test_each_regressor_matches_full_record(monkeypatch, make_task):
    evaluator, values = build_evaluator(make_task)
    names = [*evaluator.regressors, "probability"]
    actual = {name: evaluator.predict_quantities(values, np.arange(2), [name])[name] for name in names}
    monkeypatch.setattr(evaluator, "_list_recorded_variables", lambda names: None)
    for name, expected in evaluator.predict_quantities(values, np.arange(2), names).items():
        np.testing.assert_allclose(actual[name], expected, rtol=1e-9, atol=1e-12, err_msg=name)


@pytest.mark.parametrize(("name", "expected"), [("choice_entropy", False), ("winner_surprise", True)])
def test_summary_is_enabled_only_for_belief_regressors(monkeypatch, name, expected):
    (evaluator, values), blocks, create_block = build_evaluator(tasks.volatility), [], ContinuousJob.create_block

    def capture_block(job):
        blocks.append(create_block(job))
        return blocks[-1]

    monkeypatch.setattr(ContinuousJob, "create_block", capture_block)
    evaluator.predict_quantities(values, np.arange(2), [name])
    assert {bool(block.summary.is_enabled) for block in blocks} == {expected}
    assert not any(isinstance(vars(block.record).get("variance"), np.ndarray) for block in blocks)
