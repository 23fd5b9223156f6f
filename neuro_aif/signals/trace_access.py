"""Reading traces for signals: their axes, each run's parameters, and the resting rates."""

import warnings

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from neuro_aif.errors import InputError
from neuro_aif.model import Parameters
from neuro_aif.model.serialization import deserialize_value
from neuro_aif.traces.metadata import find_agent_task_indices, get_task_data, get_variable, read_settings
from neuro_aif.traces.schema import CELL, escape_group_name
from neuro_aif.types import Floats

ROUNDING_TOLERANCE = 1e-10  # smaller differences are floating-point error
FLOOR_TOLERANCE = 1e-6  # smaller differences result from giving impossible events a probability of 1e-8


class ConstantSignal(UserWarning):
    """A signal has the same value throughout, so nothing can be correlated with it."""


def warn_constant_signal(summary: str, reason: str) -> None:
    """Issue a ConstantSignal warning, "`summary`: `reason`", at the caller of the public function."""
    warnings.warn(f"{summary}: {reason}", ConstantSignal, stacklevel=3)


def read_array(variable: xr.DataArray) -> Floats:
    """Return the values of `variable`. A Dask array is computed, but unlike `.values` this keeps a SymbolicArray."""
    return variable.data if variable.chunks is None else variable.values


def make_outcome_template(traces: xr.DataTree, variable: str = "posterior") -> xr.DataArray:
    """Make an array with an entry for each outcome, as (..., agent, trial, time).

    It is NaN where the policies lack `variable`: at times that did not run and, for "firing_rate", at the grid points
    of a sweep that have no neurons.
    """
    values = get_variable(traces, "policies", variable).isel(iteration=-1, missing_dims="ignore", drop=True)
    template = values.isel(policy=0, drop=True).copy(data=np.fmax.reduce(values.values, axis=-1))
    return template.drop_vars("iteration", errors="ignore").drop_attrs(deep=False)


def get_session_axes(signal: xr.DataArray | xr.Dataset) -> list[str]:
    """Return `trial` and any upper-level time axes of `signal`, outermost first."""
    upper = sorted(str(axis) for axis in signal.dims if str(axis).startswith("upper_time"))
    return [axis for axis in ("trial", *upper) if axis in signal.dims]


def get_run_parameters(traces: xr.DataTree, template: xr.DataArray) -> tuple[list[Parameters], NDArray[np.intp]]:
    """Return the parameters that were used, and an index into them for each run of `template`.

    The index has the axes of `template` before `trial`.
    """
    settings, time_axes = read_settings(traces), [*get_session_axes(template), "time"]
    run_sizes = {axis: size for axis, size in template.sizes.items() if axis not in time_axes}
    task_indices = template[CELL].variable if settings["mode"] == "sweep" else find_agent_task_indices(traces)
    used_indices, parameter_index = np.unique(task_indices.set_dims(run_sizes).values, return_inverse=True)

    def read_parameters(task_index: int) -> Parameters:
        task_data = get_task_data(settings, task_index)
        for _ in range(traces.attrs.get("level", 0)):
            task_data = task_data["lower"]
        return Parameters(**{name: deserialize_value(value) for name, value in task_data["parameters"].items()})

    return [read_parameters(index) for index in used_indices], parameter_index.reshape(tuple(run_sizes.values()))


def find_max_iterations(traces: xr.DataTree) -> int:
    """Find the maximum of `iterations` over all levels, so that every level has the same default clock."""
    task, max_iterations = read_settings(traces)["tasks"][0], 0
    while task:
        task, max_iterations = task["lower"], max(max_iterations, task["parameters"]["iterations"])
    return max_iterations


def has_variable(traces: xr.DataTree, group: str, variable: str, name: object = None) -> bool:
    """Return whether `variable` was recorded in `group`, or in its subgroup for the factor or modality `name`."""
    node = traces.children.get(group)
    if node is not None and name is not None:
        node = node.children.get(escape_group_name(name))
    return node is not None and variable in node.data_vars


def is_current_format(traces: xr.DataTree) -> bool:
    """Return False for traces of format 1, which lack the reward prediction error and define v and ε differently."""
    return has_variable(traces, "policies", "reward_prediction_error")


def require_current_format(traces: xr.DataTree) -> None:
    if not is_current_format(traces):
        raise InputError(
            "These traces were stored by an earlier version, which did not record what this signal needs. "
            "Run them again with rerun(traces), which gives the same agents the same task and seed."
        )


def require_iteration_axis(variable: xr.DataArray) -> xr.DataArray:
    if "iteration" not in variable.dims:
        raise InputError("Signals need every iteration. Select iterations from the signal, not from the traces.")
    return variable


def compute_resting_rates(traces: xr.DataTree, factor: str) -> xr.DataArray:
    """Return the rates just before each outcome, as (..., time, about, state).

    Traces of format 2 lack them. There ε is the change in v, so they are σ(v - ε) at the first iteration.
    """
    if has_variable(traces, "states", "resting_rate", factor):
        return get_variable(traces, "states", "resting_rate", factor)
    rates, v, error = (
        require_iteration_axis(get_variable(traces, "states", name, factor)).isel(iteration=0, drop=True)
        for name in ("firing_rate", "depolarisation", "prediction_error")
    )
    require_current_format(traces)
    unnormalised_rates = np.exp(v.values - error.values)
    is_represented = np.nansum(rates.values, axis=-1, keepdims=True) > 0
    return rates.copy(
        data=unnormalised_rates * is_represented / np.nansum(unnormalised_rates, axis=-1, keepdims=True).clip(1e-300)
    )


def get_reward_prediction_error(traces: xr.DataTree) -> xr.DataArray:
    get_variable(traces, "policies", "utility")
    require_current_format(traces)
    error = get_variable(traces, "policies", "reward_prediction_error")
    return error.copy(data=round_small_to_zero(read_array(error)))


def round_small_to_zero(values: Floats, tolerance: float = FLOOR_TOLERANCE) -> Floats:
    return np.where(np.abs(values) < tolerance, 0, values)
