"""Helpers for the figures of signals: selecting runs, and drawing time axes, titles and means."""

import warnings
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from neuro_aif import signals
from neuro_aif.errors import make_unknown_name_error
from neuro_aif.plots.labels import escape_label, resolve_label
from neuro_aif.plots.layout import add_figure_legend
from neuro_aif.plots.selection import get_axis_name, get_outer_axes, select_single_labels
from neuro_aif.plots.style import COLOURS, SMALL_FONT_SIZE, RowTicks
from neuro_aif.signals.epoching import compute_sampling_rate

MAX_MARKED_TRIALS = 32


def select_first_agent(traces: xr.DataTree) -> tuple[xr.DataTree, str]:
    return select_single_labels(traces, retained_prefixes=("trial", "upper_time"))


def select_first_grid_point(traces: xr.DataTree) -> tuple[xr.DataTree, str]:
    return select_single_labels(traces, retained_prefixes=("agent", "trial", "upper_time"))


def set_title(ax: Axes, title: str, signal: xr.DataArray | xr.Dataset, caption: str) -> None:
    population = "".join(
        f": {resolve_label(signal.attrs[key])}" for key in ("factor", "modality") if key in signal.attrs
    )
    ax.set_title(escape_label(title + population + caption))


@contextmanager
def annotate_constant_signals(ax: Axes) -> Iterator[None]:
    """Catch ConstantSignal warnings and write them on `ax`, so that the explanation is saved with the figure."""
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always", signals.ConstantSignal)
        yield
    for warning in caught_warnings:
        if warning.category is signals.ConstantSignal:
            note = escape_label(warning.message).replace(": ", ":\n", 1)
            ax.text(
                0.5, 0.72, note, transform=ax.transAxes, ha="center", va="center", size=SMALL_FONT_SIZE, color="0.35"
            )
        else:
            warnings.warn(warning.message, stacklevel=3)


def get_time_span(recording: xr.DataArray | xr.Dataset) -> tuple[float, float]:
    return float(recording.seconds[0]), float(recording.seconds[-1]) + 1 / compute_sampling_rate(recording)


def format_time_axis(ax: Axes, recording: xr.DataArray | xr.Dataset) -> None:
    ax.set(xlabel="Time (s)", xlim=get_time_span(recording))
    trial = recording.coords.get("trial")
    if trial is not None and trial.ndim:
        starts = recording.seconds.values[1:][trial.values[1:] != trial.values[:-1]]
        for start in starts if len(starts) < MAX_MARKED_TRIALS else ():
            ax.axvline(start, color=COLOURS[-1], linewidth=0.6, linestyle=":")
        ax.set_xlabel("Time (s)" + "; dotted lines separate trials" * (0 < len(starts) < MAX_MARKED_TRIALS))


def format_unit_axis(ax: Axes, recording: xr.DataArray) -> None:
    axis = recording.dims[1]
    if axis in ("about", "offset"):
        RowTicks.from_units(*(recording[name].values.tolist() for name in recording.dims[1:3])).apply(ax)
        ax.set_ylabel("State at time τ")
    else:
        RowTicks.from_labels([f"{x:.3g}" if axis == "value" else x for x in recording[axis].values.tolist()]).apply(ax)
        ax.set_ylabel(str(axis).capitalize())


def add_legend(ax: Axes, owns_figure: bool, title: str | None = None) -> None:
    """Add the legend of `ax`, if it has entries: below it if the caller `owns_figure`, or else on its right."""
    if not (handles := ax.get_legend_handles_labels()[0]):
        return
    if owns_figure:
        add_figure_legend(ax.figure.figure, handles, title)
    else:
        ax.legend(title=title, ncols=-(-len(handles) // 12), loc="upper left", bbox_to_anchor=(1, 1))


def find_label_index(axis_name: str, label: Hashable, labels: Sequence[Hashable]) -> int:
    """Find `label` in `labels`. They are compared as strings, since the command line passes numbers as strings."""
    texts = [str(candidate) for candidate in labels]
    if str(label) not in texts:
        raise make_unknown_name_error(axis_name, label, labels)
    return texts.index(str(label))


def plot_mean(ax: Axes, x: xr.DataArray, values: xr.DataArray, **style: Any) -> None:
    """Plot the mean of `values` over agents against `x`, with a band of one standard error if there are several."""
    rows = values.values.reshape(-1, len(x))
    samples = np.ma.masked_invalid(rows)
    mean = samples.mean(axis=0)
    (line,) = ax.plot(x, mean, **style)
    if len(rows) > 1:
        error = samples.std(axis=0, ddof=1) / np.ma.sqrt(samples.count(axis=0))
        ax.fill_between(x, mean - error, mean + error, color=line.get_color(), alpha=0.2, linewidth=0)


def define_bands(ax: Axes, traces: xr.DataTree) -> None:
    """Add a legend entry to `ax` that defines the bands of `plot_mean`, if it drew any."""
    if ax.collections and (agents := get_outer_axes(traces).get("agent")):
        label = f"Mean ± SEM of {len(agents):,} {get_axis_name(traces, 'agent')}s"
        ax.fill_between([], [], color="0.3", alpha=0.2, linewidth=0, label=label)
