"""Figures of posterior predictive checks, which `plots.fitting` exports."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from neuro_aif.errors import InputError
from neuro_aif.fitting.validation.posterior_predictive import PredictiveCurves
from neuro_aif.plots.labels import (
    escape_label,
    format_label,
    resolve_compound_label,
    resolve_identifier,
    resolve_label,
    wrap_label,
)
from neuro_aif.plots.layout import add_figure_legend, create_panels, default_figure
from neuro_aif.plots.style import COLOURS

MAX_LEVELS = 12
MAX_FEEDBACK_ROWS = 8
BAND_ALPHA = 0.25
GREY = "0.3"


@default_figure
def predictions(curves: PredictiveCurves) -> Figure:
    """Plot observed choices as points, and the fitted agents' choices as lines with predictive intervals.

    Args:
        curves: the result of `predictive_curves`. If it is split, each level has its own panels.

    Returns:
        The figure.
    """
    totals = curves.choices["observed"].groupby(level=-1, sort=False).sum()
    frequent_choices = totals.nlargest(len(COLOURS)).index
    colours = dict(zip(totals.index[totals.index.isin(frequent_choices)], COLOURS))
    choices, repeats = dict(_split_levels(curves.choices, 2)), dict(_split_levels(curves.repeats, 1))
    titles = [f"{title}{level}" for level in choices for title in ["Choices", "Repetition"][: 1 + (level in repeats)]]
    figure, panels = create_panels(titles, min_width=2.6, height=1.8, max_columns=2)
    remaining_panels = iter(panels)
    for level, table in choices.items():
        ax = next(remaining_panels)
        for choice, colour in colours.items():
            _draw_curve(ax, table[table.index.get_level_values(1) == choice].droplevel(1), colour)
        x_label = "Trial within block" if curves.choices.attrs.get("has_blocks") else "Trial"
        ax.set(xlabel=x_label, ylabel="Proportion of choices", ylim=(-0.03, 1.03))
        ax.locator_params("x", integer=True, min_n_ticks=1)
        if table.index.names[0] == "lag":
            _mark_event(ax, curves.choices)
        if level in repeats:
            _draw_repeats(next(remaining_panels), repeats[level])
    handles = [Patch(color=colour, label=format_label(choice)) for choice, colour in colours.items()]
    note = f"The {len(colours)} most frequent of {len(totals)} choices" if len(colours) < len(totals) else None
    add_figure_legend(figure, [*handles, *_make_legend_handles(curves.choices, GREY)], note)
    return figure


@default_figure
def responses(predicted: pd.DataFrame) -> Figure:
    """Plot observed responses as points, and the fitted model's responses as lines with predictive intervals.

    Args:
        predicted: the result of `predicted_responses`. If it is split, each level has its own panels.

    Returns:
        The figure.
    """
    curves = [
        (level, response, against, curve.droplevel([0, 1]))
        for level, table in _split_levels(predicted, 3)
        for (response, against), curve in table.groupby(level=[0, 1], sort=False)
    ]
    titles = [resolve_identifier(response) + level for level, response, *_ in curves]
    level_count = len({level for level, *_ in curves})
    figure, panels = create_panels(titles, max_columns=min(max(len(curves) // level_count, 2), 4))
    units = predicted.attrs.get("units", {})
    for ax, (_, response, against, curve) in zip(panels, curves):
        _draw_curve(ax, curve, COLOURS[0])
        x_label, y_label = (
            escape_label(text + f" ({units.get(name)})" * bool(units.get(name)))
            for name, text in [
                (against, resolve_identifier(against)),
                (response, "Value" if against == "quantile" else "Median"),
            ]
        )
        ax.set(xlabel=x_label, ylabel=y_label)
        if against == "lag" and (predicted.attrs.get("align") or predicted.attrs.get("align_changes")):
            _mark_event(ax, predicted)
    add_figure_legend(figure, _make_legend_handles(predicted, COLOURS[0]), "Means over participants")
    return figure


def validate_level_count(column: object, level_count: int) -> None:
    """Raise InputError if a figure cannot hold the `level_count` levels of `column`."""
    if level_count > MAX_LEVELS:
        raise InputError(
            f"A figure holds {MAX_LEVELS} levels, and {column!r} has {level_count:,}. Split by another column or, in "
            "Python, select levels from each table with .loc[[...]]."
        )


def _split_levels(table: pd.DataFrame, depth: int) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield a title suffix and the rows of each level of `table`, whose index has `depth` levels unless it is split."""
    if table.empty:
        return
    if table.index.nlevels == depth:
        yield "", table
        return
    column, levels = table.index.names[0], table.index.unique(0)
    validate_level_count(column, len(levels))
    for level in pd.DataFrame({"number": pd.to_numeric(levels, errors="coerce"), "text": levels}).sort_values(
        ["number", "text"]
    )["text"]:
        yield f", {resolve_label(column)} = {resolve_label(level)}", table.xs(level, level=0)


def _draw_curve(ax: Axes, curve: pd.DataFrame, colour: str) -> None:
    curve = curve.sort_index()
    # A line needs two points, so a single prediction is drawn as a short segment.
    line = curve if len(curve) != 1 else pd.concat([curve] * 2).set_axis(curve.index[0] + np.array([-0.1, 0.1]))
    ax.plot(line["predicted"], color=colour)
    ax.fill_between(line.index, line["low"], line["high"], color=colour, alpha=BAND_ALPHA, linewidth=0)
    ax.plot(curve["observed"], "o", color=colour, markersize=2.5)


def _mark_event(ax: Axes, table: pd.DataFrame) -> None:
    """Label the x axis of `ax` as the lag from the event of `table`, and mark lag 0."""
    changed_column, flag_column = table.attrs.get("align_changes"), table.attrs.get("align") or "the event"
    event = f"a change of {format_label(changed_column)}" if changed_column else format_label(flag_column)
    ax.axvline(0, color="0.6", linewidth=0.6, linestyle=":", zorder=0)
    ax.set_xlabel(f"Trials from {event}")
    ax.locator_params("x", integer=True, min_n_ticks=1)


def _draw_repeats(ax: Axes, table: pd.DataFrame) -> None:
    subset_note = f" (first {MAX_FEEDBACK_ROWS} of {len(table)})" * (len(table) > MAX_FEEDBACK_ROWS)
    table = table.dropna(how="all").head(MAX_FEEDBACK_ROWS)
    rows = np.arange(len(table))
    ax.barh(rows, table["high"] - table["low"], 0.4, table["low"], color=GREY, alpha=BAND_ALPHA, linewidth=0)
    ax.vlines(table["predicted"], rows - 0.2, rows + 0.2, GREY)
    ax.plot(table["observed"], rows, "o", color=GREY, markersize=2.5)
    ax.set_yticks(rows, [wrap_label(resolve_compound_label(label), 24) for label in table.index])
    ax.set(xlabel="Proportion of choices repeated", ylabel=f"Previous outcome{subset_note}")
    ax.set(xlim=(-0.03, 1.03), ylim=(max(len(table), 1) - 0.5, -0.5))


def _make_legend_handles(table: pd.DataFrame, colour: str) -> list[Artist]:
    interval = table.attrs.get("interval")
    band_label = f"{100 * interval:g}% posterior predictive interval" if interval else "Posterior predictive interval"
    return [
        Line2D([], [], color=colour, marker="o", markersize=2.5, linestyle="", label="Observed"),
        Line2D([], [], color=colour, label="Predicted mean"),
        Patch(color=colour, alpha=BAND_ALPHA, linewidth=0, label=band_label),
    ]
