"""The page width, labels and panel letters of the default figures."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from neuro_aif.errors import InputError, make_unknown_name_error
from neuro_aif.validation import validate_number

MM_PER_INCH = 25.4
COLUMN_WIDTHS = {"single": 89.0, "double": 183.0}  # mm
SINGLE_COLUMN, DOUBLE_COLUMN = (width / MM_PER_INCH for width in COLUMN_WIDTHS.values())
PAGE_HEIGHT = 247 / MM_PER_INCH  # inches
WIDTH_LIMITS = (75, 1000)  # mm


@dataclasses.dataclass(frozen=True)
class FigureOptions:
    width: float | None = None  # inches, or None for each figure's default
    labels: Mapping[str, str] = dataclasses.field(default_factory=dict)
    panel_letters: bool = True


_DEFAULT_OPTIONS = FigureOptions()
_options = ContextVar[FigureOptions]("figure_options")


@contextmanager
def configure_figures(
    width: str | float | None = None, labels: Mapping[str, str] | None = None, panel_letters: bool | None = None
) -> Iterator[None]:
    """Set the width, labels and panel letters of the figures that are drawn inside a `with` block.

    An argument that is omitted retains its value from any enclosing block.

    Args:
        width: "single" (89 mm), "double" (183 mm), or a number of millimetres. Panels are rearranged to fit it, and the
            type keeps its size. By default each figure takes the column width that suits it.
        labels: replacement text, by the name of a parameter, factor, modality, state, outcome, action, column or
            model, or by the whole text of a title, an axis label or a legend entry.
        panel_letters: whether to letter the panels of a figure that has several. The default is True.

    Returns:
        A context manager.
    """
    outer = get_options()
    if isinstance(width, str):
        if width not in COLUMN_WIDTHS:
            raise make_unknown_name_error("column width", width, COLUMN_WIDTHS)
        width = COLUMN_WIDTHS[width]
    if not isinstance(labels, Mapping | None):
        raise InputError(f"labels must be a dictionary, such as {{'reward': 'Reward sensitivity'}}; got {labels!r}.")
    options = FigureOptions(
        outer.width if width is None else validate_number(width, "width in mm", *WIDTH_LIMITS) / MM_PER_INCH,
        {**outer.labels, **{str(name): str(text) for name, text in (labels or {}).items()}},
        outer.panel_letters if panel_letters is None else bool(panel_letters),
    )
    with _options.set(options):
        yield


def get_options() -> FigureOptions:
    return _options.get(_DEFAULT_OPTIONS)


def get_page_width(default: float = DOUBLE_COLUMN) -> float:
    """Return the configured width of a figure, or else `default`, in inches."""
    return get_options().width or default
