"""Evaluation of a rival on many participants' trials, by calling its function for each block."""

import contextlib
import inspect
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import entr

from neuro_aif.data.continuous_arrays import decode_values
from neuro_aif.data.dataset import TrialData
from neuro_aif.data.gaussian_values import pack_outcomes
from neuro_aif.engine.runtime.simd import WIDTH
from neuro_aif.errors import InputError
from neuro_aif.fitting.choice_model import Rival
from neuro_aif.fitting.likelihood.rewards import compute_rewards
from neuro_aif.fitting.model_spec import REFUSAL_ERRORS, ModelSpec, get_first_context
from neuro_aif.model import ContinuousModel, Model
from neuro_aif.model.world import MISSING
from neuro_aif.types import Flags, Floats, Ints
from neuro_aif.user_code import lock_user_code

EVENT_ARGUMENTS = ("choice", "reward", "unchosen", "outcomes", "offered", "learning")
SCORE_NAMES = {"probability", "log_probability"}
MAX_TRIALS_PER_CALL = 2**15  # summed over points, so that a vectorized function's arrays stay in the processor's cache


class _Block(NamedTuple):
    trials: Ints | slice
    actions: Ints  # (trial, step)
    arguments: dict[str, Any]
    parameter_indices: dict[str, int | Ints]  # of each free argument among the values; by trial if it varies


class ChoiceModelEvaluator:
    """The counterpart of `AgentEvaluator` for a rival, with the same `predict_quantities` and `regressors`."""

    slow_path_reason = None  # a rival is never traced

    def __init__(self, model_spec: ModelSpec, rival: Rival, participants: Sequence[TrialData]) -> None:
        self.function, self.max_trial_count = rival.function, max(map(len, participants))
        self.model = model_spec.build_median_task(get_first_context(participants[0])).acting_model
        _validate_parameter_names(model_spec, rival, self.model)
        self.step_count, self.option_count = participants[0].actions.shape[1], len(self.model.joint_actions)
        self.time_count, self.choice_count = (
            self.step_count + 1,
            1 if _has_forgone_step(model_spec, participants[0]) else self.step_count,
        )
        self.blocks = [_build_blocks(model_spec, rival, participant, self.model) for participant in participants]
        is_built_in = str(getattr(self.function, "__module__", "")).startswith("neuro_aif.rivals.")  # thread-safe
        self._lock = contextlib.nullcontext if is_built_in else lock_user_code
        self.has_choices = any(participant.scored.any() for participant in participants)
        self.drives: dict[str, str] = {}
        self.is_vectorized = rival.vectorized and bool(self.blocks[0][0].parameter_indices)
        medians = model_spec.medians[None] if self.is_vectorized else model_spec.medians
        self._example_arguments = medians, self.blocks[0][0]

    @cached_property
    def regressors(self) -> dict[str, bool]:
        """Whether each regressor is a response to an outcome: always False, since it has one value per trial."""
        with self._lock():
            results = self._call_function(*self._example_arguments)
        return dict.fromkeys(
            [
                *["log_probability"] * self.has_choices,
                *["choice_entropy"] * (self.has_choices and "probability" in results),
                *sorted(results.keys() - SCORE_NAMES),
            ],
            False,
        )

    def predict_quantities(self, values: Floats, participant_index: Ints, names: Collection[str]) -> dict[str, Floats]:
        """Compute each quantity in `names`, as `AgentEvaluator.predict_quantities` does."""
        quantities: dict[str, Floats] = {}
        is_refused, requested_names = np.zeros(len(values), bool), {*names}
        for points, participant in self._iter_point_groups(participant_index):
            for block in self.blocks[participant]:
                with self._lock():
                    results, is_block_refused = self._evaluate_block(values[points], block, requested_names)
                is_refused[points] |= is_block_refused
                if "probability" in results:
                    results |= self._score_probabilities(results["probability"], block.actions, names)
                index = (points, block.trials) if isinstance(block.trials, slice) else np.ix_(points, block.trials)
                for name in results.keys() & requested_names:
                    if name not in quantities:
                        shape = len(values), self.max_trial_count, *results[name].shape[2:]
                        quantities[name] = np.full(shape, np.nan)
                    quantities[name][index] = results[name]
        if is_refused.all():
            return {"is_refused": is_refused}
        quantities = {
            name: x if x.ndim > 2 else x[..., None].repeat(self.time_count, -1) for name, x in quantities.items()
        }
        quantities["is_refused"] = is_refused
        if requested_names - quantities.keys():
            raise InputError(
                f"{self.function.__name__} scores only the choices that were made. To predict or simulate them, let "
                "it return the probability of every option, as (trial, option)."
            )
        return {name: quantities[name] for name in names}

    def verify_formulas(self, values: Floats, participant_index: Ints) -> bool:
        return True

    def _iter_point_groups(self, participant_index: Ints) -> Iterator[tuple[Ints, int]]:
        """Yield the indices of points that share a participant, about MAX_TRIALS_PER_CALL at a time, and its index."""
        group_count = math.ceil(MAX_TRIALS_PER_CALL / (WIDTH * self.max_trial_count))
        max_point_count, order = WIDTH * group_count, np.argsort(participant_index, kind="stable")
        participants, starts = np.unique(participant_index[order], return_index=True)
        for participant, points in zip(participants.tolist(), np.split(order, starts[1:])):
            for start in range(0, len(points), max_point_count):
                yield points[start : start + max_point_count], participant

    def _evaluate_block(self, values: Floats, block: _Block, names: set[str]) -> tuple[dict[str, Floats], Flags]:
        """Return the scores and the regressors in `names`, with a leading point axis, and a mask of refused points.

        The results of a refused point are NaN. A refusal is raised unless "is_refused" is among `names`.
        """
        is_refused, kept_names = np.zeros(len(values), bool), names | SCORE_NAMES
        if self.is_vectorized and len(values) > 1:
            with contextlib.suppress(*REFUSAL_ERRORS):  # the loop below then finds the points that are refused
                results = self._call_function(values, block)
                return {name: np.array(results[name], float) for name in results.keys() & kept_names}, is_refused
        stacked: dict[str, Floats] = {}
        for point in range(len(values)):
            try:
                results = self._call_function(values[point : point + 1] if self.is_vectorized else values[point], block)
            except REFUSAL_ERRORS:
                if "is_refused" not in names:
                    raise
                is_refused[point] = True
                continue
            for name in results.keys() & kept_names:
                if name not in stacked:
                    stacked[name] = np.full((len(values), *np.shape(results[name])[self.is_vectorized :]), np.nan)
                stacked[name][point] = results[name]
        return stacked, is_refused

    def _score_probabilities(self, probabilities: Floats, actions: Ints, names: Collection[str]) -> dict[str, Floats]:
        """Validate `probabilities` (point, trial, step, option), and score `actions` (trial, step) under them."""
        totals = reduce(np.add, probabilities.transpose(3, 0, 1, 2))  # `sum` is slow on a short last axis
        is_unnormalized = abs(totals - 1) > 1e-6
        if (probabilities < 0).any() or (is_unnormalized.any() and (is_unnormalized & (actions != MISSING)).any()):
            raise InputError(f"What {self.function.__name__} gives the options must be probabilities that sum to 1.")
        chosen = probabilities[:, np.arange(len(actions))[:, None], np.arange(self.step_count), actions]
        with np.errstate(divide="ignore"):
            quantities = {"log_probability": np.log(chosen)}
        return quantities | ({"choice_entropy": entr(probabilities).sum(axis=-1)} if "choice_entropy" in names else {})

    def _call_function(self, values: Floats, block: _Block) -> dict[str, Floats]:
        """Return the regressors, with "log_probability" (trial, step) or "probability" (trial, step, option).

        If `values` is (point, parameter) rather than (parameter), each result has a leading point axis.
        """
        point_shape, trial_count = values.shape[:-1], len(block.actions)
        parameters: Mapping[str, float | Floats]
        if point_shape:
            parameters = {name: values.take(np.atleast_1d(i), axis=1) for name, i in block.parameter_indices.items()}
        else:
            parameters = {
                name: values.item(index) if isinstance(index, int) else values.take(index)
                for name, index in block.parameter_indices.items()
            }
        try:
            result = self.function(**block.arguments, **parameters)
        except Exception as error:
            for name in (name for name, index in block.parameter_indices.items() if np.ndim(index)):
                raise InputError(
                    f"{name} differs within a block, so {self.function.__name__} receives it as an array by trial, "
                    f"and raised {type(error).__name__}: {error}. Index it by trial, or make `by` the `block`."
                ) from error
            raise
        if isinstance(result, Mapping):
            if self.has_choices:
                raise InputError(
                    f"{self.function.__name__} returned only regressors, but these trials have choices. Return their "
                    "probabilities first, or declare the rival with choices=False."
                )
            shape = *point_shape, trial_count, self.choice_count, self.option_count
            result = np.full(shape, 1 / self.option_count), result
        scores, regressors = result if isinstance(result, tuple) and len(result) == 2 else (result, {})
        trials_shape, point_text = (*point_shape, trial_count), " at each point" if point_shape else ""
        for name, regressor in regressors.items():
            if np.shape(regressor)[: len(trials_shape)] != trials_shape:
                raise InputError(
                    f"The regressor {name!r} of {self.function.__name__} has the shape {np.shape(regressor)}, but "
                    f"needs a value for each of {trial_count} trials{point_text}."
                )
        scores, step_count, option_count = np.asarray(scores, float), self.choice_count, self.option_count
        if scores.shape in (trials_shape, (*trials_shape, option_count)) and step_count == 1:
            scores = scores.reshape(*trials_shape, 1, *scores.shape[len(trials_shape) :])
        forgone_steps = block.actions[:, step_count:]  # these have probability 1
        if scores.shape == (*trials_shape, step_count) and not (scores > 1e-9).any():
            if forgone_steps.size:
                scores = np.concatenate([scores, np.zeros((*point_shape, *forgone_steps.shape))], axis=-1)
            return {**regressors, "log_probability": scores}
        if scores.shape == (*trials_shape, step_count, option_count):
            if forgone_steps.size:
                forgone_scores = np.tile(np.eye(option_count)[forgone_steps], (*point_shape, 1, 1, 1))
                scores = np.concatenate([scores, forgone_scores], axis=-2)
            return {**regressors, "probability": scores}
        raise InputError(
            f"{self.function.__name__} returned the shape {scores.shape} for {trial_count} trials of {step_count} "
            f"step{'s' * (step_count != 1)}{point_text}. Return the probability of every option, as (trial, "
            f"{'step, ' * (step_count > 1)}option), or the log-probability of each choice, which is 0 or less. "
            "Return the log density of a continuous response as a regressor, for a fitting.LogDensity."
        )


def list_table_arguments(model_spec: ModelSpec, rival: Rival, model: Model | ContinuousModel) -> list[str]:
    """List the required arguments of `rival` that are table columns, since `model_spec` and `model` lack them."""
    supplied_names: set[object] = {*EVENT_ARGUMENTS, *model_spec.priors, *model_spec.fixed, *model_spec.conditions}
    is_continuous = isinstance(model, ContinuousModel)
    supplied_names |= {*model.modalities} if is_continuous else {model.modalities[g] for g in model.gaussian_modalities}  # type: ignore[union-attr]
    return [
        name
        for name, a in rival.arguments.items()
        if name not in supplied_names and a.default is inspect.Parameter.empty
    ]


def _validate_parameter_names(model_spec: ModelSpec, rival: Rival, model: Model | ContinuousModel) -> None:
    """Raise InputError if a free or fixed parameter is an argument in which `rival` receives the trials' data."""
    outcomes, inputs = (model.outcomes, model.inputs) if isinstance(model, ContinuousModel) else ({}, {})
    parameter_names = {*model_spec.priors, *model_spec.fixed.keys() - inputs}  # a fixed input is its default
    for name in sorted(parameter_names & rival.arguments.keys() & {*EVENT_ARGUMENTS, *outcomes, *inputs}):
        raise InputError(
            f"{name!r} cannot be a {'free' if name in model_spec.priors else 'fixed'} parameter of "
            f"{rival.function.__name__}, because a rival's argument of that name receives each trial's data. "
            "Give the parameter another name."
        )


def _has_forgone_step(model_spec: ModelSpec, participant: TrialData) -> bool:
    """Return whether the second step only observes the other option's payoff, as in the graded bandit."""
    return participant.actions.shape[1] == 2 and bool(model_spec.fixed.get("forgone"))


def _compute_forgone_rewards(model_spec: ModelSpec, model: Model, participant: TrialData, offered: Flags) -> Floats:
    """Return the reward shown for each unchosen option among `offered`, as (trial, option); NaN if none was shown."""
    if not _has_forgone_step(model_spec, participant):
        return np.full(offered.shape, np.nan)
    is_unchosen = offered & (np.arange(offered.shape[1]) != participant.actions[:, :1])
    return np.where(is_unchosen, compute_rewards(model_spec, model, participant, outcome_time=-1)[:, None], np.nan)


def _decode_continuous_events(model: ContinuousModel, participant: TrialData) -> dict[str, Floats]:
    """Return the values of `participant` as "outcomes", and each outcome and input of `model` by name.

    Those are (trial, time) over the times that can have an outcome, or (trial) if there is only one such time.
    """
    values = decode_values(participant.outcomes, participant.evidence)  # type: ignore[arg-type]
    events, first_time = {"outcomes": values}, int(bool(model.options))
    anchors = {state.anchor for state in model.states.values()}  # these have no default
    for g, name in enumerate(map(str, model.modalities)):
        if name in model.inputs and name not in anchors:  # a value holds until the end of its trial
            for time in range(model.trial_length):
                previous = values[:, time - 1, g] if time else model.inputs[name]
                values[:, time, g] = np.where(np.isnan(values[:, time, g]), previous, values[:, time, g])
        if name not in EVENT_ARGUMENTS:
            events[name] = values[:, -1, g] if model.trial_length == first_time + 1 else values[:, first_time:, g]
    return events


def _decode_gaussian_events(model: Model, participant: TrialData) -> dict[str, np.ndarray]:
    """Return the "outcomes" of `participant`, as values if `model` has no others, and each Gaussian modality by name.

    Those are (trial, time), or (trial) if no trial has several values.
    """
    packed = pack_outcomes(model, participant.outcomes, participant.evidence)
    events = {"outcomes": packed if len(model.gaussian_modalities) == len(model.modalities) else participant.outcomes}
    for g in model.gaussian_modalities:
        if (name := str(model.modalities[g])) not in EVENT_ARGUMENTS:
            values = packed[..., g]
            events[name] = values if np.isfinite(values).sum(axis=1).max() > 1 else np.fmax.reduce(values, axis=1)
    return events


def _build_blocks(model_spec: ModelSpec, rival: Rival, participant: TrialData, model: Model) -> list[_Block]:
    offered = (
        np.ones((len(participant), len(model.joint_actions)), bool)
        if participant.offers is None
        else participant.offers
    )
    chooses_once = participant.actions.shape[1] == 1 or _has_forgone_step(model_spec, participant)
    events = {
        "choice": participant.actions[:, 0] if chooses_once else participant.actions,
        "reward": compute_rewards(model_spec, model, participant) if "reward" in rival.arguments else None,
        "unchosen": _compute_forgone_rewards(model_spec, model, participant, offered),
        "offered": offered,
        "learning": np.ones(len(participant), bool) if participant.learning is None else participant.learning,
        **(
            _decode_continuous_events(model, participant)
            if isinstance(model, ContinuousModel)
            else _decode_gaussian_events(model, participant)
        ),
        **{name: participant.conditions[name] for name in model_spec.conditions},
    }
    for name in list_table_arguments(model_spec, rival, model):
        try:
            events[name] = participant.get_numbers(name)
        except InputError as error:
            raise InputError(f"The argument {name!r} has no prior or value, so it must be a column. {error}") from None
    fixed = {name: value for name, value in model_spec.fixed.items() if name in rival.arguments}
    if isinstance(model, ContinuousModel):  # a fixed input is only the default of trials that have no value
        fixed = {name: value for name, value in fixed.items() if name not in model.inputs}
    indices_by_trial = {
        name: block_indices
        for name, block_indices in model_spec.find_parameter_indices(participant.conditions).items()
        if name in rival.arguments
    }
    codes, labels = pd.factorize(participant.blocks)
    blocks = []
    for trials in np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1]):
        block_indices = {
            name: np.broadcast_to(block_indices, len(participant))[trials]
            for name, block_indices in indices_by_trial.items()
        }
        arguments = {
            name: np.array(x[trials]) for name, x in events.items() if name in rival.arguments and x is not None
        }
        for array in arguments.values():
            array.flags.writeable = False
        selection = trials if len(labels) > 1 else slice(len(participant))
        blocks.append(
            _Block(
                selection,
                participant.actions[trials],
                arguments | fixed,
                {name: x if np.ptp(x) else int(x[0]) for name, x in block_indices.items()},
            )
        )
    return blocks
