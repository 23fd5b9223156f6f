"""Selection of the source of simulated outcomes: the `world` argument, the task's World, or resampled data."""

import contextlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from neuro_aif.data.dataset import TrialData, concatenate_trials, factorize_conditions
from neuro_aif.data.trials.implied_outcomes import has_choices
from neuro_aif.declarations import LEVELS
from neuro_aif.errors import InputError, format_names, make_unknown_name_error
from neuro_aif.fitting.likelihood.replay import Replay
from neuro_aif.fitting.model_spec import REFUSAL_ERRORS, ModelSpec, get_first_context
from neuro_aif.fitting.validation.agent_simulation import simulate_agents
from neuro_aif.fitting.validation.continuous_outcomes import RecordedValues
from neuro_aif.fitting.validation.design_checks import validate_endings
from neuro_aif.fitting.validation.hidden_states import collect_world_tables
from neuro_aif.fitting.validation.outcome_resampling import OutcomeResampler
from neuro_aif.fitting.validation.recorded_outcomes import PARAMETER_SHIFT, RecordedOutcomes, find_ancestors
from neuro_aif.fitting.validation.residuals import (
    encode_outcome_distributions,
    factorize_rows,
    is_contradicted,
    scale_values,
)
from neuro_aif.introspection import inspect_parameters
from neuro_aif.model import Model, Task, World
from neuro_aif.model.gaussian import get_parameter_table
from neuro_aif.model.model import COUNTS
from neuro_aif.model.world import FREE, BoundWorld, bind_world
from neuro_aif.run.job import Job
from neuro_aif.run.workers import execute_job
from neuro_aif.types import Flags, Floats

WorldOption = World | Task | Sequence[World] | Mapping[int, World] | Callable[..., World | Task] | str | None
"""As a Task's `world`, or a Task that has it; a function of a `row` of the table; or "task" or "data"."""

MAX_CHECKED_CONTEXTS = 500  # combinations of conditions whose trials are used to test a World
MAX_PROBED_TRIALS = 200  # on which a continuous World is tested for dependence on the agent
SHIFT_SCALES = (1, -1, 0.1, -0.1, 0.01, -0.01)  # of PARAMETER_SHIFT, tried in this order
WORLD_OPTION_HINT = (
    "Specify the outcomes of choices with world=, such as tasks.bandit(chances=[0.7, 0.3]), a World, or a "
    "function of a `row` of your table that returns either. To skip this check, use world='task' or world='data'."
)


class OutcomeSource(NamedTuple):
    description: str
    world: WorldOption = None  # overrides the task's world
    resampler: OutcomeResampler | None = None
    recorded: Any = None  # a RecordedOutcomes or RecordedValues: what is taken from real trials
    repeats_trials: bool = False  # no level has a choice, so the real trials are used unchanged

    def resolve_world(self, participant: TrialData) -> WorldOption:
        """Return the value that replaces the task's `world` in the trials of `participant`, or None."""
        world = self.world
        if callable(world) and "row" in inspect_parameters(world):
            if participant.source is None:
                raise InputError("These trials have no table, so the world cannot be a function of its `row`.")
            return [
                _get_trial_world(world(row=row), trial) for trial, (_, row) in enumerate(participant.rows.iterrows())
            ]
        return world.world if isinstance(world, Task) else world


def select_outcome_source(
    model_spec: ModelSpec,
    participants: Sequence[TrialData],
    world: WorldOption,
    is_real_data: bool,
    strata: Sequence[np.ndarray] = (),
) -> OutcomeSource:
    """Select the source of simulated outcomes, or raise InputError if `world` is needed to determine it.

    Args:
        model_spec: the model to simulate.
        participants: the trials to simulate.
        world: the `world` argument of the public function.
        is_real_data: whether the outcomes of `participants` were observed, and so can test or replace a World.
        strata: labels of the concatenated trials of `participants`. Outcomes are resampled only within equal labels.
    """
    if isinstance(world, str) and world not in ("task", "data"):
        raise make_unknown_name_error("world", world, ["task", "data"])
    task = model_spec.build_median_task(get_first_context(participants[0]))
    model, is_given = task.acting_model, world is not None and not isinstance(world, str)
    source, is_sampled = OutcomeSource("", world if is_given else None), np.ones(len(model.modalities), bool)
    given_world = source.resolve_world(participants[0])
    if task.is_continuous:
        return _select_continuous_source(model_spec, task, participants[0], source, world, is_real_data)
    if is_real_data:
        validate_endings(task, participants)
        if world is None and not _has_any_choices(task):
            return OutcomeSource("each participant's own trials", repeats_trials=True)
        bound_world = _bind_first_world(task.replace(world=given_world) if is_given else task)
        recorded = RecordedOutcomes.from_participants(model_spec, participants, bound_world, is_override=is_given)
        if isinstance(world, str) and world == "task":
            recorded = recorded.disable_own_outcomes()
        is_free = recorded.build_codes(concatenate_trials(participants)) == FREE
        is_free[..., [link.modality for link in recorded.links]] &= ~recorded.is_lower_own[:, None]
        source, is_sampled = source._replace(recorded=recorded), is_free.any(axis=(0, 1)) & ~recorded.is_implied

    def describe_source(origin: str) -> OutcomeSource:
        """Return `source`, with a description in which `origin` supplies the sampled outcomes."""
        is_own = source.recorded.is_own.any(axis=0) if source.recorded else False
        own_modalities = [model.modalities[g] for g in np.flatnonzero(is_own)]
        if source.recorded and source.recorded.is_lower_own.any():
            own_modalities += task.lower.model.modalities
        own = [f"each participant's own {format_names(own_modalities)}"]
        parts = own * bool(len(own_modalities)) + [origin] * bool(is_sampled.any() or not len(own_modalities))
        return source._replace(description=", and otherwise from ".join(parts))

    if isinstance(world, str) and world == "task":
        return describe_source("the task's World, without checks")
    unspecified_array = _find_unspecified_array(model_spec, participants[0], given_world, is_sampled)
    if is_given:
        if unspecified_array:
            raise InputError(f"`world` does not specify {unspecified_array}. Add that array to it.")
        return describe_source("the `world` argument")
    can_test = is_real_data and model.trial_length is not None and not participants[0].lower
    can_resample = can_test and not model.can_end_early
    if world is not None and not can_resample:
        raise InputError("world='data' needs fits of real trials, with one level and a fixed length.")
    is_specified = world is None and not unspecified_array
    # An own sequence, such as one of beads, is often fixed by design. The World only extends it, so it is not tested.
    is_tested = is_sampled & ~recorded.mark_own_sequences() if can_test else np.zeros_like(is_sampled)
    if is_specified and not _is_world_contradicted(model_spec, participants, is_tested):
        return describe_source("the task's World" + ", which is consistent with the data" * bool(is_tested.any()))
    reason = (
        f"The task has no World that sets {unspecified_array}"
        if unspecified_array
        else "The outcomes do not follow the task's World"
    )
    if not can_resample:
        raise InputError(f"{reason}. {WORLD_OPTION_HINT}")
    resampler = OutcomeResampler(model, participants, recorded.is_own, strata)
    if world is None and not (resampler.fits_data and participants[0].actions.size):
        raise InputError(
            f"{reason}, and the data do not show one schedule common to all participants. {WORLD_OPTION_HINT}"
        )
    return describe_source("the data, resampled from nearby trials with the same choice")._replace(resampler=resampler)


def _select_continuous_source(
    model_spec: ModelSpec, task: Task, design: TrialData, source: OutcomeSource, world: WorldOption, is_real_data: bool
) -> OutcomeSource:
    """Complete `source` for the continuous `task`. Real trials keep their inputs and choice-free outcomes."""
    model, keyword = task.model, world if isinstance(world, str) else None
    keeps_outcomes = (
        is_real_data
        and source.world is None
        and keyword != "task"
        and model.choice_dependent_variables.isdisjoint(model.outcomes)
    )
    if keyword == "data" and not keeps_outcomes:
        raise InputError("For a continuous model, world='data' needs real trials whose outcomes no choice affects.")
    if keeps_outcomes and not model.options:
        return OutcomeSource("each participant's own trials", repeats_trials=True)
    if is_real_data:
        given_inputs = (
            source.world is not None and _get_trial_world(task.replace(world=source.resolve_world(design)), 0).inputs
        )
        is_own = [
            keeps_outcomes if name in model.outcomes else name not in (given_inputs or ()) for name in model.modalities
        ]
        source = source._replace(recorded=RecordedValues(model, np.array(is_own)))
    if keeps_outcomes:
        return source._replace(description="each participant's own outcomes")
    if keyword == "task":
        return source._replace(description="the task's World, without checks")
    if not model.reflexes and (name := _find_world_parameter(model_spec, design, source)):
        raise InputError(
            f"The simulated outcomes would depend on each agent's {name}. Set it in World(parameters=...), "
            "in the task or as world=. To skip this check, use world='task'."
        )
    return source._replace(description="the task's World" if source.world is None else "the `world` argument")


def _find_world_parameter(model_spec: ModelSpec, design: TrialData, source: OutcomeSource) -> str | None:
    """Return a free parameter that changes the outcomes of imposed choices in the first trials of `design`, or None."""
    first_trials = design.select_trials(slice(MAX_PROBED_TRIALS), design.name)
    replay, world = Replay(model_spec, first_trials, "forget"), source.resolve_world(first_trials)

    def simulate_outcomes(shifts: Floats) -> list[Floats | None]:
        values, options = model_spec.to_natural(PARAMETER_SHIFT * shifts)[None], replay.model.plans[[0, -1]]
        return [simulate_agents(replay, values, 0, world, source.recorded, option)[0].evidence for option in options]

    unit_shifts = np.eye(len(model_spec.free_parameters))
    reference = simulate_outcomes(np.zeros(len(unit_shifts)))
    if np.array_equal(reference, simulate_outcomes(np.ones(len(unit_shifts)))):  # type: ignore[arg-type]
        return None
    is_influential = (not np.array_equal(reference, simulate_outcomes(shifts)) for shifts in unit_shifts)  # type: ignore[arg-type]
    return next(itertools.compress(model_spec.parameter_names, is_influential), "parameters")


def _has_any_choices(task: Task) -> bool:
    return has_choices(task.acting_model) or (task.lower is not None and _has_any_choices(task.lower))


def _bind_first_world(task: Task) -> BoundWorld:
    return bind_world(_get_trial_world(task, 0) or World(), task.model, task.model.trial_length or 1)


def _get_trial_world(source: World | Task, trial: int) -> World:
    if not isinstance(source, World | Task):
        raise InputError(f"The function of a row must return a World or a Task; got {source!r}.")
    if isinstance(source, World):
        return source
    return source.world(trial) if callable(source.world) else source.worlds(trial + 1)[-1]


def _build_shifted_task(model_spec: ModelSpec, shift: float, context: Mapping[str, object]) -> Task:
    """Build the task at `shift` prior sds from the medians, or at a smaller shift if the task function refuses that.

    The priors that `simulate_choices` makes from its values are unbounded, so a shift can leave the valid range.
    """
    for scale in SHIFT_SCALES:
        with contextlib.suppress(*REFUSAL_ERRORS):
            values = model_spec.to_natural(np.full(len(model_spec.free_parameters), scale * shift))
            return model_spec.build_task(values, context)
    return model_spec.build_task(model_spec.medians, context)


def _find_unspecified_array(
    model_spec: ModelSpec, participant: TrialData, world: WorldOption, is_sampled: Flags
) -> str | None:
    """Describe an array that `world` omits and that would be taken from each agent's beliefs, or return None.

    Only the arrays behind the modalities in the mask `is_sampled` matter.
    """
    tables_by_shift = []
    for shift in 0.0, PARAMETER_SHIFT:
        task = _build_shifted_task(model_spec, shift, get_first_context(participant))
        model, process = task.model, _bind_first_world(task if world is None else task.replace(world=world))
        modalities = np.flatnonzero(is_sampled & (process.outcomes == FREE).any(axis=0))
        factors = [f for f in find_ancestors(model, modalities) if (process.states[:, f] == FREE).any()]
        tables_by_shift.append(collect_world_tables(model, process))
        for (table_type, i), table in tables_by_shift[-1].items():
            if i not in (modalities if table_type == "likelihood" else factors):
                continue
            name, reference = model.get_owner_names(table_type)[i], tables_by_shift[0][table_type, i]
            table, reference = (x and get_parameter_table(x) for x in (table, reference))
            if table and reference and not np.allclose(table.data, reference.get_values_at(table.flat_indices)):
                return f"{table_type}[{name!r}], which would depend on each agent's parameters"
            is_learned = table_type in ("likelihood", "transitions") and model.tables[COUNTS[table_type]][i]
            if is_learned and not (process.tables[table_type][i] or model.tables[table_type][i]):
                return f"{table_type}[{name!r}], which the agent learns"
    return None


def _is_world_contradicted(model_spec: ModelSpec, participants: Sequence[TrialData], is_tested: Flags) -> bool:
    """Replay the real trials through an ideal observer of the task's World, and test its outcome predictions.

    Only the modalities in the mask `is_tested` count.
    """
    if not is_tested.any():
        return False
    context_counts = np.cumsum(
        [len(factorize_conditions(participant.conditions, len(participant))[0]) for participant in participants]
    )
    if (
        len(factorize_conditions(concatenate_trials(participants).conditions, sum(map(len, participants)))[0])
        > MAX_CHECKED_CONTEXTS
    ):
        participants = participants[: max(1, int(np.searchsorted(context_counts, MAX_CHECKED_CONTEXTS)))]
    all_trials = concatenate_trials(participants)
    replay, (distinct_contexts, context_index) = (
        Replay(model_spec, all_trials, "forget"),
        factorize_conditions(all_trials.conditions, len(all_trials)),
    )
    tasks, trial = (
        [model_spec.build_median_task(context) for context in distinct_contexts],
        np.concatenate([np.arange(len(p)) for p in participants]),
    )
    pair = factorize_rows(context_index, trial)
    trial_worlds = [
        (context_index[i], _get_trial_world(tasks[context_index[i]], trial[i]))
        for i in np.unique(pair, return_index=True)[1]
    ]
    index, distinct_worlds = pd.factorize(pd.Series(trial_worlds))
    observers = [
        observer
        for context, world in distinct_worlds
        if (observer := _build_ideal_observer(tasks[context], world or World()))
    ]
    if len(observers) < len(distinct_worlds):
        return False
    try:
        rows = np.arange(replay.layout.row_count)
        job = Job(
            observers,
            replay.trial_inputs,
            record_level=LEVELS["beliefs"],
            row=rows,
            task_index=replay.layout.to_grid(index[pair], 0),
        )
        execute_job(job)
    except InputError:  # an outcome with probability 0 under the World
        return True
    forecast, observed = (
        replay.layout.from_engine_axes(job.record.outcome_forecast)[0],
        encode_outcome_distributions(replay.model, all_trials),
    )
    for g in replay.model.gaussian_modalities:
        means = replay.layout.from_engine_axes(job.record.outcome_mean)[0][..., g]
        forecast[..., replay.model.outcome_offsets[g]] = scale_values(replay.model, all_trials, g, means)
    observed[..., ~is_tested.repeat(np.diff(replay.model.outcome_offsets))] = np.nan
    return any(is_contradicted(forecast[:, t], observed[:, t], all_trials, t) for t in range(observed.shape[1]))


def _build_ideal_observer(task: Task, world: World) -> Task | None:
    """Build a task whose model is `world`. Return None if `world` forces outcomes, since no array then describes it."""
    model = task.acting_model
    process = bind_world(world, model, model.trial_length or 1)
    if (process.outcomes != FREE).any():
        return None
    arguments = {name: x for name, x in model.to_arguments().items() if name not in (*COUNTS.values(), *process.tables)}
    for (table_type, i), table in collect_world_tables(model, process).items():
        name = model.get_owner_names(table_type)[i]
        is_forced = table_type != "likelihood" and process.states[0, i] != FREE
        if is_forced and table_type == "initial":
            arguments.setdefault(table_type, {})[name] = int(process.states[0, i])
        elif table and not (is_forced and table_type == "carry_over"):
            arguments.setdefault(table_type, {})[name] = model.to_entry(table_type, table)
    return Task(Model(**arguments)).replace(scheme="filter")
