"""The likelihood of participants' choices and responses under an agent or a choice model, at many points per call.

Throughout, point i has the parameters `values[i]`, in natural units, and belongs to participant `participant_index[i]`.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from neuro_aif.data.dataset import TrialData
from neuro_aif.errors import InputError
from neuro_aif.fitting.epochs.regression import MIN_EPOCH_COUNT, Design, EpochRegression
from neuro_aif.fitting.likelihood.agent_evaluator import AgentEvaluator
from neuro_aif.fitting.likelihood.choice_model_evaluator import ChoiceModelEvaluator
from neuro_aif.fitting.likelihood.timeouts import CHOSEN_ACTION_REGRESSORS, impute_missed_choices
from neuro_aif.fitting.model_spec import ModelSpec, get_first_context
from neuro_aif.fitting.responses import Predictor
from neuro_aif.types import Flags, Floats, Ints

MAX_TERMS = 2_000_000  # per batch of points
CHUNK_TERMS = 32_768  # of a scalar response at a time, so that its temporary arrays stay in the processor's cache
EPOCH_COST = 16  # in terms: an epoch's predictor may have a value for each iteration


def collect_observations(model_spec: ModelSpec, participant: TrialData) -> tuple[Flags, dict[str, Floats]]:
    """Collect what `model_spec` scores in the trials of `participant`.

    Returns:
        A mask (trial, term) of the observed terms, which are each step's choice and then each response; and the
        responses by column, each as (trial, ...).
    """
    responses = {column: response.read_values(participant, column) for column, response in model_spec.responses.items()}
    is_observed = [~np.isnan(values).reshape(len(participant), -1).all(axis=1) for values in responses.values()]
    return np.column_stack([participant.scored, *is_observed]), responses


def mark_fitted_trials(trial_count: int, hold_out: float) -> Flags:
    """Return a mask (trial, 1) that excludes the last fraction `hold_out` of `trial_count` trials."""
    return np.arange(trial_count)[:, None] < round((1 - hold_out) * trial_count)


def _split_points(point_count: int, max_size: int) -> list[slice]:
    return [slice(start, start + max_size) for start in range(0, point_count, max_size)]


def _find_distinct_rows(rows: Floats) -> tuple[Ints | slice, Ints | slice]:
    """Return an index that selects the distinct `rows`, and one that restores all from those."""
    row_bytes = np.ascontiguousarray(rows).view(f"V{rows.itemsize * rows.shape[1]}")  # which sort faster than rows
    _, distinct, inverse = np.unique(row_bytes.ravel(), return_index=True, return_inverse=True)
    return (distinct, inverse) if len(distinct) < len(rows) else (slice(None), slice(None))  # slices avoid copies


def build_evaluator(
    model_spec: ModelSpec, participants: Sequence[TrialData], missed: str
) -> AgentEvaluator | ChoiceModelEvaluator:
    if model_spec.rival:
        return ChoiceModelEvaluator(model_spec, model_spec.rival, participants)
    return AgentEvaluator(model_spec, participants, missed)


class Likelihood:
    """The log-likelihood of some participants' data. A call costs about a millisecond, so pass many points to each.

    Trials are padded to the largest trial count, with terms of 0.

    Attributes:
        fitted: a mask (participant, trial, term) of the fitted terms, which are each step's choice and then each
            response.
        held_out: a mask of the terms that are predicted instead.
        responses: by column, as (participant, trial, ...), in the units in which they are scored.
        regressors: the names of the model's regressors on which some response depends.
    """

    def __init__(
        self, model_spec: ModelSpec, participants: Sequence[TrialData], missed: str = "forget", hold_out: float = 0.0
    ) -> None:
        self.model_spec, self.participants, self.missed, self.hold_out = model_spec, participants, missed, hold_out
        self.step_count, self.regressors = participants[0].actions.shape[1], model_spec.response_regressors
        self.evaluator = build_evaluator(model_spec, participants, missed)
        is_observed, responses = zip(*(collect_observations(model_spec, participant) for participant in participants))
        self.responses = {name: self.pad_trials([x[name] for x in responses], np.nan) for name in model_spec.responses}
        self._is_observed = self.pad_trials(is_observed, False)
        is_fitted = [mark_fitted_trials(len(participant), hold_out) for participant in participants]
        self.fitted = self._is_observed & self.pad_trials(is_fitted, False)
        self.held_out = self._is_observed & ~self.fitted
        self._parameter_names = {column: x.parameter_names for column, x in model_spec.responses.items()}
        self._columns: dict[str, Floats] = {}
        self._epoch_regressions: dict[tuple[str, int], EpochRegression] = {}

    @property
    def scored(self) -> Flags:
        """Whether each (participant, trial) has a fitted term."""
        return self.fitted.any(axis=-1)

    def total(self, theta: ArrayLike, participant_index: ArrayLike | None = None) -> Floats:
        """Compute the log-likelihoods as (..., participant).

        Args:
            theta: unconstrained parameters, as (..., participant, parameter).
            participant_index: the participant of each entry on that axis. The default is all, in order.
        """
        return self.pointwise(theta, participant_index).sum(axis=-1)

    def pointwise(self, theta: ArrayLike, participant_index: ArrayLike | None = None) -> Floats:
        """Compute the log-likelihoods as (..., participant, trial). The arguments are those of `total`."""
        theta = np.asarray(theta, float)
        index = np.arange(len(self.participants)) if participant_index is None else participant_index
        index = np.broadcast_to(index, theta.shape[:-1]).ravel()
        terms = self.compute_terms(self.model_spec.transform_to_natural(theta.reshape(len(index), -1)), index)
        if self.held_out.any():
            terms[self.held_out[index]] = 0
        by_trial = terms[..., 0] if terms.shape[-1] == 1 else terms.sum(axis=-1)
        return by_trial.reshape(*theta.shape[:-1], -1)

    def compute_terms(self, values: Floats, participant_index: Ints) -> Floats:
        """Compute every term, fitted or held out, as (point, trial, term).

        At a point that the model's function refuses, every observed term is -inf.
        """
        term_cost = EPOCH_COST if self.model_spec.epoch_responses else 1
        batch_size = max(64, MAX_TERMS // (term_cost * max(self._is_observed[0].size, 1)))
        if len(participant_index) > batch_size:
            batches = _split_points(len(participant_index), batch_size)
            return np.concatenate([self.compute_terms(values[batch], participant_index[batch]) for batch in batches])
        quantities = self.predict_quantities(
            values, participant_index, ["log_probability", "is_refused", *self.regressors]
        )
        if (is_refused := quantities["is_refused"].astype(bool)).all():
            return np.where(self._is_observed[participant_index], -np.inf, 0)
        all_terms = quantities["log_probability"]
        if self.model_spec.responses:
            all_terms = np.empty((len(values), *self._is_observed.shape[1:]))
            all_terms[..., : self.step_count] = quantities["log_probability"]
        for column in self.model_spec.scalar_responses:
            for points in _split_points(len(values), max(CHUNK_TERMS // all_terms.shape[1], 1)):
                arguments = values[points], participant_index[points], {x: quantities[x][points] for x in quantities}
                all_terms[points, :, self.get_term_index(column)] = self._compute_scalar_terms(column, *arguments)
        for column in self.model_spec.epoch_responses:
            terms = self._compute_epoch_terms(column, values, participant_index, quantities)
            all_terms[..., self.get_term_index(column)] = terms
        all_terms[is_refused] = -np.inf
        if not self._is_observed.all():
            np.copyto(all_terms, 0, where=~self._is_observed[participant_index])
        if np.isnan(all_terms.min(initial=0)):
            all_terms[np.isnan(all_terms)] = -np.inf
        return all_terms

    @np.errstate(all="ignore")
    def _compute_scalar_terms(
        self, column: str, values: Floats, participant_index: Ints, quantities: Mapping[str, Floats]
    ) -> Floats:
        """Return the log density of the scalar response `column` as (point, trial)."""
        parameters, linear_term = self.compute_response_inputs(column, values, participant_index, quantities)
        response = self.model_spec.scalar_responses[column]
        return response.compute_log_density(self.responses[column][participant_index], linear_term, parameters)

    @np.errstate(all="ignore")
    def _compute_epoch_terms(
        self, column: str, values: Floats, participant_index: Ints, quantities: Mapping[str, Floats]
    ) -> Floats:
        """Return the log density of the epochs `column` as (point, trial)."""
        design = self.build_epoch_design(column, values, participant_index, quantities)
        terms = np.zeros((len(participant_index), self._is_observed.shape[1]))
        for index in np.unique(participant_index).tolist():
            regression, points = self.get_epoch_regression(column, index), participant_index == index
            own_design = design if points.all() else design.select_points(points)
            terms[points, : len(regression.epochs)] = regression.compute_terms(own_design)
        return terms

    def get_term_index(self, column: str) -> int:
        """Return the index of the response `column` on the term axis."""
        return self.step_count + list(self.model_spec.responses).index(column)

    def get_epoch_regression(self, column: str, participant_index: int) -> EpochRegression:
        """Return the regression of one participant's epochs `column`, which is built on first use."""
        if (key := (column, participant_index)) not in self._epoch_regressions:
            trials = participant_index, slice(len(self.participants[participant_index]))
            epochs, is_fitted = self.responses[column][trials], self.fitted[*trials, self.get_term_index(column)]
            if is_fitted.sum() < MIN_EPOCH_COUNT or not np.ptp(epochs[is_fitted], axis=0).any():
                raise InputError(
                    f"{column!r} has {is_fitted.sum()} epochs to fit, but needs {MIN_EPOCH_COUNT} that differ."
                )
            self._epoch_regressions[key] = EpochRegression(epochs, is_fitted)
        return self._epoch_regressions[key]

    def build_epoch_design(
        self, column: str, values: Floats, participant_index: Ints, quantities: Mapping[str, Floats]
    ) -> Design:
        """Return the predictors and kernels of the epochs `column`, from the `quantities` of the same points."""
        response, shape = self.model_spec.epoch_responses[column], (len(values), self._is_observed.shape[1], -1)
        arrays = [
            self.get_predictor_values(x, participant_index, quantities).reshape(shape)
            for x in response.predictors or ()
        ]
        if response.kernel == "free":
            return Design(arrays, None)
        parameters = {
            name: self._get_parameter(f"{column}_{name}", values, participant_index) * np.ones((len(values), 1))
            for name in self._parameter_names[column]
        }
        return Design(
            arrays, [response.compute_kernels(n, x.shape[2], parameters) for n, x in zip(response.on, arrays)]
        )

    def build_point_design(self, column: str, values: Floats, participant_index: int) -> Design:
        """Return the Design of the epochs `column` for one participant, at one set of `values`."""
        points = values[None], np.array([participant_index])
        quantities = self.predict_quantities(*points, ["log_probability", *self.regressors])
        return self.build_epoch_design(column, *points, quantities)

    def calibrate_noise(self, values: Floats, participant_index: int) -> None:
        """Estimate the noise of one participant's epochs from the model's residuals at `values`."""
        for column in self.model_spec.epoch_responses:
            design = self.build_point_design(column, values, participant_index)
            self.get_epoch_regression(column, participant_index).calibrate_noise(design)

    def compute_totals(self, values: Floats, participant_index: Ints) -> Floats:
        """Compute each point's sum of fitted terms."""
        return self.compute_terms(values, participant_index).sum(axis=(1, 2), where=self.fitted[participant_index])

    def predict_quantities(self, values: Floats, participant_index: Ints, names: Collection[str]) -> dict[str, Floats]:
        """Compute the evaluator's quantities `names`, once for points that differ only in response parameters."""
        model_spec = self.model_spec
        if not model_spec.responses:
            return self.evaluator.predict_quantities(values, participant_index, names)
        in_model = [x.argument not in model_spec.response_parameters for x in model_spec.free_parameters]
        points, inverse = _find_distinct_rows(np.column_stack([participant_index, values[:, np.flatnonzero(in_model)]]))
        quantities = self.evaluator.predict_quantities(values[points], participant_index[points], {*names})
        if (choice_names := {*names} & {*self.regressors} - CHOSEN_ACTION_REGRESSORS) and self._timeout_evaluator:
            imputed = self._timeout_evaluator.predict_quantities(
                values[points], participant_index[points], choice_names
            )
            is_timeout = self._is_timeout[participant_index[points], :, None]
            for name, x in imputed.items():
                quantities[name] = np.where(is_timeout & np.isnan(quantities[name]), x, quantities[name])
        return {name: quantity[inverse] for name, quantity in quantities.items()}

    @cached_property
    def _is_timeout(self) -> Flags:
        """Whether each (participant, trial) has a missed choice that is scored as a censored time."""
        is_timeout = np.zeros(self._is_observed.shape[:2], bool)
        for term, response in enumerate(self.model_spec.responses.values(), self.step_count):
            is_measurable = self.pad_trials([response.mark_measurable_trials(x) for x in self.participants], False)
            is_timeout |= self._is_observed[..., term] & ~is_measurable
        return is_timeout

    @cached_property
    def _timeout_evaluator(self) -> AgentEvaluator | None:
        """An evaluator that has action probabilities on missed choices, if they are needed."""
        if self.model_spec.rival or not self._is_timeout.any():
            return None
        model = self.model_spec.build_median_task(get_first_context(self.participants[0])).acting_model
        participants = [impute_missed_choices(participant, model) for participant in self.participants]
        return AgentEvaluator(self.model_spec, participants, self.missed) if model.trial_length else None

    def compute_response_inputs(
        self, column: str, values: Floats, participant_index: Ints, quantities: Mapping[str, Floats]
    ) -> tuple[dict[str, Floats], Floats]:
        """Return the parameters of the response `column`, and the weighted sum of its predictors as (point, trial).

        `quantities` is the result of `predict_quantities` for the same points.
        """
        get_parameter = partial(self._get_parameter, values=values, participant_index=participant_index)
        responses = self.model_spec.scalar_responses
        parameters = {name: get_parameter(f"{column}_{name}") for name in self._parameter_names[column]}
        for name, overrides in self._parameter_overrides[column].items():
            override = overrides[participant_index]
            parameters[name] = np.where(np.isnan(override), parameters[name], override)
        linear_term = np.zeros((len(participant_index), self._is_observed.shape[1]))
        is_fitted = self.fitted[participant_index, :, self.get_term_index(column)]
        for predictor in responses[column].predictors or ():
            x = self.get_predictor_values(predictor, participant_index, quantities)
            if not responses[column].has_weights:
                return parameters, x
            is_defined = np.isfinite(x)
            if (
                source := responses.get(predictor.source)
            ) and source.location_parameter:  # the sample mean of a response depends on later trials
                centre = get_parameter(f"{predictor.source}_{source.location_parameter}")
            else:  # a constant centre would couple the intercept to every parameter that shifts the regressor
                mask = is_fitted & is_defined
                centre = x.sum(axis=1, keepdims=True, where=mask) / mask.sum(axis=1, keepdims=True).clip(1)
            np.add(linear_term, parameters[f"on_{predictor.name}"] * (x - centre), out=linear_term, where=is_defined)
        return parameters, linear_term

    def _get_parameter(self, name: str, values: Floats, participant_index: Ints) -> Floats:
        """Return the argument `name` as (point, trial or 1) if it is free, and otherwise as a scalar."""
        if (index := self._parameter_indices.get(name)) is None:
            return np.array(self.model_spec.fixed.get(name), float)
        return values[np.arange(len(values))[:, None], index[participant_index]]

    def get_predictor_values(
        self, predictor: Predictor, participant_index: Ints, quantities: Mapping[str, Floats]
    ) -> Floats:
        """Return `predictor` as (point, trial, ...), from the table or `quantities`. It is NaN where undefined."""
        _, source, time, is_lagged = predictor
        if time is None:
            x = self.get_column(source)[participant_index]
        elif time < quantities[source].shape[2]:
            x = quantities[source][:, :, time]
        else:
            raise InputError(f"{source} has no value at time {time} of a trial. Times count from 0.")
        return np.hstack([np.full_like(x[:, :1], np.nan), x[:, :-1]]) if is_lagged else x

    def get_column(self, name: str) -> Floats:
        """Return the column `name` as (participant, trial, ...). Reaction times that are responses are in seconds."""
        if name in self.responses:
            return self.responses[name]
        if name not in self._columns:
            self._columns[name] = self.pad_trials([x.get_numbers(name) for x in self.participants], np.nan)
        return self._columns[name]

    @cached_property
    def _parameter_overrides(self) -> dict[str, dict[str, Floats]]:
        """By column, the response parameters that some participants' data replace, as (participant, 1) or NaN."""
        overrides = {}
        for column, response in self.model_spec.scalar_responses.items():
            rows = [
                response.select_parameter_overrides(values[is_fitted])
                for values, is_fitted in zip(self.responses[column], self.fitted[..., self.get_term_index(column)])
            ]
            overrides[column] = {name: np.array([[x.get(name, np.nan)] for x in rows]) for name in set().union(*rows)}
        return overrides

    @cached_property
    def _parameter_indices(self) -> dict[str, Ints]:
        """The index of each free argument among the values, as (participant, trial or 1)."""
        indices = [self.model_spec.find_parameter_indices(participant.conditions) for participant in self.participants]
        by_name = {name: [x[name] for x in indices] for name in indices[0]}
        return {
            name: self.pad_trials(x, 0) if self.model_spec.priors[name].by else np.array(x)
            for name, x in by_name.items()
        }

    def pad_trials(self, arrays: Sequence[np.ndarray], fill: float) -> np.ndarray:
        """Stack the participants' `arrays`, each (trial, ...), as (participant, trial, ...), padded with `fill`."""
        shape = len(arrays), max(map(len, self.participants)), *arrays[0].shape[1:]
        padded = np.empty(shape, arrays[0].dtype)
        for row, array in zip(padded, arrays):
            row[: len(array)], row[len(array) :] = array, fill
        return padded
