"""Summaries of the beliefs at each time, and their copying from lanes to the record."""

import math

import numpy as np

from neuro_aif.engine.continuous.choice import (
    compute_utility,
    evaluate_preference,
    is_intact,
    predict_outcomes,
    reports_scores,
)
from neuro_aif.engine.continuous.forecast import is_redrawn
from neuro_aif.engine.continuous.linear_algebra import compute_covariance
from neuro_aif.engine.continuous.program import Program
from neuro_aif.engine.continuous.state import Clock, ContinuousBlock, Grid, Mixture
from neuro_aif.engine.continuous.units import trace_units
from neuro_aif.engine.continuous.update import apply_evidence
from neuro_aif.engine.continuous.vectors import WIDTH, full
from neuro_aif.engine.runtime.jit import inlined, kernel
from neuro_aif.engine.runtime.simd import Lanes, log, maximum, where
from neuro_aif.engine.runtime.structs import View


@kernel
def _compute_moments(program: Program, grid: Grid, belief: Mixture, mean: View, variance: View) -> None:
    """Set the `mean` and `variance` of each state under `belief`."""
    size, hazard_count = program.gaussian_count, len(program.hazard_states)
    for i in range(program.state_count):
        mean[i], variance[i] = 0.0, 0.0
        for c in range(len(belief.weight)):
            mean[i] += belief.weight[c] * (belief.mean[c, i] if i < size else grid.level[c >> hazard_count, i - size])
        for c in range(len(belief.weight)):
            deviation = (belief.mean[c, i] if i < size else grid.level[c >> hazard_count, i - size]) - mean[i]
            own_variance = compute_covariance(belief.root[c], i, i) if i < size else full(0.0)
            variance[i] += belief.weight[c] * (own_variance + deviation * deviation)


@kernel
def _compute_surprise(block: ContinuousBlock) -> None:
    """Set each outcome's prediction, and minus the log density of its value under that prediction."""
    choice, step, forecast, log_density = block.choice, block.step, block.forecast, block.moments.weight
    predict_outcomes(block, False)
    for g in range(block.program.outcome_count):
        for c in range(len(forecast.weight)):
            error, variance = step.observation[g] - choice.component_mean[c, g], choice.component_variance[c, g]
            if block.program.is_binary[g]:
                log_density[c] = log(
                    maximum(where(step.observation[g], choice.component_mean[c, g], 1 + error), 1e-300)
                )
            else:
                log_density[c] = -0.5 * (error * error / variance + log(2 * math.pi * variance))
        total = apply_evidence(
            block.merged_moments.weight, forecast.weight, log_density, full(1.0), 0, len(forecast.weight)
        )
        block.summary.surprise[g] = where(step.value[g] == step.value[g], -total, np.nan)


@kernel
def _compute_reward_prediction_error(block: ContinuousBlock) -> Lanes:
    """Return δ, the observed outcomes' log preference minus its expectation under their prediction."""
    step, error = block.step, full(0.0)
    for g in range(block.program.outcome_count):
        if block.program.preference_degree[g]:
            expected = compute_utility(block, g)
            difference = evaluate_preference(block.program, g, step.observation[g]) - expected
            error += where((step.value[g] == step.value[g]) * is_intact(block, g), difference, 0.0)
    return error


@kernel
def summarise_beliefs(block: ContinuousBlock, has_transition: bool) -> None:
    """Fill `block.summary`. At a time without a transition, only an intervention moves the belief."""
    program, summary, posterior = block.program, block.summary, block.posterior
    _compute_moments(program, block.grid, posterior, summary.mean, summary.variance)
    forecast = block.forecast if has_transition or block.interventions.is_active else posterior
    _compute_moments(program, block.grid, forecast, summary.forecast_mean, summary.forecast_variance)
    for i in range(program.gaussian_count):
        summary.change_probability[i] = 0.0
        for c in range(len(posterior.weight) if has_transition else 0):
            if is_redrawn(program, c, i):
                summary.change_probability[i] += posterior.weight[c]
    if has_transition:
        _compute_surprise(block)
        summary.reward_prediction_error[0] = _compute_reward_prediction_error(block)
    else:
        summary.log_evidence[0] = where(block.interventions.is_affected[0], summary.log_evidence[0], 0.0)
        summary.reward_prediction_error[0] = 0.0
        for g in range(program.outcome_count):
            summary.surprise[g] = block.choice.outcome_mean[g] = block.choice.outcome_variance[g] = np.nan
    if len(summary.progress):
        trace_units(block, has_transition)


@kernel
def _copy_lane(target: View, source: View, lane: int) -> None:
    for i in range(len(target)):
        target[i] = source[i, lane]


@inlined
def _record_lane(array: View, source: View, clock: Clock, lane: int) -> None:
    """Copy `lane` of `source` to the present time of its run in `array`, unless that variable is not recorded."""
    if len(array):
        _copy_lane(array[clock.run[lane], clock.trial, clock.time], source, lane)


@inlined
def _is_recorded(block: ContinuousBlock, lane: int) -> bool:
    return block.clock.active[0, lane] > 0 and len(block.record.log_probability) > 0


@kernel
def record_perception(block: ContinuousBlock) -> None:
    """Record the present time's states, outcomes and beliefs, as far as the record has arrays for them."""
    record, summary, step, environment = block.record, block.summary, block.step, block.environment
    trial, t = block.clock.trial, block.clock.time
    for lane in range(WIDTH):
        if not _is_recorded(block, lane):
            continue
        run = block.clock.run[lane]
        _copy_lane(record.observed[run, trial, t], step.value, lane)
        for i in range(len(step.inputs)):
            record.input_value[run, trial, t, i] = step.value[block.program.outcome_count + i, lane]
        if environment.is_simulated:
            _copy_lane(record.reflex_action[run, trial, t], step.reflex_action, lane)
        for i in range(len(environment.state_indices) if len(block.inputs.world) else 0):
            record.true_state[run, trial, t, i] = environment.true_state[environment.state_indices[i], lane]
        if summary.is_enabled:
            _record_lane(record.mean, summary.mean, block.clock, lane)
            _record_lane(record.variance, summary.variance, block.clock, lane)
            _record_lane(record.forecast_mean, summary.forecast_mean, block.clock, lane)
            _record_lane(record.forecast_variance, summary.forecast_variance, block.clock, lane)
            _record_lane(record.change_probability, summary.change_probability, block.clock, lane)
            _record_lane(record.outcome_mean, block.choice.outcome_mean, block.clock, lane)
            _record_lane(record.outcome_variance, block.choice.outcome_variance, block.clock, lane)
            _record_lane(record.surprise, summary.surprise, block.clock, lane)
            _record_lane(record.log_likelihood, block.grid.cause_log_evidence, block.clock, lane)
            if len(record.log_evidence):
                record.log_evidence[run, trial, t] = summary.log_evidence[0, lane]
            if len(record.reward_prediction_error):
                record.reward_prediction_error[run, trial, t] = summary.reward_prediction_error[0, lane]
        for k in range(len(summary.progress) - 1):  # iteration k is driven by the errors at moment k
            _copy_lane(record.value[run, trial, t, k], summary.value[k + 1], lane)
            _copy_lane(record.value_change[run, trial, t, k], summary.value_change[k + 1], lane)
            _copy_lane(record.prediction_error[run, trial, t, k], summary.state_error[k], lane)
            _copy_lane(record.prediction[run, trial, t, k], summary.prediction[k], lane)
            _copy_lane(record.sensory_error[run, trial, t, k], summary.sensory_error[k], lane)
            record.free_energy[run, trial, t, k] = summary.free_energy[k, lane]
            share = summary.progress[k + 1, lane] - summary.progress[k, lane]
            record.dopamine[run, trial, t, k] = share * summary.reward_prediction_error[0, lane]


@inlined
def record_choice(block: ContinuousBlock) -> None:
    """Record the scores of the options at the present time and, unless that is the trial's last, the choice."""
    record, choice, trial, t = block.record, block.choice, block.clock.trial, block.clock.time
    for lane in range(WIDTH if reports_scores(block) else 0):
        if _is_recorded(block, lane):
            _record_lane(record.posterior, choice.posterior, block.clock, lane)
            _record_lane(record.expected_free_energy, choice.expected_free_energy, block.clock, lane)
            _record_lane(record.utility, choice.utility, block.clock, lane)
            _record_lane(record.information_gain, choice.information_gain, block.clock, lane)
            if t + 1 < block.clock.time_count and block.step.chosen[0, lane] >= 0:
                _record_lane(record.probability, choice.action_probability, block.clock, lane)
    if t + 1 == block.clock.time_count or len(record.log_probability) == 0:
        return
    # Reading the fields outside the loop keeps their addresses in registers.
    runs, active, options = block.clock.run, block.clock.active, block.step.chosen
    log_probability, log_action, chosen = record.log_probability, choice.log_action, record.chosen
    for lane in range(WIDTH):
        if active[0, lane] > 0 and options[0, lane] >= 0:
            log_probability[runs[lane], trial, t] = log_action[int(options[0, lane]), lane]
            if len(chosen):
                chosen[runs[lane], trial, t] = int(options[0, lane])
