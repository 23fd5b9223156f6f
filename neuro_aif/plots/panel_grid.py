"""A grid of many small panels, laid out in one pass from the measured widths of their labels.

Constrained layout measures every tick of every panel several times, which takes longer than the drawing itself.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.transforms import ScaledTranslation

from neuro_aif.plots.options import get_page_width
from neuro_aif.plots.style import PRINT_DPI, SMALL_FONT_SIZE, new_figure
from neuro_aif.plots.text_wrapping import get_title_text, wrap_axes_text, wrap_text

MAX_COLUMNS = 3
MEASURED_LABEL_COUNT = 3
# All lengths are in inches.
MIN_PLOT_WIDTH, MIN_PLOT_HEIGHT = 1.1, 0.62
ROW_HEIGHT = 0.098  # of one labelled row within a panel
LINE_HEIGHT = 0.12  # of a title
AXIS_MARGIN = 0.28  # for the y label, the ticks and their padding
X_LABEL_OFFSET, Y_LABEL_WIDTH = 0.19, 0.15
NUMBER_WIDTH = 0.26  # of the tick labels of a numeric y axis
TOP_MARGIN, BOTTOM_MARGIN, RIGHT_MARGIN = 0.08, 0.33, 0.1
COLOUR_BAR_MARGIN = 0.38


class Panel(NamedTuple):
    """A panel that is yet to be drawn. All of its text is escaped."""

    title: str
    x_label: str
    y_label: str
    draw: Callable[[Axes], object]
    row_labels: Sequence[str] = ()  # which `draw` puts on the y axis; none if that axis is numeric
    has_colour_bar: bool = False  # of its own
    min_rows: int = 0  # the height, in labelled rows
    number_labels: Sequence[str] = ()  # of a numeric y axis, if they may be wider than NUMBER_WIDTH


class Section(NamedTuple):
    heading: str
    panels: Sequence[Panel]


def draw_sections(sections: Sequence[Section]) -> Figure:
    """Draw `sections` one below another, with one colour bar for all images of probabilities from 0 to 1."""
    width, renderer, font = get_page_width(), RendererAgg(1, 1, PRINT_DPI), FontProperties(size=SMALL_FONT_SIZE)

    def measure_margin(panel: Panel) -> float:
        longest_labels = sorted(panel.row_labels or panel.number_labels, key=len)[-MEASURED_LABEL_COUNT:]
        widths = [renderer.get_text_width_height_descent(x.replace(r"\$", "$"), font, False)[0] for x in longest_labels]
        return AXIS_MARGIN + max(max(widths, default=0) / PRINT_DPI, 0 if panel.row_labels else NUMBER_WIDTH)

    figure = new_figure(width, 1)
    figure.set_layout_engine(None)  # any engine, even "none", makes savefig draw twice
    boxes: dict[Axes, tuple[float, float, float, float]] = {}  # left, top, width and height
    headings, top = {}, 0.04
    for section in sections:
        heading = figure.text(0.005, 1, section.heading, va="top", weight="bold", size="large")
        wrap_text(heading, 0.98 * figure.bbox.width)
        headings[heading], top = top, top + heading.get_window_extent().height / figure.dpi
        margins = np.array([measure_margin(panel) for panel in section.panels])
        column_count = int(np.clip(width // (margins.max() + MIN_PLOT_WIDTH), 1, MAX_COLUMNS))
        rows = np.array_split(np.arange(len(margins)), math.ceil(len(margins) / column_count))
        for row in rows:
            panels = [section.panels[i] for i in row.tolist()]
            lefts = np.max([margins[other] for other in rows if len(other) == len(row)], axis=0)
            rights = np.array([RIGHT_MARGIN + COLOUR_BAR_MARGIN * panel.has_colour_bar for panel in panels])
            plot_width = (width - lefts.sum() - rights.sum()) / len(row)
            starts = np.cumsum(lefts + plot_width + rights) - plot_width - rights
            height = max(MIN_PLOT_HEIGHT, *(ROW_HEIGHT * max(len(x.row_labels), x.min_rows) for x in panels))
            axes = [
                _draw_panel(figure, x, margin, (left / width, 0, plot_width / width, height))
                for x, left, margin in zip(panels, starts, margins[row])
            ]
            top += TOP_MARGIN + LINE_HEIGHT * max(get_title_text(ax).get_text().count("\n") + 1 for ax in axes)
            boxes |= {ax: (left, top, plot_width, height) for ax, left in zip(axes, starts)}
            top += height + BOTTOM_MARGIN + LINE_HEIGHT * max(ax.get_xlabel().count("\n") for ax in axes)
    images = [image for ax in boxes for image in ax.images if image.colorbar is None]
    page_height = top + 0.02 + 0.22 * bool(images)
    figure.set_figheight(page_height)
    for ax, (left, box_top, box_width, height) in boxes.items():
        ax.set_position((left / width, 1 - (box_top + height) / page_height, box_width / width, height / page_height))
    for heading, heading_top in headings.items():
        heading.set_y(1 - heading_top / page_height)
    if images:
        _add_shared_colour_bar(figure, images[0], "Probability, or normalised firing rate")
    return figure


def _draw_panel(figure: Figure, panel: Panel, margin: float, rectangle: tuple[float, float, float, float]) -> Axes:
    """Draw `panel` with its labels at fixed positions within `margin`, which saves a search at each draw."""
    ax = figure.add_axes(rectangle)
    panel.draw(ax)
    ax.set_title(panel.title, y=1)
    ax.set(xlabel=panel.x_label, ylabel=panel.y_label)
    inches = figure.dpi_scale_trans
    ax.xaxis.set_label_coords(0.5, 0, ax.transAxes + ScaledTranslation(0, -X_LABEL_OFFSET, inches))
    ax.yaxis.set_label_coords(0, 0.5, ax.transAxes + ScaledTranslation(Y_LABEL_WIDTH - margin, 0, inches))
    wrap_axes_text(ax)
    return ax


def _add_shared_colour_bar(figure: Figure, scale: ScalarMappable, label: str) -> None:
    """Add a horizontal colour bar at the bottom right of `figure`, with `label` on its left."""
    width, height = figure.get_size_inches()
    bar_ax = figure.axes[-1].inset_axes(
        (1 - 1 / width, 0.15 / height, 0.9 / width, 0.06 / height), transform=figure.transFigure
    )
    figure.colorbar(scale, cax=bar_ax, orientation="horizontal", ticks=[0, 0.5, 1], format="%g")
    bar_ax.set_ylabel(label, rotation=0, ha="right", va="center", size=SMALL_FONT_SIZE)
