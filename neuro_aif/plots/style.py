"""The style that all figures share, and functions that create and save them."""

import functools
import io
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.rcsetup import cycler
from numpy.typing import ArrayLike

from neuro_aif.errors import InputError, make_unknown_name_error
from neuro_aif.files import PathLike, write_atomically
from neuro_aif.plots.appearance import COLOURS
from neuro_aif.plots.labels import format_label
from neuro_aif.plots.options import DOUBLE_COLUMN, get_page_width
from neuro_aif.plots.text_wrapping import WrappingLayoutEngine
from neuro_aif.resource_limits import validate_allocation
from neuro_aif.validation import validate_number

__all__ = ["COLOURS", "add_colour_bar", "new_figure", "save_figure", "use_style"]

FAINT_PROBABILITY = 0.2
MAX_LABELLED_UNITS = 16
MAX_ROW_LABEL_LENGTH = 28
MAX_OPEN_FIGURES = 16
MAX_IMAGE_COLUMNS = 600
MAX_IMAGE_ROWS = 100
FONT_SIZE, SMALL_FONT_SIZE = 7, 6  # points, at the printed size
PNG_OPTIONS = {"compress_level": 3}  # the default of 6 is slower, and gains little on line art
SCREEN_DPI, PRINT_DPI = 150, 300
STYLE: Any = {
    "axes.labelpad": 2.5,
    "axes.linewidth": 0.6,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlepad": 4,
    "axes.titlesize": FONT_SIZE,
    "figure.titlesize": FONT_SIZE + 1,
    "figure.titleweight": "bold",
    "font.size": FONT_SIZE,
    "image.cmap": "Greys",
    "legend.columnspacing": 1.4,
    "legend.fontsize": SMALL_FONT_SIZE,
    "legend.frameon": False,
    "legend.handlelength": 1.6,
    "legend.handletextpad": 0.5,
    "legend.title_fontsize": SMALL_FONT_SIZE,
    "lines.linewidth": 1,
    "lines.markersize": 4,
    "text.hinting": "no_hinting",
    "text.usetex": False,
    **{
        f"{axis}tick.{name}": value
        for axis in "xy"
        for name, value in {"labelsize": SMALL_FONT_SIZE, "major.size": 2.5, "major.pad": 2, "major.width": 0.6}.items()
    },
}
# Saved text stays editable. Journals reject the Type 3 fonts that Matplotlib embeds by default.
# Without hinting, text has the same width at any resolution, and so keeps to the layout.
FONTS: Any = {"svg.fonttype": "none", "pdf.fonttype": 42, "ps.fonttype": 42, "text.hinting": "no_hinting"}


class _Figure(Figure):
    """A Figure that saves editable text at print resolution, and is displayed only once in a notebook."""

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with matplotlib.rc_context(FONTS):
            kwargs.setdefault("dpi", PRINT_DPI)
            super().savefig(*args, **kwargs)

    def _repr_mimebundle_(self, **_: object) -> None:
        if "inline" in matplotlib.get_backend():
            plt.close(self)  # otherwise the inline backend displays it again when the cell ends

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=SCREEN_DPI)
        return image.getvalue()


_open_figures: list[Figure] = []


def use_style[Function: Callable[..., Any]](function: Function) -> Function:
    """Decorate a function so that it draws in the package's style. Matplotlib's settings are restored afterwards.

    Args:
        function: a function that draws with Matplotlib.

    Returns:
        The decorated function.
    """

    @functools.wraps(function)
    def call_with_style(*args: Any, **kwargs: Any) -> Any:
        # Not rc_context, which would also undo what a notebook sets when its first figure is made.
        previous_settings = {name: matplotlib.rcParams[name] for name in STYLE}
        matplotlib.rcParams.update(STYLE)
        try:
            return function(*args, **kwargs)
        finally:
            matplotlib.rcParams.update(previous_settings)

    return cast(Function, call_with_style)


def new_figure(width: float = 6.0, height: float = 3.2) -> Figure:
    """Create a figure with constrained layout, which `plt.show()` displays.

    pyplot retains only the 16 newest of these figures, so a loop that saves figures uses bounded memory.

    Args:
        width: in inches.
        height: in inches.

    Returns:
        The empty figure.
    """
    options: dict[str, Any] = {"figsize": (width, height), "dpi": SCREEN_DPI, "layout": WrappingLayoutEngine()}
    if threading.current_thread() is not threading.main_thread():  # windows belong to the main thread
        return _Figure(**options)
    while len(_open_figures) >= MAX_OPEN_FIGURES:
        plt.close(_open_figures.pop(0))
    _open_figures.append(plt.figure(FigureClass=_Figure, **options))
    return _open_figures[-1]


def ensure_axes(ax: Axes | None, width: float = DOUBLE_COLUMN, height: float = 2.3) -> tuple[Figure, Axes]:
    """Return the figure of `ax` and `ax`. If `ax` is None, create both, at the page width (by default `width`)."""
    ax = ax or new_figure(get_page_width(width), height).subplots()
    return cast(Figure, ax.get_figure(root=True)), ax


class RowTicks(NamedTuple):
    """The labelled rows of an image that has `row_count` rows."""

    positions: Sequence[float]
    labels: Sequence[str]
    row_count: int

    @classmethod
    def from_labels(cls, labels: Sequence[object], max_count: int = MAX_LABELLED_UNITS) -> RowTicks:
        """Label at most `max_count` evenly spaced rows with their `labels`."""
        rows = range(0, len(labels), -(-len(labels) // max_count))
        return cls(rows, [format_label(labels[row], MAX_ROW_LABEL_LENGTH) for row in rows], len(labels))

    @classmethod
    def from_units(cls, times: Sequence[object], states: Sequence[object]) -> RowTicks:
        """Label a row per unit, with `states` varying fastest. Many units are labelled by their `times` only."""
        if (count := len(times) * len(states)) <= MAX_LABELLED_UNITS:
            return cls(range(count), [f"{format_label(x, 20)}, τ = {time}" for time in times for x in states], count)
        indices = range(0, len(times), -(-len(times) // 8))
        return cls([(i + 0.5) * len(states) - 0.5 for i in indices], [f"τ = {times[i]}" for i in indices], count)

    def apply(self, ax: Axes) -> None:
        ax.set_yticks(self.positions, self.labels)
        ax.set_ylim(self.row_count - 0.5, -0.5)


def draw_probability_image(ax: Axes, values: ArrayLike, span: tuple[float, float], vmax: float = 1) -> AxesImage:
    """Draw `values`, (column, row), over the x range `span`, from white at 0 to black at `vmax`.

    Beyond MAX_IMAGE_COLUMNS, adjacent columns are averaged to prevent aliasing. Beyond MAX_IMAGE_ROWS, adjacent rows
    are reduced to their maximum, so that a single active row stays visible.
    """
    image = np.ma.masked_invalid(np.asarray(values))
    if len(image) > MAX_IMAGE_COLUMNS:
        edges = np.arange(1, MAX_IMAGE_COLUMNS) * len(image) // MAX_IMAGE_COLUMNS  # evenly spaced, to keep time linear
        image = np.ma.stack([chunk.mean(axis=0) for chunk in np.split(image, edges)])
    extent = (*span, image.shape[1] - 0.5, -0.5)
    if image.shape[1] > MAX_IMAGE_ROWS:
        starts = np.arange(MAX_IMAGE_ROWS) * image.shape[1] // MAX_IMAGE_ROWS
        image = np.ma.asarray(np.fmax.reduceat(image.filled(np.nan), starts, axis=1))
    return ax.imshow(image.T, aspect="auto", vmin=0, vmax=vmax, extent=extent, interpolation="nearest")


def add_colour_bar(ax: Axes, image: ScalarMappable, label: str, width: float = 0.02) -> Colorbar:
    """Add a colour bar to the right of an Axes.

    Args:
        ax: the Axes that holds `image`.
        image: the image, or any other ScalarMappable, whose scale to show.
        label: the label of the bar.
        width: the width of the bar, as a fraction of the width of `ax`.

    Returns:
        The colour bar.
    """
    return ax.figure.colorbar(image, cax=ax.inset_axes((1 + 0.75 * width, 0, width, 1)), label=label)


def choose_probability_limit(probabilities: ArrayLike) -> float:
    """Return the probability to draw as black: 1, or twice the maximum of `probabilities` if that is faint."""
    peak = float(np.nan_to_num(np.asarray(probabilities)).max(initial=0))
    return 2 * peak if 0 < peak < FAINT_PROBABILITY else 1.0


def validate_figure_format(path: PathLike) -> None:
    """Raise InputError unless Matplotlib can write the format that the suffix of `path` names."""
    formats = FigureCanvasBase.get_supported_filetypes()
    if (suffix := Path(path).suffix.lower().removeprefix(".")) not in formats:
        raise make_unknown_name_error(f"picture format in {path}", suffix, formats)


def save_figure(figure: Figure, path: PathLike, dpi: int = PRINT_DPI) -> None:
    """Write a figure to a file atomically.

    Args:
        figure: the figure to write.
        path: the file, whose suffix sets the format, such as .png, .svg or .pdf.
        dpi: the resolution of raster images, in dots per inch.
    """
    if not isinstance(figure, Figure):
        raise InputError(f"save_figure takes a figure, then a path; got a {type(figure).__name__} first.")
    validate_figure_format(path)
    width, height = validate_number(dpi, "dpi", 1, 10_000) * figure.get_size_inches()
    validate_allocation(int(4 * width * height), f"A figure with {dpi=}")
    options: dict[str, Any] = {"pil_kwargs": PNG_OPTIONS} if Path(path).suffix.lower() == ".png" else {}
    with write_atomically(path) as temporary_path, matplotlib.rc_context(FONTS):
        figure.savefig(temporary_path, dpi=dpi, **options)
