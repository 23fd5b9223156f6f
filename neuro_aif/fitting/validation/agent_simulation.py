"""Simulation of agents on the design of a participant's trials."""

import dataclasses
from typing import Any

import numpy as np

from neuro_aif.data.continuous_arrays import encode_values, get_missing_value
from neuro_aif.data.dataset import LowerLevelData, TrialData
from neuro_aif.data.gaussian_values import unpack_outcomes
from neuro_aif.data.to_trial_inputs import merge_trial_axes
from neuro_aif.data.trial_inputs import TrialInputs
from neuro_aif.declarations import LEVELS
from neuro_aif.errors import InputError
from neuro_aif.fitting.likelihood.replay import Replay
from neuro_aif.fitting.validation.continuous_outcomes import RecordedValues
from neuro_aif.fitting.validation.hidden_states import sample_hidden_states
from neuro_aif.fitting.validation.recorded_outcomes import RecordedOutcomes, mark_missed_steps
from neuro_aif.fitting.validation.run_encoding import encode_runs
from neuro_aif.model.policies import find_action_indices
from neuro_aif.model.world import FREE, MISSING, SOFT
from neuro_aif.run.job import Job
from neuro_aif.run.workers import execute_job
from neuro_aif.types import Floats, Ints

STATE_STREAM = 103  # independent of the other streams that `seed` starts


def simulate_agents(
    replay: Replay,
    values: Floats,
    seed: int,
    world: object = None,
    recorded: RecordedOutcomes | RecordedValues | None = None,
    imposed_actions: Ints | None = None,
) -> list[TrialData]:
    """Simulate agents with the blocks, offers, conditions, forced choices and misses of the trials in `replay`.

    Args:
        replay: the design.
        values: the parameters as (agent, parameter), in natural units.
        seed: of all random draws.
        world: replaces the task's `world`.
        recorded: which outcomes to take from `replay`, if its trials are real.
        imposed_actions: an action for each step, which replaces the choices and misses of every trial.
    """
    layout, (rows, task_index) = replay.layout, replay.index_runs(len(values))
    requests, worlds, world_row = encode_runs(replay, values, world)
    inputs, runs = _build_world_inputs(replay, worlds, rows, world_row[task_index]), np.arange(len(rows))
    if imposed_actions is not None:
        actions = np.broadcast_to(imposed_actions.astype(np.int32), inputs.actions.shape)
        length = np.full_like(inputs.length, inputs.time_count)
        inputs = dataclasses.replace(inputs, actions=actions, length=length, offers=None)
    if recorded:
        inputs = _impose_recorded_outcomes(inputs, replay, rows, recorded)
    if isinstance(recorded, RecordedOutcomes):
        states = sample_hidden_states(
            recorded, replay.trial_inputs, inputs, np.random.default_rng([seed, STATE_STREAM])
        )
        inputs = dataclasses.replace(inputs, states=states)
    job = requests.build_job(inputs, task_index, record_level=LEVELS["behaviour"], row=runs, agents=runs, seed=seed)
    execute_job(job)

    actions = layout.from_engine_axes(_read_actions(job), MISSING)
    is_free = layout.from_engine_axes(inputs.actions, MISSING) == FREE
    outcomes, evidence = _read_outcomes(job)
    learning = np.repeat(inputs.learning_enabled[..., None], inputs.time_count, -1)
    fields = {
        "actions": actions,
        "outcomes": layout.from_engine_axes(outcomes, MISSING).astype(int),
        "scored": is_free & (actions != MISSING) & (len(replay.model.policies) > 1),
        "learning": layout.from_engine_axes(learning, 1)[..., 0] > 0,
    }
    if evidence is not None:
        fields["evidence"] = layout.from_engine_axes(evidence, 0)
    if inputs.offers is not None:
        if not layout.is_open_ended and not inputs.offers[:, :, 1:].all():
            raise InputError("Choices cannot be fitted if the world limits the offers after the first step.")
        fields["offers"] = layout.from_engine_axes(inputs.offers, 1)[:, :, 0] > 0

    def group_by_top_trial(recorded: np.ndarray) -> np.ndarray:
        shape = len(recorded), inputs.trial_count, recorded.shape[1] // inputs.trial_count, *recorded.shape[2:]
        return layout.from_engine_axes(recorded.reshape(shape), get_missing_value(recorded))

    levels = [
        (group_by_top_trial(_read_actions(level)), group_by_top_trial(_read_observations(level)))
        for level in job.list_levels()[1:]
    ]
    return [
        dataclasses.replace(
            replay.trial_data,
            lower=tuple(LowerLevelData(*(array[agent] for array in level)) for level in levels),
            **{name: array[agent] for name, array in fields.items()},
        )
        for agent in range(len(values))
    ]


def _build_world_inputs(replay: Replay, worlds: TrialInputs, rows: Ints, world_row: Ints) -> TrialInputs:
    """Build a row of inputs per run from `world_row` of `worlds` by trial, with the design of `replay` imposed."""
    design, layout, recorded = replay.trial_data, replay.layout, replay.trial_inputs
    trials = 0 if layout.is_open_ended else layout.to_grid(np.arange(len(design)), 0)[rows]
    inputs = _select_inputs(worlds, world_row, trials)
    is_forced = np.zeros_like(design.scored) if design.forced is None else design.forced
    is_missed = mark_missed_steps(replay.model, design)
    is_imposed = layout.to_engine_axes(is_missed | (is_forced & (design.actions != MISSING)), True)
    actions, length = np.where(is_imposed, recorded.actions, FREE)[rows], recorded.length[rows]
    if not layout.is_open_ended:
        length = np.where(layout.to_engine_axes(is_missed, True).any(axis=-1)[rows] | (length == 0), length, 10**9)
    return dataclasses.replace(
        inputs,
        actions=np.where(actions == FREE, inputs.actions, actions),
        length=np.minimum(length, recorded.time_count),
        learning_enabled=inputs.learning_enabled * recorded.learning_enabled[rows],
        offers=inputs.offers if recorded.offers is None else recorded.offers[rows],
    )


def _impose_recorded_outcomes(
    inputs: TrialInputs, replay: Replay, rows: Ints, recorded: RecordedOutcomes | RecordedValues
) -> TrialInputs:
    """Return `inputs`, whose runs follow `rows` of `replay`, with the outcomes that `recorded` takes from `replay`."""
    codes = replay.layout.to_engine_axes(recorded.build_codes(replay.trial_data), FREE)[rows]
    evidence = inputs.evidence
    if (codes == SOFT).any():
        is_own = (codes == SOFT).repeat(np.diff(replay.model.outcome_offsets), axis=-1)
        evidence = np.where(is_own, replay.trial_inputs.evidence[rows], 0 if evidence is None else evidence)
    outcomes = np.where(codes == FREE, inputs.outcomes, codes).astype(np.int32)
    lower, real_lower = inputs.lower, replay.trial_inputs.lower
    if lower and real_lower and isinstance(recorded, RecordedOutcomes) and recorded.is_lower_own.any():
        is_own = merge_trial_axes(recorded.mark_own_lower_trials(replay.trial_inputs))[rows]
        lower_outcomes = np.where(is_own[..., None, None], real_lower.outcomes[rows], lower.outcomes)
        length = np.where(is_own, real_lower.length[rows], lower.length)
        if real_lower.evidence is not None:
            world_evidence = 0 if lower.evidence is None else lower.evidence
            lower_evidence = np.where(is_own[..., None, None], real_lower.evidence[rows], world_evidence)
            lower = dataclasses.replace(lower, evidence=lower_evidence)
        lower = dataclasses.replace(lower, outcomes=lower_outcomes, length=length)
    return dataclasses.replace(inputs, outcomes=outcomes, evidence=evidence, lower=lower)


def _select_inputs(inputs: TrialInputs, rows: Ints, trials: Any) -> TrialInputs:
    """Select `rows` and `trials` of `inputs`. Both broadcast to (run, trial)."""
    arrays: dict[str, Any] = {name: x[rows, trials] for name, x in vars(inputs).items() if isinstance(x, np.ndarray)}
    if inputs.lower:
        lower_trials = merge_trial_axes(trials[..., None] * inputs.time_count + np.arange(inputs.time_count))
        arrays["lower"] = _select_inputs(inputs.lower, rows.repeat(inputs.time_count, axis=1), lower_trials)
    return dataclasses.replace(inputs, **arrays)


def _read_observations(job: Job) -> np.ndarray:
    """Return the packed outcomes of `job` or, for a continuous model, the values of its outcomes and inputs."""
    record = job.record
    if not job.tasks[0].is_continuous and (gaussians := job.model.gaussian_modalities):
        return np.where(np.isin(range(len(job.model.modalities)), gaussians), record.observed_value, record.observed)
    return np.concatenate([record.observed, record.input_value], -1) if job.tasks[0].is_continuous else record.observed


def _read_outcomes(job: Job) -> tuple[Ints, Floats | None]:
    """Return the codes and the evidence of the outcomes of `job`."""
    if job.tasks[0].is_continuous:
        return encode_values(_read_observations(job))
    inputs = job.trial_inputs
    is_soft = (inputs.outcomes == SOFT) & (np.arange(inputs.time_count) < job.record.length[..., None])[..., None]
    is_soft[..., list(job.model.gaussian_modalities)] = False
    return unpack_outcomes(job.model, np.where(is_soft, SOFT, _read_observations(job)), inputs.evidence)


def _read_actions(job: Job) -> np.ndarray:
    if job.tasks[0].is_continuous:
        return job.record.chosen.astype(int)
    return find_action_indices(job.record.chosen_action.astype(int), job.model.joint_actions)
