"""Figures of the neural signals. Each function takes traces and returns the figure, and most accept an Axes.

Figures of a recording show the first agent, with its trials concatenated: select from the traces to see others.
Figures of averages use every agent. Of a sweep, both show the first grid point.
"""

import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from neuro_aif import signals
from neuro_aif.errors import InputError
from neuro_aif.plots.labels import escape_label, format_label, resolve_label
from neuro_aif.plots.layout import default_figure
from neuro_aif.plots.options import SINGLE_COLUMN, get_page_width
from neuro_aif.plots.signal_axes import (
    add_legend,
    annotate_constant_signals,
    define_bands,
    find_label_index,
    format_time_axis,
    format_unit_axis,
    get_time_span,
    plot_mean,
    select_first_agent,
    select_first_grid_point,
    set_title,
)
from neuro_aif.plots.style import (
    COLOURS,
    add_colour_bar,
    draw_probability_image,
    ensure_axes,
    new_figure,
)
from neuro_aif.signals.clock import Clock
from neuro_aif.signals.epoching import compute_sampling_rate, get_unit_axes
from neuro_aif.signals.evoked_responses import Conditions, Times
from neuro_aif.signals.trace_access import has_variable

MAX_THETA_SECONDS = 12


@default_figure
def firing_rates(
    traces: xr.DataTree,
    factor: str | None = None,
    *,
    modality: str | None = None,
    errors: bool = False,
    clock: Clock | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot every unit's firing rate as an image.

    Args:
        traces: recorded at "neural" or above, or one level of them.
        factor: the factor whose units to use. The default is the first.
        modality: use the sensory error units of this modality, instead of a factor's units.
        errors: use the factor's error units, instead of its belief units.
        clock: the outcome onsets and the sampling rate.
        ax: the Axes to draw on. The default is a new figure.

    Returns:
        The figure.
    """
    traces, caption = select_first_agent(traces)
    rates = signals.continuous(signals.firing_rates(traces, factor, modality=modality, errors=errors, clock=clock))
    figure, ax = ensure_axes(ax)
    add_colour_bar(
        ax,
        draw_probability_image(ax, rates.values.reshape(len(rates), -1), get_time_span(rates)),
        "Firing rate (normalised)",
    )
    format_unit_axis(ax, rates)
    format_time_axis(ax, rates)
    set_title(ax, "Firing rates" + " of error units" * (errors or modality is not None), rates, caption)
    return figure


@default_figure
def raster(
    traces: xr.DataTree,
    factor: str | None = None,
    *,
    modality: str | None = None,
    errors: bool = False,
    neurons: int = 8,
    seed: int = 0,
    clock: Clock | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot the spikes of a few neurons from each unit.

    Args:
        traces: recorded at "neural" or above, or one level of them.
        factor: the factor whose units to use. The default is the first.
        modality: use the sensory error units of this modality, instead of a factor's units.
        errors: use the factor's error units, instead of its belief units.
        neurons: the number of neurons per unit.
        seed: the seed of the spikes.
        clock: the outcome onsets and the sampling rate.
        ax: the Axes to draw on. The default is a new figure.

    Returns:
        The figure.
    """
    traces, caption = select_first_agent(traces)
    counts = signals.continuous(
        signals.spikes(traces, factor, modality=modality, errors=errors, neurons=neurons, seed=seed, clock=clock)
    )
    figure, ax = ensure_axes(ax)
    flat_counts = counts.values.reshape(len(counts), -1).astype(int)
    bins, neuron_indices = (np.repeat(index, flat_counts[flat_counts > 0]) for index in np.nonzero(flat_counts))
    spike_seconds = counts.seconds.values[bins] + np.random.default_rng(seed).random(len(bins)) / compute_sampling_rate(
        counts
    )
    ax.plot(
        spike_seconds,
        (neuron_indices + 0.5) / neurons - 0.5,
        "k|",
        markersize=1.5,
        markeredgewidth=0.4,
        rasterized=True,
    )
    format_unit_axis(ax, counts)
    format_time_axis(ax, counts)
    set_title(ax, "Spikes" + " of error units" * (errors or modality is not None), counts, caption)
    return figure


@default_figure
def lfp(
    traces: xr.DataTree,
    factor: str | None = None,
    form: str = "filtered",
    *,
    modality: str | None = None,
    clock: Clock | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot every unit's LFP, coloured by its state or outcome.

    Args:
        traces: recorded at "neural" or above, or one level of them.
        factor: the factor whose units to use. The default is the first.
        form: the form of the LFP, as in `signals.lfp`.
        modality: use the sensory error units of this modality, instead of a factor's units.
        clock: the outcome onsets and the sampling rate.
        ax: the Axes to draw on. The default is a new figure.

    Returns:
        The figure.
    """
    owns_figure = ax is None
    (traces, caption), (figure, ax) = select_first_agent(traces), ensure_axes(ax)
    with annotate_constant_signals(ax):
        potential = signals.continuous(signals.lfp(traces, factor, form, modality=modality, clock=clock))
    labels = potential[potential.dims[-1]].values
    has_legend = len(labels) <= len(COLOURS)
    for index, label in enumerate(labels):
        units = potential.values[..., index].reshape(len(potential), -1).T
        lines = [np.column_stack([potential.seconds, unit]) for unit in units]
        colour = COLOURS[index if has_legend else 0]
        ax.add_collection(
            LineCollection(lines, colors=colour, linewidths=0.8, label=format_label(label) if has_legend else None)
        )
    ax.autoscale()
    add_legend(ax, owns_figure)
    ax.set_ylabel("Slope of the rate (per bin)" if form == "slope" else "LFP (a.u.)")
    format_time_axis(ax, potential)
    set_title(ax, "Local field potentials", potential, caption)
    return figure


@default_figure
def time_frequency(
    traces: xr.DataTree,
    factor: str | None = None,
    form: str | None = None,
    *,
    modality: str | None = None,
    clock: Clock | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot amplitude by time and frequency. A recording of up to 12 s is overlaid with the rescaled theta wave.

    Args:
        traces: recorded at "neural" or above, or one level of them.
        factor: the factor whose units to use. The default is the first.
        form: the form of the LFP, as in `signals.time_frequency`.
        modality: use the sensory error units of this modality, instead of a factor's units.
        clock: the outcome onsets and the sampling rate.
        ax: the Axes to draw on. The default is a new figure.

    Returns:
        The figure.
    """
    traces, caption = select_first_agent(traces)
    image = signals.continuous(signals.time_frequency(traces, factor, form, modality=modality, clock=clock))
    figure, ax = ensure_axes(ax)
    (start, stop), hz = get_time_span(image), image.hz.values
    extent = (start, stop, hz[0] - (hz[1] - hz[0]) / 2, hz[-1] + (hz[1] - hz[0]) / 2)
    heatmap = ax.imshow(image.T, aspect="auto", origin="lower", extent=extent, cmap="cividis", vmin=0)
    add_colour_bar(ax, heatmap, "Amplitude (a.u.)")
    shows_theta = bool(stop - start <= MAX_THETA_SECONDS)
    if shows_theta:
        wave = signals.continuous(signals.theta(traces, factor, modality=modality, clock=clock))
        outline: Any = [withStroke(linewidth=2, foreground="black")]
        height = hz[0] + np.ptp(hz) * (0.3 + 0.2 * wave.values / max(abs(wave.values).max(), 1e-9))
        ax.plot(
            wave.seconds + 0.5 / compute_sampling_rate(wave), height, color="white", linewidth=1, path_effects=outline
        )
    ax.set_ylabel("Frequency (Hz)")
    format_time_axis(ax, image)
    set_title(ax, "Time-frequency" + ", with rescaled theta in white" * shows_theta, image, caption)
    return figure


@default_figure
def dopamine(traces: xr.DataTree, *, clock: Clock | None = None, ax: Axes | None = None) -> Figure:
    """Plot phasic dopamine, and tonic dopamine if the traces have neurons.

    Args:
        traces: as in `signals.dopamine`.
        clock: the outcome onsets and the sampling rate.
        ax: the Axes to draw on. The default is a new figure.

    Returns:
        The figure.
    """
    owns_figure = ax is None
    (traces, caption), (figure, ax) = select_first_agent(traces), ensure_axes(ax)
    with annotate_constant_signals(ax):
        phasic = signals.continuous(signals.dopamine(traces, clock=clock))
    ax.plot(phasic.seconds, phasic, label="Phasic")
    if has_variable(traces, "precision", "gamma"):
        with warnings.catch_warnings(action="ignore", category=signals.ConstantSignal):
            tonic = signals.continuous(signals.dopamine(traces, "tonic", clock=clock))
        ax.plot(tonic.seconds, tonic, label="Tonic, γ", linewidth=0.9)
    add_legend(ax, owns_figure)
    ax.set_ylabel("Dopamine (a.u.)")
    format_time_axis(ax, phasic)
    set_title(ax, "Dopamine", phasic, caption)
    return figure


@default_figure
def free_energy(traces: xr.DataTree, *, clock: Clock | None = None, ax: Axes | None = None) -> Figure:
    """Plot free energy, which each outcome raises and each update lowers.

    Args:
        traces: recorded at "neural" or above, or one level of them.
        clock: the outcome onsets and the sampling rate.
        ax: the Axes to draw on. The default is a new figure.

    Returns:
        The figure.
    """
    traces, caption = select_first_agent(traces)
    energy = signals.continuous(signals.free_energy(traces, clock=clock))
    figure, ax = ensure_axes(ax)
    ax.plot(energy.seconds, energy)
    ax.set_ylabel("Free energy (nats)")
    format_time_axis(ax, energy)
    set_title(ax, "Free energy", energy, caption)
    return figure


@default_figure
def erp(
    traces: xr.DataTree,
    factor: str | None = None,
    form: str = "filtered",
    *,
    modality: str | None = None,
    by: Conditions = None,
    time: Times = None,
    state: Hashable = None,
    about: int | None = None,
    difference: tuple[Hashable, Hashable] | None = None,
    clock: Clock | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot each condition's ERP, summed over units.

    Args:
        traces: recorded at "neural" or above, or one level of them.
        factor: the factor whose units to use. The default is the first.
        form: the form of the LFP, as in `signals.lfp`.
        modality: use the sensory error units of this modality, instead of a factor's units.
        by: the conditions, as in `signals.erp`.
        time: the times whose outcomes start the epochs, as in `signals.erp`.
        state: sum only the units of this state or, for a modality, this outcome.
        about: sum only the units that represent this time.
        difference: two conditions, to add the first minus the second, such as deviant minus standard.
        clock: the outcome onsets and the sampling rate.
        ax: the Axes to draw on. The default is a new figure.

    Returns:
        The figure.
    """
    owns_figure = ax is None
    traces, caption = select_first_grid_point(traces)
    if form == "slope" and state is None and modality is None:
        raise InputError("Slopes sum to zero over states. Use the filtered form, or choose a state.")
    if modality is not None and about is not None:
        raise InputError(f"about applies to a factor's units; got about={about!r} with modality={modality!r}.")
    evoked = signals.erp(traces, factor, form, modality=modality, by=by, time=time, clock=clock)
    for axis, label in zip(get_unit_axes(evoked), (about, state) if modality is None else (state,)):
        if label is not None:
            evoked = evoked.isel({axis: find_label_index(str(axis), label, evoked[axis].values.tolist())})
            caption = f", {axis if axis in ('state', 'outcome') else 'τ ='} {resolve_label(label)}{caption}"
    evoked = evoked.sum(get_unit_axes(evoked), skipna=False, keep_attrs=True)
    figure, ax = ensure_axes(ax, SINGLE_COLUMN)
    for index, name in enumerate(evoked.condition.values):
        dashes = ("-", "-.", ":")[index // len(COLOURS) % 3]
        plot_mean(
            ax,
            1000 * evoked.seconds,
            evoked.isel(condition=index),
            label=None if by is None else format_label(name),
            linestyle=dashes,
        )
    if difference:
        conditions = evoked.condition.values.tolist()
        wave = signals.difference_wave(
            evoked, *(conditions[find_label_index("condition", name, conditions)] for name in difference)
        )
        plot_mean(
            ax,
            1000 * wave.seconds,
            wave,
            label=escape_label(" − ".join(map(resolve_label, difference))),
            color="black",
            linestyle="--",
        )
    define_bands(ax, traces)
    add_legend(ax, owns_figure, format_label(by) if isinstance(by, str) else None)
    ax.axvline(0, color="0.8", linewidth=0.6, zorder=0)
    ax.set(xlabel=f"{evoked.seconds.long_name.capitalize()} (ms)", ylabel=f"Potential ({evoked.units})")
    set_title(ax, "Event-related potentials", evoked, caption)
    return figure


@default_figure
def theta_gamma_coupling(
    traces: xr.DataTree, factor: str | None = None, form: str | None = None, *, ax: Axes | None = None
) -> Figure:
    """Plot gamma amplitude by the phase of the cycle that each outcome starts.

    Args:
        traces: recorded at "neural" or above, or one level of them.
        factor: the factor whose units to use. The default is the first.
        form: the form of the LFP, as in `signals.time_frequency`.
        ax: the Axes to draw on. The default is a new figure.

    Returns:
        The figure.
    """
    owns_figure = ax is None
    traces, caption = select_first_grid_point(traces)
    coupling = signals.theta_gamma_coupling(traces, factor, form)
    figure, ax = ensure_axes(ax, SINGLE_COLUMN)
    plot_mean(ax, np.degrees(coupling.phase), coupling, marker="o", markersize=3)
    ax.set(
        xlabel="Phase from the outcome (degrees)",
        ylabel=f"Amplitude at {coupling.band} (a.u.)",
        xticks=range(0, 361, 90),
    )
    ax.set_ylim(bottom=0)
    define_bands(ax, traces)
    add_legend(ax, owns_figure)
    set_title(ax, "Theta-gamma coupling", coupling, caption)
    return figure


@default_figure
def reaction_time(traces: xr.DataTree, *, wait: str | None = None, ax: Axes | None = None) -> Figure:
    """Plot reaction times by trial, or by time if there is one trial.

    Args:
        traces: recorded at "beliefs" or above.
        wait: the action that only waits for more evidence, as in `signals.reaction_time`.
        ax: the Axes to draw on. The default is a new figure.

    Returns:
        The figure.
    """
    owns_figure = ax is None
    (traces, caption), (figure, ax) = select_first_grid_point(traces), ensure_axes(ax, SINGLE_COLUMN)
    with annotate_constant_signals(ax):
        seconds = signals.reaction_time(traces, wait=wait)
    if "time" in seconds.dims and seconds.notnull().any():
        seconds = seconds.dropna("time", how="all")
    x_axis = "trial" if seconds.sizes.get("trial", 1) > 1 or wait else "time"
    seconds = seconds if x_axis in seconds.dims else seconds.expand_dims(x_axis)
    if x_axis == "trial" and seconds.sizes.get("time", np.inf) < len(COLOURS):
        lines = {f"Time point {t}": seconds.sel(time=t) for t in seconds.time.values}
    else:
        lines = {"mean": seconds}
    for label, values in lines.items():
        values = values.mean([axis for axis in values.dims if axis not in ("agent", x_axis)])
        plot_mean(ax, values[x_axis], 1000 * values, label=label if len(lines) > 1 else None, marker="o", markersize=3)
    define_bands(ax, traces)
    add_legend(ax, owns_figure)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.set(xlabel="Trial" if x_axis == "trial" else "Time point", ylabel="Reaction time (ms)")
    set_title(ax, "Reaction time", seconds, caption)
    return figure


@default_figure
def two_level_erp(
    traces: xr.DataTree,
    upper_factor: str | None = None,
    lower_factor: str | None = None,
    *,
    clock: Clock | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot the potential of each of two levels, summed over units.

    Args:
        traces: of a hierarchy, recorded at "neural" or above.
        upper_factor: the factor of the upper level. The default is the first.
        lower_factor: the factor of the lower level. The default is the first.
        clock: the outcome onsets and the sampling rate.
        ax: the Axes to draw on. The default is a new figure.

    Returns:
        The figure.
    """
    owns_figure = ax is None
    traces, caption = select_first_agent(traces)
    levels = signals.continuous(signals.two_level_erp(traces, upper_factor, lower_factor, clock=clock))
    figure, ax = ensure_axes(ax)
    for name in "lower", "upper":
        label = escape_label(f"{name.capitalize()} level: {resolve_label(levels[name].attrs['factor'])}")
        ax.plot(levels.seconds, levels[name].sum(f"{name}_state"), label=label)
    add_legend(ax, owns_figure)
    ax.set_ylabel("Potential (a.u.)")
    format_time_axis(ax, levels)
    set_title(ax, "Potentials of two levels", levels, caption)
    return figure


@default_figure
def electrophysiology(
    traces: xr.DataTree,
    factor: str | None = None,
    form: str | None = None,
    *,
    modality: str | None = None,
    clock: Clock | None = None,
) -> Figure:
    """Plot firing rates, time-frequency amplitude, LFPs and dopamine on one time axis.

    Args:
        traces: recorded at "neural" or above, or one level of them.
        factor: the factor whose units to use. The default is the first.
        form: the form of the LFP, as in `signals.lfp`.
        modality: use the sensory error units of this modality, instead of a factor's units.
        clock: the outcome onsets and the sampling rate.

    Returns:
        The figure.
    """
    figure = new_figure(get_page_width(), 6)
    axes = figure.subplots(4, sharex=True, height_ratios=[1.4, 1, 1, 1])
    firing_rates(traces, factor, modality=modality, clock=clock, ax=axes[0])
    time_frequency(traces, factor, form, modality=modality, clock=clock, ax=axes[1])
    lfp(traces, factor, form or "filtered", modality=modality, clock=clock, ax=axes[2])
    dopamine(traces, clock=clock, ax=axes[3])
    for ax in axes[:-1]:
        ax.set_xlabel("")
    return figure
