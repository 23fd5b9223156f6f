"""Figure 2: the generative model, the equations that invert it, and the circuit that solves them."""

import re
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyBboxPatch

import neuro_aif as na
from figures.panels import DOUBLE_COLUMN
from neuro_aif.plots.style import new_figure

GREY, TEXT_COLOUR, MESSAGE_COLOUR = "#5F666D", "#333333", "#6B66B8"
WORD_SIZE, SYMBOL_SIZE, EQUATION_SIZE = 6, 7, 8  # points
MESSAGE_NUMBERS = {"policy": 1, "past": 2, "future": 3, "seen": 4, "energy": 5}  # as in `na.plots.circuit`

# Each line is (message name, equation, description). In an equation, * makes the next letter bold.
EQUATIONS = {
    ("Belief updating", "#DDEBED"): [
        ("past", r"\varepsilon_{\pi,\tau} = ½\,\ln(*B_{\pi,\tau-1}\,*s_{\pi,\tau-1})", "error, from the past,"),
        ("future", r"\qquad +\ ½\,\ln(*B^\dagger_{\pi,\tau}\,*s_{\pi,\tau+1})", "from the future,"),
        ("seen", r"\qquad +\ \ln*A\cdot o_\tau - \ln*s_{\pi,\tau}", "and from what is seen"),
        (
            None,
            r"\varsigma_{\pi,\tau} = \ln*o_{\pi,\tau} - *C_\tau + *H\cdot*s_{\pi,\tau} - *W\cdot*s_{\pi,\tau}",
            "outcome prediction error",
        ),
        ("energy", r"*G_\pi = \Sigma_\tau\,\varsigma_{\pi,\tau}\cdot*o_{\pi,\tau}", "expected free energy"),
        (None, r"*s_{\pi,\tau} = \sigma(*v_{\pi,\tau}), \quad \dot{*v} = \varepsilon", "firing rate, depolarisation"),
        (None, r"*o_{\pi,\tau} = *A\,*s_{\pi,\tau}", "expected outcomes"),
        (None, r"*s_\tau = \Sigma_\pi\,\pi_\pi\,*s_{\pi,\tau}", "average over policies"),
    ],
    ("Action\nselection", "#E0DEF3"): [
        ("policy", r"\pi = \sigma(\ln*E - *F - \gamma\,*G)", "habit, evidence and prospect"),
        (None, r"u_\tau = \mathrm{argmax}_u\ \pi\cdot[U_{\pi,\tau} = u]", "the action with most support"),
    ],
    ("Learning", "#DDEBED"): [
        (None, r"*a = a + \Sigma_\tau\,o_\tau\otimes*s_\tau", "counts of coincidences"),
        (None, r"\ln*A_{ij} = \psi(*a_{ij}) - \psi(\Sigma_k\,*a_{kj})", "synaptic strengths"),
    ],
    ("Precision", "#FBF3D2"): [
        (None, r"\dot{\beta} = \beta_0 + (\pi - \pi_0)\cdot*G - \beta", "from its prior, and surprise in G"),
        (None, r"\gamma = 1/\beta", "confidence in G"),
    ],
}
ARRAYS = {"A": "likelihood", "B": "transitions", "C": "preferences", "D": "first state", "E": "habits"}
# (label, fill colour, whether it is round), as in `na.plots.bayesian_network`
NODE_STYLES = [
    ("hidden", "#FFFFFF", True),
    ("observed", "#D4D7DB", True),
    ("given", "#D5E9F6", False),
    ("learned", "#FBE0B0", False),
]


def draw_scheme() -> Figure:
    learner, figure = na.tasks.emotions(learn=True), new_figure(DOUBLE_COLUMN, 9.55)
    figure.set_layout_engine("none")
    rectangles = {
        "a   Generative model": (0.005, 0.745, 0.5, 0.23),
        "b   Update equations": (0.51, 0.657, 0.485, 0.318),
        "c   Neural circuit": (0.005, 0.018, 0.99, 0.605),
    }
    graph, equations, circuit = (figure.add_axes(rectangle, anchor="NW") for rectangle in rectangles.values())
    for title, (left, bottom, _, height) in rectangles.items():
        figure.text(left, bottom + height + 0.008, title, size=8, weight="bold")
    na.plots.bayesian_network(learner, ax=graph)
    graph.set(xlim=(-5.5, graph.get_xlim()[1]), ylim=(graph.get_ylim()[0] + 0.7, -0.3))
    _enlarge_text(graph)
    _draw_legend(graph)
    _draw_equations(equations)
    na.plots.circuit(learner, "emotion", policies=["valence", "blame"], ax=circuit)
    figure.text(0.995, 0.005, "Redrawn after Smith, Parr and Friston (2019), Figure 2", ha="right", size=6, color=GREY)
    return figure


def _enlarge_text(ax: Axes) -> None:
    """Raise the `height` of each text of the diagram `ax`, in data units, so that words and symbols are legible."""
    ax.apply_aspect()
    units_per_point = ax.figure.dpi / 72 * abs(np.diff(ax.get_ylim()).item()) / ax.bbox.height
    for text in cast(list[Any], ax.texts):
        min_size = SYMBOL_SIZE if text.get_text().startswith("$") else WORD_SIZE
        text.height = max(text.height, min_size * units_per_point)


def _add_text(ax: Axes, x: float, y: float, text: str, size: float = WORD_SIZE, **style: Any) -> None:
    defaults = {"ha": "center", "va": "center", "color": TEXT_COLOUR, "math_fontfamily": "stix", "zorder": 5}
    ax.text(x, y, text, size=size, **defaults | style)


def _add_node(ax: Axes, x: float, y: float, radius: float, fill: str, is_round: bool = True) -> None:
    if is_round:
        patch = Circle((x, y), radius)
    else:
        patch = FancyBboxPatch(
            (x - radius, y - radius), 2 * radius, 2 * radius, f"round,pad=0,rounding_size={radius / 4}"
        )
    patch.set(
        facecolor=fill,
        edgecolor=[0.55 * channel**3 for channel in to_rgb(fill)],
        linewidth=0.8,
        zorder=3,
        clip_on=False,
    )
    ax.add_artist(patch)


def _draw_legend(ax: Axes) -> None:
    """Draw the legend below the graph `ax`."""
    top, row_height = ax.get_ylim()[0] - 1.3, 0.75
    for row, (letter, name) in enumerate(ARRAYS.items()):
        _add_text(ax, 0, top - row_height * row, rf"$\mathbf{{{letter}}}$", SYMBOL_SIZE)
        _add_text(ax, 0.6, top - row_height * row, name, ha="left", color=GREY)
    for row, (name, fill, is_round) in enumerate(NODE_STYLES):
        _add_node(ax, 6, top - row_height * row, 0.25, fill, is_round)
        _add_text(ax, 6.6, top - row_height * row, name, ha="left", color=GREY)


def _draw_equations(ax: Axes) -> None:
    row_height, block_gap, width, top = 0.78, 0.18, 14.8, 0.0
    heights = [row_height * len(lines) + 0.3 for lines in EQUATIONS.values()]
    ax.set(xlim=(0, width), ylim=(-sum(heights) - block_gap * len(heights), 0), aspect="equal")
    ax.set_axis_off()
    for ((heading, fill), lines), height in zip(EQUATIONS.items(), heights):
        ax.add_artist(FancyBboxPatch((0, top - height), width, height, "round,pad=0,rounding_size=0.25", fc=fill, lw=0))
        _add_text(ax, 0.5, top - height / 2, heading, rotation=90, color=GREY)
        for row, (message, equation, description) in enumerate(lines):
            y = top - 0.15 - row_height * (row + 0.5)
            _add_text(
                ax, 1.8, y, re.sub(r"\*(.)", r"\\mathbf{\1}", f"${equation}$"), EQUATION_SIZE, ha="left", color="black"
            )
            _add_text(ax, width - 0.3, y, description, ha="right", color=GREY)
            if message:
                _add_node(ax, 1.3, y, 0.26, MESSAGE_COLOUR)
                _add_text(ax, 1.3, y, str(MESSAGE_NUMBERS[message]), color="white", weight="bold")
        top -= height + block_gap
