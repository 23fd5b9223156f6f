"""An agent's internal quantities at each time, as regressors for fMRI, EEG and reaction times."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import entr, rel_entr

from neuro_aif.declarations import PARTS, VARIABLES
from neuro_aif.errors import InputError, make_unknown_name_error
from neuro_aif.model import ContinuousModel, Model
from neuro_aif.model.sparse_table import LOG_FLOOR
from neuro_aif.signals.action_support import align_steps_to_times, compute_action_values, compute_chosen_action_mask
from neuro_aif.signals.clock import Clock
from neuro_aif.signals.continuous_regressors import define_value_formulas, iter_continuous_regressors
from neuro_aif.signals.epoching import assign_onsets
from neuro_aif.signals.error_units import compute_state_drive, get_sensory_activity
from neuro_aif.signals.response_times import compute_decision_time
from neuro_aif.signals.timeline import Timeline
from neuro_aif.signals.trace_access import (
    FLOOR_TOLERANCE,
    get_reward_prediction_error,
    get_run_parameters,
    has_variable,
    make_outcome_template,
    read_array,
    round_small_to_zero,
    warn_constant_signal,
)
from neuro_aif.traces.behaviour_table import behaviour_table
from neuro_aif.traces.metadata import get_variable, read_settings, task_of
from neuro_aif.types import Floats

_EFE_TERM_NAMES = [
    part.name for part in PARTS if part.category in ("gain", "information")
]  # the novelty terms are summed
_LEARNING_VARIABLES = [variable for variable in VARIABLES if variable.requires.endswith("_counts")]


class Regressor(NamedTuple):
    # It returns (..., time). A fit can specialise it if it uses `read_array`, and not `.values`.
    formula: Callable[[xr.DataTree], Floats]
    is_outcome_response: bool  # if False, the regressor describes the agent just before it acts
    record_level: str = "beliefs"  # the minimum record level that `formula` needs
    drive: Callable[[xr.DataTree], Floats] | None = None  # returns (..., time, iteration), whose sum is the regressor


def define_regressors(model: Model | ContinuousModel, terms: Iterable[str] = ()) -> dict[str, Regressor]:
    """Define every regressor of the acting `model` and the custom `terms`, by name, without computing any."""
    if isinstance(model, ContinuousModel):
        return _define_continuous_regressors(model)
    definitions: dict[str, Regressor] = {}
    for g, name in enumerate(map(str, model.modalities)):
        drive = partial(_compute_sensory_drive, name)
        if g in model.gaussian_modalities:
            definitions |= {key: Regressor(formula, True) for key, formula in define_value_formulas(name).items()}
        else:
            definitions[f"{name}_surprise"] = Regressor(partial(_compute_surprise, name), True)
            definitions[f"{name}_outcome_error"] = Regressor(partial(_compute_outcome_error, name), True)
        definitions[f"{name}_sensory_error"] = Regressor(partial(_sum_iterations, drive), True, "neural", drive)
    for name in map(str, model.factors):
        drive = partial(_compute_factor_drive, name)
        definitions[f"{name}_update"] = Regressor(partial(_compute_belief_update, name), True)
        definitions[f"{name}_state_error"] = Regressor(partial(_compute_state_error, name), True, "neural", drive)
    for variable in _LEARNING_VARIABLES:
        for name, counts in zip(map(str, model.get_owner_names(variable.requires)), model.tables[variable.requires]):
            if counts is not None:
                formula = partial(_get_recorded_values, variable.group, variable.name, name)
                definitions[f"{name}_{variable.name}"] = Regressor(formula, True)
    definitions["reward_prediction_error"] = Regressor(
        lambda traces: read_array(get_reward_prediction_error(traces)), True
    )
    definitions["dopamine"] = Regressor(_compute_dopamine, True, "neural")
    choice_formulas: dict[str, Callable[[xr.DataTree], Floats]] = {
        **_define_choice_statistics(),
        "chosen_value": partial(_compute_chosen_value, model),
        "expected_value": lambda traces: _sum_defined(
            _get_action_probability(traces) * compute_action_values(traces, model)
        ),
        **{
            name: partial(_average_over_policies, name)
            for name in ("expected_free_energy", *_EFE_TERM_NAMES, "novelty")
        },
        **{f"{name}_term": partial(_average_over_policies, name) for name in terms},
        **{f"{name}_state_entropy": partial(_compute_state_entropy, name) for name in map(str, model.factors)},
        "reaction_time": lambda traces: compute_decision_time(traces, model),
    }
    definitions |= {name: Regressor(formula, False) for name, formula in choice_formulas.items()}
    return definitions | {
        "gamma": Regressor(lambda traces: get_variable(traces, "precision", "gamma").values[..., -1], False, "neural")
    }


def _define_choice_statistics() -> dict[str, Callable[[xr.DataTree], Floats]]:
    return {
        "log_probability": lambda traces: align_steps_to_times(
            traces, get_variable(traces, "actions", "log_probability")
        ),
        "choice_entropy": lambda traces: _sum_defined(entr(_get_action_probability(traces))),
        "policy_entropy": lambda traces: _sum_defined(entr(read_array(get_variable(traces, "policies", "posterior")))),
    }


def _define_continuous_regressors(model: ContinuousModel) -> dict[str, Regressor]:
    definitions = {name: Regressor(*fields) for name, *fields in iter_continuous_regressors(model)}  # type: ignore[arg-type]
    choice_formulas = _define_choice_statistics() | {
        name: partial(_average_over_policies, name) for name in ("expected_free_energy", "utility", "information_gain")
    }
    return definitions | {name: Regressor(formula, False) for name, formula in choice_formulas.items() if model.options}


def define_belief_regressors(model: Model) -> dict[str, Regressor]:
    """Define the belief in each state of `model`, and the forecast of each state and outcome, by name."""
    if not isinstance(model, Model):  # a continuous model has no labels
        return {}
    return {
        f"{owner}_{infix}_{label}": Regressor(
            partial(_get_probability, group, variable, str(owner), index), variable == "forecast"
        )
        for group, variable, infix, owners, label_sets in [
            ("states", "online_belief", "belief", model.factors, model.states),
            ("states", "forecast", "state_forecast", model.factors, model.states),
            ("outcomes", "forecast", "outcome_forecast", model.modalities, model.outcomes),
        ]
        for i, (owner, labels) in enumerate(zip(owners, label_sets))
        if group == "states" or i not in model.gaussian_modalities
        for index, label in enumerate(labels)
    }


def _get_probability(group: str, variable: str, owner: str, index: int, traces: xr.DataTree) -> Floats:
    return read_array(get_variable(traces, group, variable, owner))[..., index]


def _get_regressor_definitions(traces: xr.DataTree, beliefs: bool) -> dict[str, Regressor]:
    task = task_of(traces)
    belief_definitions = define_belief_regressors(task.acting_model) if beliefs else {}
    return define_regressors(task.acting_model, task.terms) | belief_definitions


def compute_regressor(traces: xr.DataTree, definition: Regressor) -> Floats:
    """Evaluate `definition` on `traces`, as (..., trial, time). Values within FLOOR_TOLERANCE are made equal."""
    values = np.array(definition.formula(traces))  # a copy, since a formula may return a variable of `traces`
    equalize_uniform_values(values)
    return values


def equalize_uniform_values(values: Floats) -> None:
    """Set `values`, (..., trial, time), to one number at each time or at all, if they are within FLOOR_TOLERANCE."""
    if values.ndim < 2 or not values.size:
        return
    maximum, minimum = (extreme.reduce(values, -2, keepdims=True) for extreme in (np.fmax, np.fmin))
    peak, trough = np.fmax.reduce(maximum, -1, keepdims=True), np.fmin.reduce(minimum, -1, keepdims=True)
    level = round_small_to_zero(np.where(peak - trough < FLOOR_TOLERANCE, peak, maximum).round(12))
    changes = (maximum - minimum < FLOOR_TOLERANCE) & ((maximum != level) | (minimum != level))
    if changes.any():
        np.copyto(values, level, where=changes & ~np.isnan(values))


def is_constant(values: Floats) -> bool:
    """Return whether `values` has several non-NaN entries, all within FLOOR_TOLERANCE of each other."""
    valid_values = values[~np.isnan(values)]
    return valid_values.size > 1 and bool(np.ptp(valid_values) < FLOOR_TOLERANCE)


def _is_same_in_every_trial(values: Floats) -> bool:
    """Return whether `values`, (..., time), depends only on the time in the trial."""
    trials = values.reshape(-1, values.shape[-1])
    ranges = np.fmax.reduce(trials) - np.fmin.reduce(trials)
    return len(trials) > 1 and bool(np.fmax.reduce(ranges) < FLOOR_TOLERANCE)


def _make_time_template(traces: xr.DataTree) -> xr.DataArray:
    if "time" not in (template := make_outcome_template(traces)).dims:
        raise InputError("Regressors need the time axis. Select rows from the table, not a time from the traces.")
    return template


def regressor(traces: xr.DataTree, name: str, *, clock: Clock | None = None) -> xr.DataArray:
    """Compute one column of `regressors`.

    Args:
        traces: recorded at "beliefs" or above. Regressors that need neurons need "neural".
        name: the name of the column.
        clock: the outcome onsets.

    Returns:
        The values as (agent, trial, time), with each outcome's `onset` on the clock, which `bold` reads.
    """
    template, definitions = _make_time_template(traces), _get_regressor_definitions(traces, beliefs=True)
    if name not in definitions:
        raise make_unknown_name_error("regressor", name, definitions)
    values = compute_regressor(traces, definitions[name])
    if is_constant(values):
        warn_constant_signal(
            f"{name} is constant", "it does not vary in these traces, so leave it out of a regression."
        )
    return assign_onsets(
        Timeline(traces, clock or Clock(), needs_neurons=False), template.copy(data=values).rename(name)
    )


def regressors(traces: xr.DataTree, *, clock: Clock | None = None, beliefs: bool = False) -> pd.DataFrame:
    """Tabulate the outcomes at each time, the agent's response to them, and the choice that followed.

    Undefined values are NaN, such as surprise at a missing outcome, or a choice at the last time.

    Args:
        traces: recorded at "beliefs" or above. Columns that need neurons are included if the traces have them.
        clock: if given, adds each outcome's `onset`.
        beliefs: add `<factor>_belief_<state>`, and the forecasts made before each time's outcome,
            `<factor>_state_forecast_<state>` and `<modality>_outcome_forecast_<outcome>`.

    Returns:
        A row per agent, trial and time. `attrs["constant"]` names the regressors that do not vary, and
        `attrs["same_in_every_trial"]` those that change only with the time in the trial.
    """
    template, model, table = _make_time_template(traces), task_of(traces).acting_model, behaviour_table(traces)
    series = compute_outcome_regressors(traces, beliefs) | compute_choice_regressors(traces, beliefs)
    columns = {name: values.values for name, values in series.items()}
    regressor_columns = dict(columns)
    if clock is not None:
        columns["onset"] = (
            assign_onsets(Timeline(traces, clock, needs_neurons=False), template)
            .onset.variable.set_dims(dict(template.sizes))
            .values
        )
    conflicting_names = columns.keys() & set(model.modalities) - {"log_probability"}
    table = table.rename(columns={name: f"{name}_outcome" for name in conflicting_names}).drop(
        columns="log_probability"
    )
    table = table.join(pd.DataFrame({name: values.ravel() for name, values in columns.items()}))
    return mark_constant_columns(table, regressor_columns)


def mark_constant_columns(table: pd.DataFrame, columns: Mapping[str, Floats]) -> pd.DataFrame:
    """List in `table.attrs` those `columns`, each (..., time), that are constant or the same in every trial."""
    constant_names = [name for name, values in columns.items() if is_constant(values)]
    repeating_names = [
        name for name, values in columns.items() if name not in constant_names and _is_same_in_every_trial(values)
    ]
    table.attrs |= {"constant": constant_names, "same_in_every_trial": repeating_names}
    return table


def _compute_available_regressors(
    traces: xr.DataTree, is_outcome_response: bool, beliefs: bool
) -> dict[str, xr.DataArray]:
    template, has_neurons = _make_time_template(traces), has_variable(traces, "precision", "dopamine")
    values_by_name, missing_names = {}, []
    for name, definition in _get_regressor_definitions(traces, beliefs).items():
        if definition.is_outcome_response == is_outcome_response and (
            has_neurons or definition.record_level != "neural"
        ):
            try:
                values_by_name[name] = template.copy(data=compute_regressor(traces, definition))
            except InputError:
                if "recorded_in_format" not in read_settings(traces):
                    raise
                missing_names.append(name)
    if missing_names:
        warnings.warn(
            f"Traces stored by an earlier version lack {', '.join(missing_names)}. Use rerun(traces).", stacklevel=4
        )
    return values_by_name


def compute_choice_regressors(traces: xr.DataTree, beliefs: bool = False) -> dict[str, xr.DataArray]:
    """Compute the regressors that describe the agent at each time, just before it acts, with its `beliefs` if true."""
    return _compute_available_regressors(traces, is_outcome_response=False, beliefs=beliefs)


def compute_outcome_regressors(traces: xr.DataTree, beliefs: bool = False) -> dict[str, xr.DataArray]:
    """Compute the regressors of the agent's response to each time's outcomes, with its forecasts if `beliefs`."""
    return _compute_available_regressors(traces, is_outcome_response=True, beliefs=beliefs)


def _sum_defined(terms: Floats) -> Floats:
    """Sum the non-NaN `terms` along the last axis. The sum is NaN if all are NaN."""
    ones, is_undefined = np.ones(terms.shape[-1]), np.isnan(terms)
    return (
        np.where(~is_undefined @ ones > 0, np.where(is_undefined, 0, terms) @ ones, np.nan)
        if is_undefined.any()
        else terms @ ones
    )


def _get_action_probability(traces: xr.DataTree) -> Floats:
    return align_steps_to_times(traces, get_variable(traces, "actions", "probability"))


def _compute_chosen_value(model: Model, traces: xr.DataTree) -> Floats:
    return _sum_defined(
        np.where(compute_chosen_action_mask(traces, model), compute_action_values(traces, model), np.nan)
    )


def _average_over_policies(name: str, traces: xr.DataTree) -> Floats:
    return _sum_defined(
        read_array(get_variable(traces, "policies", "posterior")) * read_array(get_variable(traces, "policies", name))
    )


def _compute_state_entropy(factor: str, traces: xr.DataTree) -> Floats:
    return _sum_defined(entr(read_array(get_variable(traces, "states", "online_belief", factor))))


def _compute_belief_update(factor: str, traces: xr.DataTree) -> Floats:
    posterior, prior = (
        read_array(get_variable(traces, "states", variable, factor)) for variable in ("online_belief", "forecast")
    )
    return _sum_defined(rel_entr(posterior, prior.clip(LOG_FLOOR))).clip(0)


def _compute_by_scheme(
    traces: xr.DataTree, compute_default: Callable[[], Floats], compute_spm: Callable[[], Floats]
) -> Floats:
    """Use `compute_spm` for runs under "spm", and `compute_default` for the rest. Only a sweep can need both."""
    template = make_outcome_template(traces)
    parameters, parameter_index = get_run_parameters(traces, template)
    uses_spm_signals = np.array([run_parameters.traits.spm.defines_signals for run_parameters in parameters])[
        parameter_index
    ]
    if uses_spm_signals.all() or not uses_spm_signals.any():
        return compute_spm() if uses_spm_signals.all() else compute_default()
    return np.where(
        uses_spm_signals.reshape(uses_spm_signals.shape + (1,) * (template.ndim - uses_spm_signals.ndim)),
        compute_spm(),
        compute_default(),
    )


def _compute_state_error(factor: str, traces: xr.DataTree) -> Floats:
    return _compute_by_scheme(
        traces,
        lambda: _sum_defined(_compute_factor_drive(factor, traces)),
        lambda: np.abs(get_variable(traces, "states", "prediction_error", factor).values).mean(axis=(-3, -2, -1)),
    )


def _compute_factor_drive(factor: str, traces: xr.DataTree) -> Floats:
    return _sum_units(compute_state_drive(traces, factor))


def _compute_sensory_drive(modality: str, traces: xr.DataTree) -> Floats:
    return _sum_units(get_sensory_activity(traces, modality, "sensory_drive"))


def _sum_units(drive: xr.DataArray) -> Floats:
    """Sum the non-NaN values of `drive` over its units, which follow the iteration axis."""
    return _sum_defined(drive.values.reshape(*drive.shape[: drive.get_axis_num("iteration") + 1], -1))


def _sum_iterations(drive: Callable[[xr.DataTree], Floats], traces: xr.DataTree) -> Floats:
    return _sum_defined(drive(traces))


def _get_recorded_values(group: str, variable: str, name: str, traces: xr.DataTree) -> Floats:
    return read_array(get_variable(traces, group, variable, name))


def _compute_dopamine(traces: xr.DataTree) -> Floats:
    dopamine_by_iteration = get_variable(traces, "precision", "dopamine").values
    return _compute_by_scheme(
        traces, lambda: get_reward_prediction_error(traces).values, lambda: dopamine_by_iteration.mean(-1)
    )


def _compute_surprise(modality: str, traces: xr.DataTree) -> Floats:
    return np.log(1 / _compute_outcome_probability(traces, modality).clip(LOG_FLOOR, 1))


def _compute_outcome_error(modality: str, traces: xr.DataTree) -> Floats:
    return 1 - _compute_outcome_probability(traces, modality)


def _compute_outcome_probability(traces: xr.DataTree, modality: str) -> Floats:
    """Compute the forecast probability of each observation of `modality`.

    A soft outcome weights the forecast by its evidence, and a missing outcome gives NaN.
    """
    forecast = read_array(get_variable(traces, "outcomes", "forecast", modality))
    if has_variable(traces, "outcomes", "evidence", modality):
        outcome_weights = get_variable(traces, "outcomes", "evidence", modality).values
    else:
        outcome_weights = get_variable(traces, "outcomes", "observed", modality).values[..., None] == np.arange(
            forecast.shape[-1]
        )
    total = _sum_defined(outcome_weights.astype(float))
    return _sum_defined(forecast * outcome_weights) / np.where(total > 0, total, np.nan)
