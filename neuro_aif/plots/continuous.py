"""The trial and session figures of a continuous model."""

import math
from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator

from neuro_aif.errors import InputError
from neuro_aif.plots.labels import format_label, resolve_identifier
from neuro_aif.plots.style import COLOURS, add_colour_bar
from neuro_aif.plots.true_states import mark_true_factors
from neuro_aif.types import Floats

MAX_GROUPS = 6  # states, outcomes or reflexes
PANEL_HEIGHT, HEADING_HEIGHT = 0.85, 0.55  # inches
MIN_COLUMN_WIDTH = 3.2  # inches, with the labels and the legend
_MAX_LABEL_LENGTH = 20
_PANEL_TITLES = {
    "state": "Hidden state",
    "outcome": "Outcome",
    "reflex": "Reflex",
    "sensory_error": "Sensory prediction errors",
    "prediction_error": "State prediction errors",
    "choice": "Choices (dots)",
}


def list_panels(traces: xr.DataTree, shows_units: bool) -> list[tuple[str, xr.DataTree]]:
    """List the type and the group of each panel. `shows_units` adds the error units, if they were recorded."""
    groups = {
        name: list(traces[name].children.values())[:MAX_GROUPS] if name in traces.children else []
        for name in ("states", "outcomes", "reflexes")
    }
    if "time" not in groups["states"][0].dims:
        raise InputError("An overview needs the time axis. Select times with a list, or not at all.")
    states = [
        x if is_true else _mask_true_state(x) for x, is_true in zip(groups["states"], mark_true_factors(traces)[0])
    ]
    panels = [("state", x) for x in states if "mean" in x.data_vars or x["true_state"].notnull().any()]
    panels += [("outcome", x) for x in groups["outcomes"]] + [("reflex", x) for x in groups["reflexes"]]
    if shows_units and "value" in groups["states"][0].data_vars:
        panels += [("sensory_error", traces["outcomes"]), ("prediction_error", traces["states"])]  # type: ignore[list-item]
    return panels + [("choice", traces["actions"])] * (traces["actions"].sizes["action"] > 1)  # type: ignore[list-item]


def _mask_true_state(state: xr.DataTree) -> xr.DataTree:
    """Return a copy of the group `state` whose `true_state` is NaN."""
    return xr.DataTree(state.to_dataset().assign(true_state=state["true_state"] * np.nan), name=state.name)


def compute_height(panel_count: int, column_count: int) -> float:
    """Return the height in inches of `panel_count` panels in `column_count` columns, with their heading and x label."""
    return PANEL_HEIGHT * math.ceil(panel_count / column_count) + HEADING_HEIGHT


def draw_panels(
    figure: Figure | SubFigure, panels: Sequence[tuple[str, xr.DataTree]], is_session: bool, column_count: int
) -> None:
    """Draw `panels`, row by row, over the times of one trial or, if `is_session`, over all trials."""
    axes = figure.subplots(math.ceil(len(panels) / column_count), column_count, squeeze=False, sharex=True).ravel()
    for unused_ax in axes[len(panels) :]:
        unused_ax.remove()
    axes = axes[: len(panels)]
    first_group = next(group for panel_type, group in panels if panel_type == "outcome")
    times = np.asarray(first_group["time"])
    trials = np.atleast_1d(first_group.root.coords.get("trial", 0))
    starts = trials if trials.dtype.kind in "iuf" else np.arange(len(trials))
    step_count = first_group["observed"].size // len(starts)  # of a lower level, in all upper times of a trial
    x = (starts[:, None] + np.arange(step_count) / step_count).ravel() if is_session else times
    for ax, (panel_type, group) in zip(axes, panels):
        if panel_type == "choice":
            _draw_choices(ax, group, x.reshape(-1, len(times))[:, : group.sizes["step"]].ravel(), column_count)
        elif panel_type.endswith("error"):
            _draw_errors(ax, group, panel_type, x)
        else:
            _draw_variable(ax, group, panel_type, x, shows_units=not is_session)
        ax.set_title(_PANEL_TITLES[panel_type])
        ax.use_sticky_edges = False  # otherwise bands and images remove the margins, and markers there are clipped
        ax.margins(x=0.01, y=0.08)
        if ax.get_legend_handles_labels()[0]:
            ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    figure.align_ylabels(axes)
    for ax in axes[-column_count:]:
        ax.set_xlabel("Trial" if is_session else "Time point")
        ax.tick_params(labelbottom=True)
    axes[-1].xaxis.set_major_locator(MaxNLocator(10 // column_count, integer=True, min_n_ticks=1))


def _format_name(name: object) -> str:
    return format_label(resolve_identifier(name), _MAX_LABEL_LENGTH)


def _spread_iterations(x: Floats, values: Floats) -> Floats:
    """Return the position of each of `values` (time, iteration), within the time of `x` that it follows."""
    return (x[:, None] + np.arange(1, values.shape[1] + 1) / values.shape[1]).ravel()


def _draw_variable(ax: Axes, group: xr.DataTree, panel_type: str, x: Floats, shows_units: bool) -> None:
    """Draw a state, an outcome or a reflex: its true values, and the belief or prediction with two SDs each side."""
    series = {str(name): values.values.ravel() for name, values in group.data_vars.items()}
    prefix, label = ("", "belief") if panel_type == "state" else ("forecast_", "prediction")
    if shows_units and "value" in series:
        values = np.asarray(group["value"])
        edges = np.append(x, x[-1] + 1)
        mean, sd = series["mean"], np.sqrt(series["variance"])
        ax.stairs(
            mean + 2 * sd, edges, baseline=mean - 2 * sd, fill=True, alpha=0.2, color=COLOURS[0], label="belief ± 2 SD"
        )
        positions = np.column_stack([x, _spread_iterations(x, values).reshape(values.shape)])
        ax.plot(
            positions.ravel(),
            np.column_stack([series["forecast_mean"], values]).ravel(),
            color=COLOURS[0],
            label="value unit",
        )
    elif f"{prefix}mean" in series and (is_defined := ~np.isnan(series[f"{prefix}mean"])).any():
        mean, sd = series[f"{prefix}mean"][is_defined], np.sqrt(series[f"{prefix}variance"][is_defined])
        is_binary = panel_type == "outcome" and np.allclose(sd**2, mean * (1 - mean))
        label += " ± 2 SD" * (not is_binary)
        if len(mean) == 1:
            error = None if is_binary else 2 * sd
            ax.errorbar(x[is_defined], mean, error, fmt="_", ms=10, color=COLOURS[0], label=label, zorder=1)
        else:
            ax.plot(x[is_defined], mean, color=COLOURS[0], label=label)
        if not is_binary:
            ax.fill_between(x[is_defined], mean - 2 * sd, mean + 2 * sd, color=COLOURS[0], alpha=0.2, linewidth=0)
    name, label = {
        "state": ("true_state", "truth"),
        "outcome": ("observed", "observed"),
        "reflex": ("action", "reflex"),
    }[panel_type]
    if not np.isnan(series[name]).all():
        style = "." if panel_type == "outcome" or len(x) < 3 else "-"
        ax.plot(
            x, series[name], style, color=COLOURS[1], markersize=2.5 if len(x) > 50 else 5, linewidth=1, label=label
        )
    ax.set_ylabel(_format_name(group.name))


def _draw_errors(ax: Axes, parent: xr.DataTree, variable: str, x: Floats) -> None:
    for name, group in list(parent.children.items())[:MAX_GROUPS]:
        values = np.asarray(group[variable])
        ax.plot(_spread_iterations(x, values), values.ravel(), label=_format_name(name))
    ax.set_ylabel("ε (a.u.)")


def _draw_choices(ax: Axes, actions: xr.DataTree, x: Floats, column_count: int) -> None:
    """Draw a row per option, with a dot where it was chosen, over its probability in grey."""
    labels, chosen = np.asarray(actions["action"]), np.asarray(actions["chosen"]).ravel()
    if "probability" in actions.data_vars:
        edges = np.append(x, x[-1] + (np.diff(x).min() if len(x) > 1 else 1))
        edges = edges - (edges[1] - edges[0]) / 2
        probability = np.asarray(actions["probability"]).reshape(len(x), -1).T
        mesh = ax.pcolormesh(edges, np.arange(len(labels) + 1) - 0.5, probability, vmin=0, vmax=1, rasterized=True)
        add_colour_bar(ax, mesh, "Probability", 0.012 * column_count)
    ax.plot(x[chosen >= 0], chosen[chosen >= 0], ".", color=COLOURS[4], markersize=2.5 if len(x) > 50 else 5)
    ticks = range(0, len(labels), -(-len(labels) // 8))
    ax.set_yticks(ticks, [format_label(labels[i], _MAX_LABEL_LENGTH) for i in ticks])
    ax.set(ylim=(len(labels) - 0.5, -0.5), ylabel="Option")
