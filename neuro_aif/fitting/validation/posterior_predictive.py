"""Posterior predictive checks and likelihood profiles."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import batched
from typing import NamedTuple

import numpy as np
import pandas as pd

from neuro_aif.data.dataset import TrialData
from neuro_aif.errors import InputError
from neuro_aif.fitting.likelihood.likelihood import Likelihood
from neuro_aif.fitting.model_spec import get_first_context
from neuro_aif.fitting.responses import ScalarResponse
from neuro_aif.fitting.results import Fits, validate_fits
from neuro_aif.fitting.validation.choice_counts import ChoiceCounts
from neuro_aif.fitting.validation.outcome_source import WorldOption, select_outcome_source
from neuro_aif.fitting.validation.simulation import simulate_participants
from neuro_aif.fitting.validation.trial_grouping import DEFAULT_WINDOW, TrialGrouping
from neuro_aif.model.labels import Label
from neuro_aif.resource_limits import validate_allocation
from neuro_aif.types import Floats, Ints
from neuro_aif.validation import MAX_DRAW_COUNT, validate_integer

REPLICAS_PER_DRAW = 10
TRIALS_PER_BATCH = 200_000  # over all draws, in one call of the likelihood
INFORMATION_SUFFIXES = ("entropy", "surprise", "information_gain", "log_probability")  # of regressors in nats
QUINTILE_MIDPOINTS = [0.1, 0.3, 0.5, 0.7, 0.9]


def compute_likelihood_profiles(fits: Fits, participant: Label | None = None) -> pd.DataFrame:
    """Return the log-likelihood of `participant` by (parameter, value), with other parameters at their estimates."""
    validate_fits(fits)
    participant_name = fits.person(participant).name
    likelihood, mode, curves = fits.likelihood([participant_name]), fits.estimates[participant_name].gaussian.mean, {}
    for i, name in enumerate(fits.candidate.parameter_names):
        points = np.tile(mode, (64, 1))
        points[:, i] = np.linspace(min(-2.5, mode[i] - 0.5), max(2.5, mode[i] + 0.5), len(points))
        log_likelihoods = likelihood.total(fits.candidate.to_unconstrained(points)[:, None])[:, 0]
        curves[name] = pd.Series(log_likelihoods, fits.candidate.to_natural(points)[:, i])
    return pd.concat(curves, names=["parameter", "value"]).to_frame("log_likelihood")


class PredictiveCurves(NamedTuple):
    """Two tables with the columns observed, predicted, low and high, pooled over participants.

    If the curves are split, each index starts with a level that is named after the column.
    """

    choices: pd.DataFrame  # fraction of choices, by (trial in the block or lag from the event, first choice)
    repeats: pd.DataFrame  # fraction of first choices that are repeated, by the previous trial's outcome


def predictive_curves(
    fits: Fits,
    *,
    by: str | None = None,
    align: str | None = None,
    align_changes: str | None = None,
    window: tuple[int, int] = DEFAULT_WINDOW,
    free_running: bool = False,
    world: WorldOption = None,
    draws: int = 16,
    seed: int = 0,
) -> PredictiveCurves:
    """Compare the real choices with those of agents drawn from each participant's posterior.

    Args:
        fits: the result of `fit`.
        by: a column of the table, such as the schedule or the group, whose levels get separate curves. With events,
            a window takes the level of its event's trial. An empty cell has the level "missing".
        align: a column that is true or 1 on the trial of each event. Curves then run over the lag from the event.
        align_changes: a column whose changes of value within a block are the events, such as the better option. It is
            also the default of `by`, so that reversals in opposite directions do not cancel.
        window: the number of trials before and after an event. A window also ends at an adjacent event.
        free_running: condition each simulated choice on the simulated history, which is the stricter test. By
            default each choice is predicted from the participant's real history.
        world: the source of outcomes when free running, as in `recover`. Passing it implies `free_running`.
            Outcomes that come from the data are resampled within each level, and each phase between events.
        draws: the number of posterior draws per participant.
        seed: the random seed.

    Returns:
        The fraction of each choice over trials, and how often a choice is repeated after each outcome.
    """
    validate_fits(fits)
    rng, draws = np.random.default_rng(seed), _validate_draw_count(fits, draws)
    likelihood, model_spec = fits.likelihood(), fits.candidate
    grouping = TrialGrouping(by, align, align_changes, window)
    participants, model = (
        likelihood.participants,
        model_spec.build_median_task(get_first_context(likelihood.participants[0])).acting_model,
    )
    if not any(participant.scored.any() for participant in participants):
        raise InputError("These trials have no choices to predict. For their responses, use predicted_responses.")
    trial_groups = grouping.group_trials(participants)
    values = np.concatenate(
        [model_spec.to_natural(fits.draws(participant.name, draws, rng)) for participant in participants]
    )
    if free_running or world is not None:
        designs, strata = [p for p in participants for _ in range(draws)], grouping.list_strata(participants)
        outcome_source = select_outcome_source(model_spec, participants, world, is_real_data=True, strata=strata)
        agents = simulate_participants(
            model_spec, designs, values, int(rng.integers(2**31)), fits.missed, outcome_source
        )
        replicas: Iterable[list[tuple[TrialData, Ints]]] = (
            [(agent, agent.actions[None, :, 0]) for agent in own_agents]
            for own_agents in batched(agents, draws, strict=True)
        )
        counts = ChoiceCounts(model, 1 + draws)
    else:
        replicas = ([pair] for pair in _draw_next_choices(likelihood, values, rng))
        counts = ChoiceCounts(model, 1 + REPLICAS_PER_DRAW * draws)
    for participant, groups, histories in zip(participants, trial_groups, replicas):
        real_history = participant, participant.actions[None, :, 0]
        counts.add_participant([real_history, *histories], groups, grouping.get_levels(participant))

    fractions = counts.compute_choice_fractions()
    fractions = fractions.rename_axis(index={"position": "lag" if grouping.event_column else "trial"})
    choice_bands = _compute_bands(fractions, fits.interval, grouping)
    choice_bands.attrs["has_blocks"] = any(len(set(participant.blocks)) > 1 for participant in participants)
    return PredictiveCurves(choice_bands, _compute_bands(counts.compute_repeat_fractions(), fits.interval, grouping))


def _draw_next_choices(
    likelihood: Likelihood, values: Floats, rng: np.random.Generator
) -> Iterator[tuple[TrialData, Ints]]:
    """Yield each participant with first choices as (replica, trial), each drawn given the real history before it.

    `values` has the same number of consecutive rows for each participant of `likelihood`.
    """
    participants = likelihood.participants
    values = values.reshape(len(participants), len(values) // len(participants), values.shape[1])
    batch_size = max(1, TRIALS_PER_BATCH // (values.shape[1] * max(map(len, participants))))
    for indices in map(list, batched(range(len(participants)), batch_size, strict=False)):
        points = np.concatenate(values[indices]), np.repeat(indices, values.shape[1])
        probabilities = likelihood.predict_quantities(*points, ["probability"])["probability"]
        for index, own_probabilities in zip(indices, np.split(probabilities, len(indices))):
            cumulative = own_probabilities[:, : len(participants[index]), 0].cumsum(axis=-1)[..., :-1]
            choices = (rng.random((REPLICAS_PER_DRAW, *cumulative.shape[:2], 1)) > cumulative).sum(axis=-1)
            yield participants[index], np.concatenate(choices)


def predicted_responses(
    fits: Fits,
    *,
    by: str | None = None,
    align: str | None = None,
    align_changes: str | None = None,
    window: tuple[int, int] = DEFAULT_WINDOW,
    draws: int = 40,
    seed: int = 0,
) -> pd.DataFrame:
    """Compare the real responses with posterior predictive draws, given the real choices and outcomes.

    Args:
        fits: the result of `fit` with `responses`.
        by: as in `predictive_curves`.
        align: as in `predictive_curves`.
        align_changes: as in `predictive_curves`.
        window: as in `predictive_curves`.
        draws: the number of posterior draws per participant.
        seed: the random seed.

    Returns:
        The columns observed, predicted, low and high, as means over participants, by (response, against, at). Against
        "quantile" they are each participant's quantiles. Against a predictor, evaluated at the participant's
        estimates, they are medians within each quintile of that predictor, and `at` is the predictor's mean there.
        With events there are also medians against "lag". If the table is split, its index starts with the level.
    """
    validate_fits(fits)
    if not fits.candidate.scalar_responses:
        raise InputError(
            "These fits have no responses of one number a trial. Fit with responses={...}; for Epochs, use "
            "estimate_waveforms."
        )
    rng, draws = np.random.default_rng(seed), _validate_draw_count(fits, draws)
    likelihood, model_spec, tables = fits.likelihood(), fits.candidate, {}
    grouping = TrialGrouping(by, align, align_changes, window)
    trial_groups = grouping.group_trials(likelihood.participants)
    for participant_index, (name, groups) in enumerate(zip(fits.participants, trial_groups)):
        levels = pd.Series(grouping.get_levels(likelihood.participants[participant_index]))
        values = model_spec.to_natural(np.vstack([fits.estimates[name].gaussian.mean, fits.draws(name, draws, rng)]))
        point_participants = np.full(len(values), participant_index)
        quantities = likelihood.predict_quantities(
            values, point_participants, ["log_probability", *likelihood.regressors]
        )
        for column, response in model_spec.scalar_responses.items():
            parameters, linear_predictor = likelihood.compute_response_inputs(
                column, values, point_participants, quantities
            )
            observed = likelihood.get_column(column)[participant_index]
            table = pd.DataFrame(np.vstack([observed, response.draw_values(linear_predictor, parameters, rng)[1:]]).T)[
                ~np.isnan(observed)
            ]
            predictors = {
                x.name: pd.Series(likelihood.get_predictor_values(x, point_participants, quantities)[0])
                for x in response.predictors or ()
            }
            for level, rows in table.groupby(levels):
                for against, summary in _summarize_responses(rows, predictors):
                    tables[level, column, against, participant_index] = summary
            aligned = groups.join(table, on="trial", how="inner").drop(columns="trial")
            for level, rows in aligned.groupby("level") if grouping.event_column else ():
                medians = rows.drop(columns="level").groupby("position").median().rename_axis(None)
                tables[level, column, "lag", participant_index] = medians.assign(at=medians.index)
    pooled = pd.concat(tables, names=["level", "response", "against", "participant", "bin"])
    means = pooled.groupby(["level", "response", "against", "bin"]).mean().set_index("at", append=True)
    bands = _compute_bands(means.droplevel("bin"), fits.interval, grouping)
    bands.attrs["units"] = _collect_units(model_spec.scalar_responses)
    return bands


def _collect_units(responses: Mapping[str, ScalarResponse]) -> dict[str, str | None]:
    """Return the unit of each of `responses`, and of those of their predictors that the model computes in nats."""
    predictors = [x for response in responses.values() for x in response.predictors or () if x.time is not None]
    units: dict[str, str | None] = {x.name: "nats" for x in predictors if x.source.endswith(INFORMATION_SUFFIXES)}
    return units | {column: getattr(response, "unit", None) for column, response in responses.items()}


def _summarize_responses(table: pd.DataFrame, predictors: dict[str, pd.Series]) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield the quantiles of `table` (trial, replica), and its medians by the quintiles of each of `predictors`."""
    yield "quantile", table.quantile(QUINTILE_MIDPOINTS).assign(at=QUINTILE_MIDPOINTS).reset_index(drop=True)
    for name, values in predictors.items():
        x = values[table.index]
        quintile = np.ceil(len(QUINTILE_MIDPOINTS) * x.rank(method="first", pct=True)) - 1
        yield name, table.groupby(quintile).median().assign(at=x.groupby(quintile).mean())


def _compute_bands(table: pd.DataFrame, interval: float, grouping: TrialGrouping) -> pd.DataFrame:
    """Summarise `table`, whose first column is observed and whose other columns are replicas.

    The index level "level" is named after the column of `grouping`, or dropped if there is none. The `attrs` of the
    result hold `interval` and the grouping, from which a figure takes its labels.
    """
    replicas = table.iloc[:, 1:]
    low, high = (replicas.quantile(0.5 + side * interval / 2, axis=1).to_numpy() for side in (-1, 1))
    bands = pd.DataFrame({"observed": table[0], "predicted": replicas.mean(axis=1), "low": low, "high": high})
    column = grouping.level_column
    bands = bands.droplevel("level") if column is None else bands.rename_axis(index={"level": column})
    bands.attrs = {"interval": interval, **grouping.attributes}
    return bands


def _validate_draw_count(fits: Fits, draws: int) -> int:
    draws, trial_count = (
        validate_integer(draws, "draws", 2, MAX_DRAW_COUNT),
        sum(len(fits.person(name)) for name in fits.participants),
    )
    validate_allocation(16 * draws * trial_count, f"{draws=:,} of {trial_count:,} trials")
    return draws
