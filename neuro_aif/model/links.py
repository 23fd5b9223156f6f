"""Links from an upper level's outcome to the lower level's first state, habits, preferences or precision."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from neuro_aif.errors import InputError
from neuro_aif.model.arrays import conversion
from neuro_aif.model.arrays.conversion import Axis
from neuro_aif.model.model import Model
from neuro_aif.model.sparse_table import make_read_only
from neuro_aif.types import Flags, Floats
from neuro_aif.validation import validate_number


class Link(NamedTuple):
    """The first state of a lower level's `factor` is the outcome of the upper level's `modality`.

    `matrix` is (lower state, upper outcome), and the identity by default.
    """

    factor: Any
    modality: Any
    matrix: Any = None


class HabitLink(NamedTuple):
    """The outcome of the upper level's `modality` sets the lower level's prior over policies.

    `matrix` is (lower policy, upper outcome), and the identity by default.
    """

    modality: Any
    matrix: Any = None


class PreferenceLink(NamedTuple):
    """The outcome of the upper level's `modality` sets the outcomes that the lower level prefers in `lower_modality`.

    `matrix` holds preferred probabilities as (lower outcome, upper outcome), and is the identity by default.
    """

    lower_modality: Any
    modality: Any
    matrix: Any = None


class PrecisionLink(NamedTuple):
    """The outcome of the upper level's `modality` sets the lower level's beta (Hesp et al. 2021).

    `betas` has one for each upper outcome, as a list or a dictionary by label. The lower level's affective charge is
    evidence about that outcome, and `gain` multiplies its log-likelihood: 1 is Bayes' rule, and 0 sends nothing up.
    """

    modality: Any
    betas: Any
    gain: float = 1.0


ParameterLink = HabitLink | PreferenceLink | PrecisionLink
AnyLink = Link | ParameterLink


def get_link_endpoints(link: Any) -> tuple[Any, ...]:
    """Return the type name of `link` and the fields that say what it connects, which end with the upper modality."""
    return type(link).__name__, *link[: link._fields.index("modality") + 1]


def parse_links(links: Any, upper: Model, lower: Model) -> tuple[AnyLink, ...]:
    """Validate `links`, converting names to indices and matrices to arrays. `lower` is that level's acting model."""
    if lower.trial_length is None:
        raise InputError("A lower level runs one trial at each upper time, so its model needs a trial_length.")
    entries = [links] if isinstance(links, AnyLink) else links.items() if isinstance(links, Mapping) else links
    parsed_links = [_parse_link(link if isinstance(link, AnyLink) else Link(*link), upper, lower) for link in entries]
    if not parsed_links:
        raise InputError("A lower level needs links, such as links={'lower factor': 'upper modality'}.")
    state_links = [link for link in parsed_links if isinstance(link, Link)]
    if min(len({link.factor for link in state_links}), len({link.modality for link in state_links})) < len(state_links):
        raise InputError("Each lower factor and each upper modality can be in only one link.")
    if len({get_link_endpoints(link)[:-1] for link in parsed_links}) < len(parsed_links):
        raise InputError("Only one link can set the lower level's habits, its precision, or a modality's preferences.")
    return tuple(parsed_links)


def _parse_link(link: AnyLink, upper: Model, lower: Model) -> AnyLink:
    g = upper.modalities.find_index(link.modality)
    outcomes, upper_name = Axis("upper outcome", upper.outcomes[g]), upper.modalities[g]

    if g in upper.gaussian_modalities:
        raise InputError(f"{upper_name!r} has real values, and a link needs categorical outcomes.")

    def parse_matrix(matrix: Any, rows: Axis, description: str) -> Floats:
        values = _build_identity(rows, outcomes) if matrix is None else matrix
        return conversion.parse_distributions(
            values, [rows, outcomes], f"The matrix that links {description} to {upper_name!r}"
        )

    if isinstance(link, Link):
        f = lower.factors.find_index(link.factor)
        return Link(f, g, parse_matrix(link.matrix, Axis("lower state", lower.states[f]), repr(lower.factors[f])))
    if isinstance(link, HabitLink):
        if lower.tables["habit_counts"][0]:
            raise InputError("The lower level learns its habits, so a link cannot set them. Leave out habit_counts.")
        return HabitLink(g, parse_matrix(link.matrix, Axis("lower policy", lower.policy_labels), "the lower habits"))
    if isinstance(link, PreferenceLink):
        lower_index = lower.modalities.find_index(link.lower_modality)
        description = f"the preferences of {lower.modalities[lower_index]!r}"
        if lower_index in lower.gaussian_modalities:
            raise InputError(f"A link cannot set {description}, which has real values.")
        if lower.tables["preference_counts"][lower_index]:
            raise InputError(
                f"The lower level learns {description}, so a link cannot set them. Leave out their counts."
            )
        return PreferenceLink(
            lower_index, g, parse_matrix(link.matrix, Axis("lower outcome", lower.outcomes[lower_index]), description)
        )
    betas = conversion.parse_array(
        conversion.parse_column(link.betas, outcomes.labels), [outcomes], f"The betas that {upper_name!r} sets"
    )
    if betas.min() <= 0:
        raise InputError(f"Each outcome of {upper_name!r} needs a positive beta; got {link.betas!r}.")
    return PrecisionLink(g, make_read_only(betas), validate_number(link.gain, "The gain of a PrecisionLink", 0, 1e6))


def _build_identity(rows: Axis, outcomes: Axis) -> Floats | Flags:
    """Return the identity matrix, matched by label if `rows` and `outcomes` have the same labels."""
    if set(rows.labels) == set(outcomes.labels):
        return np.equal.outer(rows.labels, outcomes.labels)
    return np.eye(len(rows.labels))


def describe_link(link: AnyLink, upper: Model, lower: Model) -> str:
    if isinstance(link, Link):
        target = lower.factors[link.factor]
    elif isinstance(link, PreferenceLink):
        target = f"the preferences of {lower.modalities[link.lower_modality]}"
    else:
        target = "its habits" if isinstance(link, HabitLink) else "its precision"
    return f"{target} to {upper.modalities[link.modality]}"
