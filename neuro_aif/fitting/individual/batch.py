"""Fitting of a batch of participants with shared engine calls. No estimate depends on the rest of the batch."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from neuro_aif.data.dataset import TrialData
from neuro_aif.data.trial_inputs import MISSED_TRIAL_MODES
from neuro_aif.errors import InputError, make_unknown_name_error
from neuro_aif.fitting.individual.batched_evaluation import Optimizer, run_optimizers
from neuro_aif.fitting.individual.epoch_posterior import approximate_epoch_posterior
from neuro_aif.fitting.individual.posterior import approximate_posterior
from neuro_aif.fitting.likelihood.likelihood import Likelihood
from neuro_aif.fitting.likelihood.scores import compute_scores
from neuro_aif.fitting.model_spec import ModelSpec
from neuro_aif.fitting.participant_priors import Priors
from neuro_aif.fitting.results import Estimate, PointConverter
from neuro_aif.types import Floats, Ints
from neuro_aif.validation import MAX_CHAIN_COUNT, validate_integer, validate_number


@dataclasses.dataclass(frozen=True)
class FitOptions:
    """The validated estimation options of `fit`.

    Attributes:
        pinned_values: by index, free parameters to hold at a value in natural units. Estimates omit their axes.
    """

    starts: int = 4
    interval: float = 0.9
    hold_out: float = 0.0
    missed: str = "forget"
    pinned_values: Mapping[int, float] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        validate_integer(self.starts, "starts", maximum=MAX_CHAIN_COUNT)
        if not 0.5 <= validate_number(self.interval, "interval") < 1:
            raise InputError(f"interval must be at least 0.5 and below 1, such as 0.9; got {self.interval!r}.")
        if not 0 <= validate_number(self.hold_out, "hold_out") < 1:
            raise InputError(f"hold_out must be at least 0 and below 1, such as 0.25; got {self.hold_out!r}.")
        if self.missed not in MISSED_TRIAL_MODES:
            raise make_unknown_name_error("treatment of missed trials", self.missed, MISSED_TRIAL_MODES)


class BatchJob(NamedTuple):
    """`participants` to fit. Each one's points are standardized by `model_spec`'s priors and their own, by name."""

    model_spec: ModelSpec
    participants: Sequence[TrialData]
    options: FitOptions
    participant_priors: Mapping[str, Priors]

    def build_converter(self) -> PointConverter:
        """Return the conversion of standardized points (point, unpinned parameter) to the values of all parameters."""
        parameters, pinned_values = self.model_spec.free_parameters, self.options.pinned_values
        unpinned_indices = [i for i in range(len(parameters)) if i not in pinned_values]
        own_priors = (self.participant_priors.get(participant.name, {}) for participant in self.participants)
        priors = [[own.get(x.argument, x.prior) for x in parameters] for own in own_priors]
        means, sds = (
            np.array([[x.mean for x in row] for row in priors]),
            np.array([[x.sd for x in row] for row in priors]),
        )

        def to_natural(points: Floats, participant_index: Ints | int) -> Floats:
            standardized = np.zeros((len(points), len(parameters)))
            standardized[:, unpinned_indices] = points
            values = self.model_spec.transform_to_natural(
                means[participant_index] + standardized * sds[participant_index]
            )
            values[:, list(pinned_values)] = list(pinned_values.values())
            return values

        return to_natural


class BatchResult(NamedTuple):
    """An Estimate or an error message per participant, and the state of the tracing after their fits."""

    results: list[Estimate | str]
    slow_path_reason: str | None = None
    allows_tracing: bool = True


def fit_batch(job: BatchJob) -> BatchResult:
    """Fit each participant of `job`. Bisect the batch to isolate an exception."""
    participants = job.participants
    try:
        return fit_participants(job)
    except Exception as error:
        if len(participants) == 1:
            return BatchResult([_format_error(error)])
    half = len(participants) // 2
    first, second = (fit_batch(job._replace(participants=part)) for part in (participants[:half], participants[half:]))
    return BatchResult(
        first.results + second.results,
        first.slow_path_reason or second.slow_path_reason,
        first.allows_tracing and second.allows_tracing,
    )


def _format_error(error: Exception) -> str:
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


def fit_participants(job: BatchJob) -> BatchResult:
    """Run the optimisers of the participants of `job` in lockstep, and verify their results against real Tasks.

    On a mismatch, they are fitted again with a real call of the task function for each likelihood.
    """
    (model_spec, participants, options, _), to_natural = job, job.build_converter()
    likelihood = Likelihood(model_spec, participants, options.missed, options.hold_out)
    fitted_term_indices = [slice(None) if mask.all() else np.flatnonzero(mask) for mask in likelihood.fitted]
    has_refused_values = np.zeros(len(participants), bool)

    def evaluate_requests(requests: Mapping[int, Floats]) -> dict[int, Floats]:
        point_counts = [len(points) for points in requests.values()]
        participant_index = np.repeat(list(requests), point_counts)
        values = to_natural(np.concatenate(list(requests.values())), participant_index)
        terms = likelihood.compute_terms(values, participant_index).reshape(len(values), -1)
        evaluations = {
            index: np.ascontiguousarray(participant_terms[:, fitted_term_indices[index]])
            for index, participant_terms in zip(requests, np.split(terms, np.cumsum(point_counts)))
        }
        for index, fitted_terms in evaluations.items() if terms.min(initial=0) == -np.inf else ():
            has_refused_values[index] |= np.isneginf(fitted_terms).all(axis=1).any()
        return evaluations

    optimizers = {
        index: _estimate_posterior(likelihood, index, options, to_natural) for index in range(len(participants))
    }
    results = run_optimizers(optimizers, evaluate_requests)
    if estimates := {index: result for index, result in results.items() if isinstance(result, Estimate)}:
        if (scored_estimates := score_estimates(likelihood, estimates, to_natural)) is None:
            return fit_participants(job._replace(model_spec=dataclasses.replace(model_spec, allows_tracing=False)))
        for index, estimate in scored_estimates.items():
            results[index] = dataclasses.replace(estimate, has_refused_values=bool(has_refused_values[index]) or None)
    ordered_results = [results[index] for index in range(len(participants))]
    return BatchResult(ordered_results, likelihood.evaluator.slow_path_reason, model_spec.allows_tracing)


def score_estimates(
    likelihood: Likelihood, estimates: Mapping[int, Estimate], to_natural: PointConverter
) -> dict[int, Estimate] | None:
    """Return `estimates`, by participant index, with their scores; or None if real Tasks contradict the tracing."""
    points = np.concatenate([[x.gaussian.mean, x.low, x.high] for x in estimates.values()])
    participant_index = np.repeat(list(estimates), 3)
    values = to_natural(points, participant_index)
    if not likelihood.evaluator.verify_formulas(values, participant_index):
        return None
    all_terms = likelihood.compute_terms(values, participant_index)
    calls_function = likelihood.model_spec.rival or likelihood.evaluator.slow_path_reason
    if calls_function and not np.allclose(
        likelihood.compute_terms(values, participant_index), all_terms, equal_nan=True
    ):
        raise InputError(
            "The model's function gives different likelihoods for the same parameter values, so it cannot be fitted. "
            "Draw random numbers outside it or from a fixed seed, and do not let it depend on earlier calls."
        )
    all_scores = compute_scores(likelihood, values[::3], participant_index[::3], all_terms[::3])
    return {
        index: dataclasses.replace(
            estimate,
            held_out_log_likelihood=float(terms[0, likelihood.held_out[index]].sum()),
            choice_log_likelihood=scores.pop("choice_log_likelihood", None),
            response_scores=scores or None,
            interval_log_likelihoods=terms[1:, likelihood.fitted[index]].sum(axis=1),
        )
        for (index, estimate), terms, scores in zip(estimates.items(), np.split(all_terms, len(estimates)), all_scores)
    }


def _estimate_posterior(
    likelihood: Likelihood, participant_index: int, options: FitOptions, to_natural: PointConverter
) -> Optimizer[Estimate | str]:
    parameter_count = len(likelihood.model_spec.free_parameters) - len(options.pinned_values)
    try:
        terms = (yield (centre := np.zeros((1, parameter_count))))[0]
        if np.isneginf(terms).all():  # if the centre was refused, this raises the function's own error
            values = to_natural(centre, participant_index)
            likelihood.predict_quantities(values, np.array([participant_index]), ["log_probability"])
        _validate_participant(likelihood, participant_index, terms)
        if likelihood.model_spec.epoch_responses:
            arguments = (
                lambda points: to_natural(points, participant_index),
                parameter_count,
                options.starts,
                options.interval,
            )
            return (yield from approximate_epoch_posterior(likelihood, participant_index, *arguments))
        return (yield from approximate_posterior(parameter_count, options.starts, options.interval))
    except (InputError, FloatingPointError, np.linalg.LinAlgError) as error:
        return _format_error(error)


def _validate_participant(likelihood: Likelihood, participant_index: int, terms: Floats) -> None:
    """Raise InputError if a participant cannot be fitted, given their log-likelihood `terms` at the prior medians."""
    source_locations, is_fitted, step_count = (
        likelihood.participants[participant_index].locations,
        likelihood.fitted[participant_index],
        likelihood.step_count,
    )
    if not is_fitted.any():
        raise InputError(f"There is no choice to score (the first row is {source_locations[0]}).")
    for column in likelihood.model_spec.scalar_responses:
        values = likelihood.responses[column][participant_index, is_fitted[:, likelihood.get_term_index(column)]]
        if len(np.unique(values)) < 2:
            raise InputError(f"{column!r} is empty or never varies (the first row is {source_locations[0]}).")
    for trial, term in np.argwhere(is_fitted)[~np.isfinite(terms)][:1] if not np.isfinite(terms).all() else ():
        term_name = "choice" if term < step_count else repr(list(likelihood.model_spec.responses)[term - step_count])
        hint = " If its policy fell outside the Occam window, fix occam_window at infinity."
        is_agent_choice = term < step_count and not likelihood.model_spec.rival
        raise InputError(
            f"{source_locations[trial]}: the model gives this {term_name} a probability of 0."
            + hint * bool(is_agent_choice)
        )
