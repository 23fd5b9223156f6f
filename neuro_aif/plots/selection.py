"""Selecting the part of the traces that a figure shows."""

from collections.abc import Mapping
from typing import Any

import xarray as xr

from neuro_aif.errors import InputError, make_unknown_name_error
from neuro_aif.plots.labels import resolve_label
from neuro_aif.traces.metadata import get_variable


def get_outer_axes(traces: xr.DataTree) -> dict[str, list[Any]]:
    """Return the labels of each axis above time: any swept axes, then agent, trial and upper times."""
    example = get_variable(traces, "actions", "log_probability")
    return {str(axis): example[axis].values.tolist() for axis in example.dims if axis != "step"}


def get_axis_name(traces: xr.DataTree, axis: str) -> str:
    """Return what the outer `axis` of `traces` counts. In a replay of a fit, `agent` has the `long_name` "block"."""
    if axis != "agent":
        return axis
    return str(get_variable(traces, "actions", "log_probability")[axis].attrs.get("long_name", axis))


def select_by_index(traces: xr.DataTree, indices: Mapping[str, int | list[int] | slice | xr.Variable]) -> xr.DataTree:
    """Apply `isel(indices)` at the root of `traces`, so that a lower level keeps the selected labels of its root."""
    return traces.root.isel(indices)[traces.path] if indices else traces  # type: ignore[return-value]


def select_single_labels(
    traces: xr.DataTree, retained_prefixes: tuple[str, ...], **requested_labels: object
) -> tuple[xr.DataTree, str]:
    """Select one label of each outer axis: that in `requested_labels`, or else the first.

    Axes whose names start with one of `retained_prefixes` are left whole.

    Returns:
        The selected traces, and a caption such as " (agent 0, trial 3)".
    """
    axes, indices = get_outer_axes(traces), {}
    for axis, label in requested_labels.items():
        if label is not None and axis not in axes:
            raise InputError(f"These traces have no axis {axis!r} from which to take {label!r}.")
    for axis, labels in axes.items():
        if not axis.startswith(retained_prefixes):
            if (label := requested_labels.get(axis)) is not None and label not in labels:
                raise make_unknown_name_error(axis, label, labels)
            indices[axis] = 0 if label is None else labels.index(label)
    caption = ", ".join(
        f"{resolve_label(get_axis_name(traces, axis)).replace('_', ' ')} {axes[axis][index]}"
        for axis, index in indices.items()
    )
    return select_by_index(traces, indices), caption and f" ({caption})"


def format_heading(is_session: bool, caption: str) -> str:
    """Format the heading of a session or a trial from the `caption` of `select_single_labels`."""
    if is_session or "trial " not in caption:
        return ("Session" if is_session else "One trial") + caption
    return caption[2].upper() + caption[3:-1]
