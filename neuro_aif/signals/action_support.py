"""The posterior probability and expected utility of each action, aggregated over the policies that take it."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from neuro_aif.errors import InputError
from neuro_aif.model import Model
from neuro_aif.signals.trace_access import read_array
from neuro_aif.traces.metadata import get_variable, read_tasks
from neuro_aif.types import Floats, Ints


class PolicyActionMap(NamedTuple):
    next_action_mask: Floats  # (time, policy, action): 1 where the policy takes the action next
    joint_actions: Ints  # (action, factor)


def map_policies_to_actions(traces: xr.DataTree, model: Model) -> PolicyActionMap:
    """Find the next action of each policy at each time in `traces`.

    Policies and actions are matched to those of `model` by label, since a sweep's axes hold the labels of all its
    grid points.
    """
    policies, actions = traces["policies"].indexes, traces["actions"].indexes
    if "time" not in policies or "step" not in actions:
        raise InputError("traces must have the time and step axes. Select a time from the result, not from the traces.")
    axes_match_model = policies["policy"].tolist() == list(model.policy_labels) and model.trial_length in (
        None,
        len(policies["time"]),
    )
    next_action_mask = np.zeros((len(policies["time"]), len(policies["policy"]), len(actions["action"])))
    joint_actions = np.full((len(actions["action"]), len(model.factors)), -2)
    for point_model in [model] if axes_match_model else [task.acting_model for task in read_tasks(traces)]:
        rows = policies["policy"].get_indexer(list(point_model.policy_labels))
        columns = actions["action"].get_indexer(list(point_model.action_labels))
        joint_actions[columns] = point_model.joint_actions
        for time_index, time in enumerate(policies["time"]):
            if point_model.trial_length is None or time < point_model.trial_length - 1:
                next_action_mask[
                    time_index, rows, columns[point_model.plans[:, 0 if point_model.horizon else time]]
                ] = 1
    return PolicyActionMap(next_action_mask, joint_actions)


def align_steps_to_times(traces: xr.DataTree, step_values: xr.DataArray) -> Floats:
    """Index `step_values` by the time at which each step starts. The last time of a trial has no step, and is NaN."""
    axis, step_indices = (
        step_values.dims.index("step"),
        step_values.indexes["step"].get_indexer(traces["policies"].indexes["time"]),
    )
    padding = [(0, int(other_axis == axis)) for other_axis in range(step_values.ndim)]
    return np.pad(read_array(step_values).astype(float, copy=False), padding, constant_values=np.nan).take(
        step_indices, axis
    )


def _sum_by_action(values: Floats, next_action_mask: Floats) -> Floats:
    return np.einsum(
        "...tk,tka->...ta", np.nan_to_num(values), next_action_mask, optimize=next_action_mask.shape[1] > 16
    )


def compute_action_posterior(traces: xr.DataTree, model: Model) -> Floats:
    """Sum the policy posterior by next action, as (..., time, action). NaN at times with no action."""
    mass = _sum_by_action(
        read_array(get_variable(traces, "policies", "posterior")),
        map_policies_to_actions(traces, model).next_action_mask,
    )
    has_action = ~np.isnan(align_steps_to_times(traces, get_variable(traces, "actions", "log_probability")))
    return np.where(has_action[..., None], mass, np.nan)


def compute_action_values(traces: xr.DataTree, model: Model) -> Floats:
    """Compute the expected utility of each action, as (..., time, action). NaN if no policy takes the action."""
    utility, next_action_mask = (
        read_array(get_variable(traces, "policies", "utility")),
        map_policies_to_actions(traces, model).next_action_mask,
    )
    # Adding 1e-300 keeps the value of an action defined when its posterior underflows to 0.
    weights = np.where(np.isnan(utility), 0, read_array(get_variable(traces, "policies", "posterior")) + 1e-300)
    total = _sum_by_action(weights, next_action_mask)
    return _sum_by_action(weights * utility, next_action_mask) / np.where(total > 0, total, np.nan)


def compute_chosen_action_mask(traces: xr.DataTree, model: Model) -> Floats:
    """Return 1 for the action chosen next and 0 for the others, as (..., time, action)."""
    joint_actions, is_chosen = map_policies_to_actions(traces, model).joint_actions, np.array(True)
    for f, factor in enumerate(model.factors):
        is_chosen = is_chosen & (
            align_steps_to_times(traces, get_variable(traces, "states", "chosen_action", factor))[..., None]
            == joint_actions[:, f]
        )
    return is_chosen.astype(float)
