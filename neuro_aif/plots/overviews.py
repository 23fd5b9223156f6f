"""One figure of a trial, and one of a session. Each shows as much as the traces recorded."""

import xarray as xr
from matplotlib.figure import Figure

from neuro_aif.model.labels import Label
from neuro_aif.plots import continuous
from neuro_aif.plots.labels import escape_label
from neuro_aif.plots.layout import default_figure
from neuro_aif.plots.options import PAGE_HEIGHT, get_page_width
from neuro_aif.plots.overview_panels import build_session_section, build_trial_section
from neuro_aif.plots.panel_grid import draw_sections
from neuro_aif.plots.selection import format_heading, get_outer_axes, select_single_labels
from neuro_aif.plots.style import new_figure
from neuro_aif.traces.metadata import is_continuous_level


@default_figure
def trial(traces: xr.DataTree, trial: Label | None = None, agent: Label | None = None) -> Figure:
    """Plot the beliefs, firing rates, prediction errors, policies and dopamine of one trial.

    Args:
        traces: at any record level. Variables that were not recorded are omitted.
        trial: the label of the trial. The default is the first.
        agent: the label of the agent. The default is the first.

    Returns:
        The figure.
    """
    return _draw_overview(traces, agent, trial, shows_session=False)


@default_figure
def session(traces: xr.DataTree, agent: Label | None = None) -> Figure:
    """Plot choices, outcomes, learning and dopamine over one agent's trials, or over every run of a lower level.

    Args:
        traces: at any record level. Variables that were not recorded are omitted.
        agent: the label of the agent. The default is the first.

    Returns:
        The figure.
    """
    return _draw_overview(traces, agent, None, shows_trial=False)


@default_figure
def overview(traces: xr.DataTree, detail: Label | None = None) -> Figure:
    """Plot one trial of the first agent, above its session if there are several trials.

    Args:
        traces: at any record level. Variables that were not recorded are omitted.
        detail: the label of the trial. The default is the first.

    Returns:
        The figure.
    """
    return _draw_overview(traces, None, detail, shows_session=len(get_outer_axes(traces).get("trial", [0])) > 1)


def _draw_overview(
    traces: xr.DataTree, agent: Label | None, trial: Label | None, shows_trial: bool = True, shows_session: bool = True
) -> Figure:
    if is_continuous_level(traces):
        return _draw_continuous(traces, agent, trial, [False] * shows_trial + [True] * shows_session)
    sections = [build_trial_section(traces, agent, trial)] if shows_trial else []
    sections += [build_session_section(traces, agent)] if shows_session else []
    return draw_sections(sections)


def _draw_continuous(traces: xr.DataTree, agent: Label | None, trial: Label | None, are_sessions: list[bool]) -> Figure:
    """Draw the trial, the session or both of a continuous level, one below the other."""
    parts = []
    for is_session in are_sessions:
        selected, caption = select_single_labels(
            traces, ("trial", "upper_time") * is_session, agent=agent, trial=None if is_session else trial
        )
        parts.append((continuous.list_panels(selected, shows_units=not is_session), is_session, caption))
    panel_counts = [len(panels) for panels, *_ in parts]
    column_counts = _choose_column_counts(panel_counts)
    heights = list(map(continuous.compute_height, panel_counts, column_counts))
    figure = new_figure(get_page_width(), sum(heights))
    subfigures = figure.subfigures(len(parts), squeeze=False, height_ratios=heights).flat
    for subfigure, (panels, is_session, caption), column_count in zip(subfigures, parts, column_counts):
        continuous.draw_panels(subfigure, panels, is_session, column_count)
        subfigure.suptitle(escape_label(format_heading(is_session, caption)), x=0.005, ha="left")
    return figure


def _choose_column_counts(panel_counts: list[int]) -> list[int]:
    """Return the number of columns of each part: two, from the first part on, until the figure fits on a page."""
    column_counts = [1] * len(panel_counts)
    for index in range(len(panel_counts)):
        is_too_tall = sum(map(continuous.compute_height, panel_counts, column_counts)) > PAGE_HEIGHT
        if is_too_tall and get_page_width() >= 2 * continuous.MIN_COLUMN_WIDTH:
            column_counts[index] = 2
    return column_counts
