"""The beliefs that the present's outcomes could lead to, for the reward prediction error.

A branch is the posterior s′ ∝ A[o] ⊙ forecast after one joint outcome o. It has two weights: P(o) under the forecast,
and P(o) given the observation, which is 0 or 1 unless that is soft. Missing modalities are left out.
A Gaussian modality has its bins as outcomes under the forecast, and its exact density given the observation.
A terminal outcome leads to the zero vector, whose value is 0.
Sensory gains shape every branch's belief, and stimulation only those given the observation. Neither changes P(o).

The branches reuse the present's likelihood arrays, so they are listed before the observation is inferred from.
"""

import numpy as np

from neuro_aif.declarations import BELIEFS
from neuro_aif.engine.kernels.environment import derive_key, draw_uniform, has_taken_terminal_action
from neuro_aif.engine.kernels.gaussian.scores import has_gaussian_preferences
from neuro_aif.engine.kernels.inference.filtering import apply_bayes
from neuro_aif.engine.kernels.inference.likelihood import (
    compute_likelihood,
    compute_log_evidence,
    get_present_slot,
    send_evidence,
    send_evidence_with_slack,
)
from neuro_aif.engine.kernels.math_utils import clear_range, copy_lane, copy_range, is_above_underflow, sum_range
from neuro_aif.engine.kernels.normalization import get_first_entry
from neuro_aif.engine.kernels.prediction import (
    copy_and_expand,
    expand_belief,
    marginalise_joint_states,
    predict_outcomes,
)
from neuro_aif.engine.layout import PREFERENCES, Layout
from neuro_aif.engine.runtime.jit import inlined, kernel
from neuro_aif.engine.runtime.lazy_compilation import compile_on_demand
from neuro_aif.engine.runtime.simd import WIDTH, Lanes, Mask, any_lane, exp, full, log, maximum, where
from neuro_aif.engine.runtime.structs import View
from neuro_aif.engine.state import (
    APPLY_ALL,
    APPLY_GAINS,
    APPLY_NONE,
    Beliefs,
    Branches,
    Clock,
    History,
    ModelState,
    Scratch,
)

_MIN_OUTCOME_PROBABILITY = 1e-6  # a less probable outcome has no branch, unless it is observed
_MIN_LIKELIHOOD_VARIANCE = 1e-13  # a modality whose likelihood varies less over the forecast is uninformative
_BELIEF_TOLERANCE = 1e-13  # beliefs that differ by less share a branch
_MIN_WEIGHT = 1e-13


@compile_on_demand(lambda block: block.record.level >= BELIEFS)
def list_branches(
    model: ModelState, clock: Clock, history: History, beliefs: Beliefs, scratch: Scratch, branches: Branches
) -> None:
    """Fill `branches`, with `branches.weight` = P(branch | observation) - P(branch).

    There are none if no time lies ahead or all preferences are flat, since every belief then has the same value.
    """
    layout, observation = model.layout, history.observation[clock.now]
    branches.size = 0
    lanes = clock.active[0] * _has_preferences(model) if clock.window_size - 1 > clock.now else full(0.0)
    if not any_lane(lanes):
        return
    for lane in range(WIDTH):
        branches.count[lane] = 0
        scratch.lane_values[0, lane] = layout.can_end_early > 0 and has_taken_terminal_action(
            layout, clock, history, lane
        )
    lanes *= 1 - scratch.lane_values[0]
    _replace_likelihood_inputs(model, beliefs, branches)
    model.interventions.likelihood_mode = APPLY_NONE
    copy_range(branches.observation, observation, 0, layout.outcome_count)
    compute_likelihood(model, clock, history, beliefs, get_present_slot(clock, beliefs))
    send_evidence_with_slack(layout, clock, beliefs, scratch)
    has_slack = sum_range(beliefs.slack[min(clock.now, len(beliefs.slack) - 1)], 0, layout.belief_size) > 0
    for i in range(len(layout.gaussian_modalities)):
        branches.observation[layout.outcome_starts[layout.gaussian_modalities[i]]] = history.has_value[clock.now, i]
    is_informative = _set_flat_evidence(model, beliefs, scratch, branches)
    for i in range(len(layout.gaussian_modalities)):
        branches.observation[layout.outcome_starts[layout.gaussian_modalities[i]]] = 0.0
    lanes *= maximum(maximum(is_informative, has_slack), model.interventions.is_stimulated[0])
    if any_lane(lanes):
        uses_values, history.uses_values = history.uses_values, 0
        _add_branches(
            model, clock, history, beliefs, scratch, branches, branches.forecast_probability, lanes, APPLY_GAINS
        )
        history.uses_values = uses_values
        copy_range(branches.evidence, branches.observation, 0, layout.outcome_count)
        _add_branches(model, clock, history, beliefs, scratch, branches, branches.weight, lanes, APPLY_ALL)
        _subtract_forecast_probability(branches)
    model.interventions.likelihood_mode = APPLY_ALL if layout.has_interventions else APPLY_NONE
    copy_range(observation, branches.observation, 0, layout.outcome_count)
    copy_range(model.inferred, branches.inferred, 0, len(branches.inferred))
    copy_range(beliefs.lower_level_ratio, branches.lower_level_ratio, 0, len(branches.lower_level_ratio))


@kernel
def _has_preferences(model: ModelState) -> Mask:
    """Return the lanes in which some outcome is preferred to another, at some time."""
    layout, first_table, spread = model.layout, model.layout.first_table[PREFERENCES], full(0.0)
    for column in range(layout.table_columns[first_table], layout.table_columns[first_table + layout.modality_count]):
        for e in range(layout.column_entries[column] + 1, layout.column_entries[column + 1]):
            spread += 1 - (model.probability[e] == model.probability[e - 1])
    return spread + has_gaussian_preferences(model, 0, layout.time_count) > 0


@kernel
def _replace_likelihood_inputs(model: ModelState, beliefs: Beliefs, branches: Branches) -> None:
    """Save the expected logs and a lower level's joint evidence in `branches`, and use the forecast's A instead."""
    for e in range(len(branches.inferred)):
        branches.inferred[e], model.inferred[e] = model.inferred[e], model.probability[e]
    for z in range(len(branches.lower_level_ratio)):
        branches.lower_level_ratio[z], beliefs.lower_level_ratio[z] = beliefs.lower_level_ratio[z], full(1.0)


@kernel
def _set_flat_evidence(model: ModelState, beliefs: Beliefs, scratch: Scratch, branches: Branches) -> Mask:
    """Set `branches.evidence` to 1 in each observed modality that is informative. Return the lanes that have one."""
    layout, s, has_informative = model.layout, scratch.expanded_belief, full(0.0)
    copy_and_expand(layout, s, beliefs.forecast)
    predict_outcomes(model, scratch, s)
    for g in range(layout.modality_count):
        first, last, variance = layout.outcome_starts[g], layout.outcome_starts[g + 1], full(0.0)
        for e in range(get_first_entry(layout, g), get_first_entry(layout, g + 1)):
            p = model.probability[e]
            variance += s[layout.entry_parent[e]] * p * (p - scratch.predicted[layout.entry_row[e]])
        possible_count = full(0.0)
        for o in range(first, last):
            possible_count += is_above_underflow(scratch.predicted[o], 0.0)
        variance *= possible_count > 1  # a specialised routine can then tell that it is 0
        for o in range(first, last):
            variance += layout.is_terminal_outcome[o] * scratch.predicted[o]  # it matters even if no state causes it
        is_observed = sum_range(branches.observation, first, last) > 0
        is_informative = is_above_underflow(is_observed * variance, _MIN_LIKELIHOOD_VARIANCE)
        for o in range(first, last):
            branches.evidence[o] = is_informative
        has_informative = maximum(has_informative, is_informative)
    return has_informative


@kernel
def _add_branches(
    model: ModelState,
    clock: Clock,
    history: History,
    beliefs: Beliefs,
    scratch: Scratch,
    branches: Branches,
    weights: View,
    lanes: Mask,
    likelihood_mode: int,
) -> None:
    """Add P(o | `branches.evidence`), unnormalised, to the `weights` of each joint outcome's branch, in `lanes`.

    A lane with more than `branches.limit` joint outcomes uses a fixed sample of that many instead. The beliefs are
    inferred with the interventions of `likelihood_mode`.
    """
    layout, observation = model.layout, history.observation[clock.now]
    copy_range(observation, branches.evidence, 0, layout.outcome_count)
    log_total = _infer_branch(model, clock, history, beliefs, scratch, branches.conditional)
    outcome_count = where(lanes, _mark_candidates(model, scratch, branches), 0.0)
    is_sampled = outcome_count > branches.limit
    for index in range(branches.limit):
        if not any_lane(outcome_count > index):
            break
        _enumerate_outcome(layout, branches, observation, index)
        if any_lane(is_sampled):
            _sample_outcome(model, scratch, branches, observation, index, is_sampled)
        log_weight = _infer_branch(model, clock, history, beliefs, scratch, branches.posterior) - log_total
        if layout.has_interventions:
            model.interventions.likelihood_mode = likelihood_mode
            _infer_branch(model, clock, history, beliefs, scratch, branches.posterior)
            model.interventions.likelihood_mode = APPLY_NONE
        for o in range(layout.outcome_count):
            if any_lane(observation[o]):
                log_weight += log(where(observation[o], branches.evidence[o], 1.0))
                for u in range(layout.belief_size * layout.is_terminal_outcome[o]):
                    branches.posterior[u] *= 1 - observation[o]
        weight = where(is_sampled, 1.0, where(log_weight > -600, exp(maximum(log_weight, -600.0)), 0.0))
        scratch.lane_values[0] = where(outcome_count > index, weight, 0.0)
        for lane in range(WIDTH):
            if is_above_underflow(scratch.lane_values[0, lane], 0.0):
                weights[_find_or_add_branch(layout, branches, lane), lane] += scratch.lane_values[0, lane]


@kernel
def _infer_branch(
    model: ModelState, clock: Clock, history: History, beliefs: Beliefs, scratch: Scratch, posterior: View
) -> Lanes:
    """Set `posterior` from the forecast and the present's observation by Bayes' rule, and return ln P(o)."""
    layout, slot, prior = model.layout, get_present_slot(clock, beliefs), beliefs.forecast_with_slack
    impossible = compute_likelihood(model, clock, history, beliefs, slot)
    impossible = maximum(impossible, send_evidence(layout, clock, beliefs, scratch, slot, prior))
    apply_bayes(layout, beliefs, posterior, prior)
    return where(impossible, -1e300, compute_log_evidence(layout, beliefs, slot))


@kernel
def _mark_candidates(model: ModelState, scratch: Scratch, branches: Branches) -> Lanes:
    """Mark the outcomes that `branches.evidence` and the belief given it allow. Return the number of combinations."""
    layout, combination_count = model.layout, full(1.0)
    _predict_weighted_outcomes(model, scratch, branches, branches.conditional)
    for g in range(layout.modality_count):
        first, last = layout.outcome_starts[g], layout.outcome_starts[g + 1]
        scale = 1 / sum_range(scratch.predicted, first, last)
        for o in range(first, last):
            branches.is_candidate[o] = is_above_underflow(scale * scratch.predicted[o], _MIN_OUTCOME_PROBABILITY)
        branches.candidate_count[g] = sum_range(branches.is_candidate, first, last)
        combination_count *= maximum(branches.candidate_count[g], 1.0)
    return combination_count


@kernel
def _predict_weighted_outcomes(model: ModelState, scratch: Scratch, branches: Branches, belief: View) -> None:
    """Set `scratch.predicted` = <A, `belief`> ⊙ `branches.evidence`."""
    copy_range(scratch.expanded_belief, belief, 0, model.layout.belief_size)
    marginalise_joint_states(model.layout, scratch.expanded_belief)
    expand_belief(model.layout, scratch.expanded_belief)
    predict_outcomes(model, scratch, scratch.expanded_belief)
    for o in range(model.layout.outcome_count):
        scratch.predicted[o] *= branches.evidence[o]


@kernel
def _enumerate_outcome(layout: Layout, branches: Branches, observation: View, index: int) -> None:
    """Set `observation` to each lane's combination of candidate outcomes number `index`."""
    quotient = full(0.0) + index
    for g in range(layout.modality_count):
        radix, higher_digits = maximum(branches.candidate_count[g], 1.0), full(0.0)
        while any_lane(quotient >= radix):
            higher_digits += quotient >= radix
            quotient -= radix * (quotient >= radix)
        for o in range(layout.outcome_starts[g], layout.outcome_starts[g + 1]):
            observation[o] = branches.is_candidate[o] * (quotient == 0)
            quotient -= branches.is_candidate[o]
        quotient = higher_digits


@kernel
def _sample_outcome(
    model: ModelState, scratch: Scratch, branches: Branches, observation: View, index: int, lanes: Mask
) -> None:
    """Set `observation` to joint outcome number `index` of a fixed sample given `branches.evidence`, in `lanes`."""
    layout, key, population_count = model.layout, derive_key(np.uint64(0), index), len(model.layout.unit_starts)
    copy_range(branches.posterior, branches.conditional, 0, layout.belief_size)
    for p in range(population_count):
        u = draw_uniform(key, p) if p else (index + 0.5) / branches.limit  # the first population is stratified
        _draw_one_hot(branches.posterior, layout.unit_starts[p], layout.unit_stops[p], u)
    _predict_weighted_outcomes(model, scratch, branches, branches.posterior)
    for g in range(layout.modality_count):
        u = draw_uniform(key, population_count + g)
        _draw_one_hot(scratch.predicted, layout.outcome_starts[g], layout.outcome_starts[g + 1], u)
    for o in range(layout.outcome_count):
        observation[o] = where(lanes, scratch.predicted[o], observation[o])


@kernel
def _draw_one_hot(weights: View, start: int, stop: int, u: float) -> None:
    """Replace `weights` from `start` to `stop` with the one-hot vector that the uniform number `u` selects."""
    threshold, cumulative = u * sum_range(weights, start, stop), full(0.0)
    for i in range(start, stop):
        is_not_yet_drawn = cumulative <= threshold
        cumulative += weights[i]
        weights[i] = is_not_yet_drawn * (cumulative > threshold)


@kernel
def _find_or_add_branch(layout: Layout, branches: Branches, lane: int) -> int:
    """Return the index of the branch of `lane` whose belief is `branches.posterior`, adding one if there is none."""
    for branch in range(branches.count[lane]):
        if _has_same_belief(layout, branches.belief[branch], branches.posterior, lane):
            return branch
    branch = int(branches.count[lane])
    branches.count[lane] += 1
    if branch == branches.size:
        branches.size += 1
        branches.weight[branch], branches.forecast_probability[branch] = 0.0, 0.0
        clear_range(branches.belief[branch], 0, layout.belief_size)
    copy_lane(branches.belief[branch], lane, branches.posterior, lane, layout.belief_size)
    return branch


@inlined
def _has_same_belief(layout: Layout, first: View, second: View, lane: int) -> bool:
    u = 0
    while u < layout.belief_size and abs(first[u, lane] - second[u, lane]) < _BELIEF_TOLERANCE:
        u += 1
    return u == layout.belief_size


@kernel
def _subtract_forecast_probability(branches: Branches) -> None:
    """Normalise both weights of `branches`, and subtract the forecast's from the observation's."""
    observed_total = sum_range(branches.weight, 0, branches.size)
    forecast_total = sum_range(branches.forecast_probability, 0, branches.size)
    for branch in range(branches.size):
        weight = branches.weight[branch] / observed_total - branches.forecast_probability[branch] / forecast_total
        is_defined = (observed_total > 0) * (forecast_total > 0)
        branches.weight[branch] = where(is_defined * (maximum(weight, -weight) > _MIN_WEIGHT), weight, 0.0)
