"""Default priors that are scaled by a participant's own data, and their relation to the cohort's pooled priors.

A participant is fitted under their own priors, so that no other participant affects the result. The estimate is then
expressed in the standardized coordinates of the pooled priors, which all participants share.
"""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from neuro_aif.data.dataset import TrialData, format_level
from neuro_aif.fitting.model_spec import FreeParameter, ModelSpec
from neuro_aif.fitting.priors import Normal, Prior
from neuro_aif.fitting.responses import round_to_scale
from neuro_aif.types import Floats

type Priors = Mapping[str, Prior]


def pool_priors(participant_priors: Iterable[Priors]) -> dict[str, Prior]:
    """Return for each name one prior with the mean and variance of the mixture of `participant_priors`, rounded."""
    by_name: dict[str, list[Prior]] = {}
    for priors in participant_priors:
        for name, prior in priors.items():
            by_name.setdefault(name, []).append(prior)
    return {name: priors[0] if len(set(priors)) == 1 else _match_moments(priors) for name, priors in by_name.items()}


def _match_moments(priors: Sequence[Prior]) -> Prior:
    means, variances = np.array([(prior.mean, prior.sd**2) for prior in priors]).T
    sd, median = float(f"{np.sqrt(variances.mean() + means.var()):.2g}"), float(priors[0].to_natural(means.mean()))
    median = round_to_scale(median, (sd if isinstance(priors[0], Normal) else median) / 10)
    return dataclasses.replace(priors[0], median=median, sd=sd)


def standardize_priors(parameters: Sequence[FreeParameter], pooled: Sequence[FreeParameter]) -> tuple[Floats, Floats]:
    """Return the prior means and sds of `parameters`, in the standardized coordinates of the same `pooled` ones."""
    pairs = [(own.prior, common.prior) for own, common in zip(parameters, pooled, strict=True)]
    return np.array([(a.mean - b.mean) / b.sd for a, b in pairs]), np.array([a.sd / b.sd for a, b in pairs])


def list_levels(model_spec: ModelSpec, participants: Sequence[TrialData]) -> dict[str, list[str]]:
    """Return the levels that `participants` have in each column that a prior of `model_spec` names in `by`."""
    return {
        prior.by: sorted(
            {format_level(value) for x in participants for value in pd.unique(x.conditions[prior.by]).tolist()}
        )
        for prior in model_spec.priors.values()
        if prior.by
    }


def group_by_model_spec(
    model_spec: ModelSpec, participants: Sequence[TrialData], participant_priors: Mapping[str, Priors]
) -> list[tuple[ModelSpec, list[TrialData]]]:
    """Group `participants` by their own priors and by the `by` levels that their trials have."""
    groups: dict[str, tuple[ModelSpec, list[TrialData]]] = {}
    for participant in participants:
        priors = participant_priors.get(participant.name, {})
        levels = list_levels(model_spec, [participant])
        if (key := repr((priors, levels))) not in groups:
            groups[key] = dataclasses.replace(model_spec.replace_priors(priors), levels=levels), []
        groups[key][1].append(participant)
    return list(groups.values())
