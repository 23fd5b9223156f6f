"""Evaluation of an agent on many participants' trials, at many parameter values per call."""

import copy
import math
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate, pairwise

import numpy as np

from neuro_aif.data.dataset import TrialData, concatenate_trials
from neuro_aif.declarations import LEVELS, PARTS, SCORES
from neuro_aif.engine.specialization.expressions import SpecializationError
from neuro_aif.fitting.likelihood.replay import Replay, reject_noise
from neuro_aif.fitting.likelihood.specialized_replay import SpecializedReplay
from neuro_aif.fitting.likelihood.symbolic_regressors import RegressorRequest
from neuro_aif.fitting.model_spec import ModelSpec
from neuro_aif.fitting.tracing.parameter_encoder import ParameterEncoder
from neuro_aif.run.job import Job
from neuro_aif.run.results import build_traces
from neuro_aif.run.workers import count_threads, execute_job
from neuro_aif.signals.regressor_table import (
    Regressor,
    define_belief_regressors,
    define_regressors,
    equalize_uniform_values,
)
from neuro_aif.types import Flags, Floats, Ints

MAX_TRACED_ROWS = 16_384  # rows of encoded parameters per job, if the task function is traced
MAX_BUILT_TASKS = 2048  # tasks per job, if each is built
MIN_TRIALS_PER_THREAD = 6000  # of the filter: about 5 ms
NEURAL_TRIAL_COST = 20  # relative to a trial of the filter
MAX_RECORD_BYTES = 16_000_000  # per job
PROGRAM_TOLERANCE = 1e-6  # relative and absolute, between the results of a program and of the engine
ACTION_RECORD_LEVELS = {"log_probability": SCORES, "probability": LEVELS["beliefs"]}

# Recording costs more than inference. A regressor with such a suffix needs only the policies and these variables.
REGRESSOR_VARIABLES = {
    "choice_entropy": [],
    "_surprise": ["outcome_forecast", "observed", "evidence", "observed_value", "outcome_surprise"],
    "_outcome_error": ["outcome_forecast", "observed", "evidence", "observed_value", "outcome_mean"],
    "_state_entropy": ["online_belief"],
    "_update": ["online_belief", "state_forecast"],
    "_learning": ["likelihood_learning", "preference_learning", "transition_learning", "initial_learning"],
    "expected_value": ["utility"],
    "chosen_value": ["chosen_action", "utility"],
    "reaction_time": [],
    "policy_entropy": [],
    "reward_prediction_error": ["reward_prediction_error", "utility"],
    "expected_free_energy": ["expected_free_energy"],
    "utility": ["utility"],
    "information_gain": ["information_gain"],
    "novelty": ["novelty", *(part.name for part in PARTS if part.category == "novelty")],
}
CONTINUOUS_REGRESSOR_VARIABLES = {
    "choice_entropy": [],
    "policy_entropy": [],
    "_surprise": ["surprise"],
    "_outcome_error": ["outcome_mean"],
    "_forecast": ["outcome_mean", "forecast_mean"],
    "_mean": ["mean"],
    "_variance": ["variance", "forecast_variance"],
    "_mean_change": ["mean", "forecast_mean"],
    "_update": ["mean", "forecast_mean", "variance", "forecast_variance"],
    "_change_probability": ["change_probability"],
    "expected_value": ["utility"],
    "chosen_value": ["utility"],
    **{key: [key] for key in ("reward_prediction_error", "expected_free_energy", "utility", "information_gain")},
}
BELIEF_VARIABLES = ["online_belief", "state_forecast", "outcome_forecast"]
ACTION_PROBABILITY = Regressor(lambda traces: traces["actions"]["probability"].data, False)  # as (step, action)
DRIVE_SUFFIX = " by iteration"


class AgentEvaluator:
    """Replays participants' trials through the engine.

    Blocks of similar length form a batch across participants, so that none is padded to more than twice its length.

    Attributes:
        model: the acting model, at the prior medians.
        regressors: for the name of each regressor, whether it is a response to an outcome.
        drives: for each regressor that is a sum over iterations, the name of the quantity that has its summands.
    """

    def __init__(self, model_spec: ModelSpec, participants: Sequence[TrialData], missed: str) -> None:
        trial_counts, trial_data = list(map(len, participants)), concatenate_trials(participants)
        self.max_trial_count = max(trial_counts)
        participant_index = np.repeat(np.arange(len(participants)), trial_counts)
        trial_index = np.concatenate([np.arange(count) for count in trial_counts])
        length_classes = np.ceil(np.log2(np.bincount(trial_data.blocks)[trial_data.blocks]))
        self.batches: list[_Batch] = []
        for length_class in np.unique(length_classes):
            rows = np.flatnonzero(length_classes == length_class)
            replay = Replay(model_spec, trial_data.select_trials(rows, ""), missed)
            self.batches.append(_Batch(replay, participant_index[rows], trial_index[rows], trial_counts))
        self.model, is_continuous = replay.model, replay.median_task.is_continuous
        self._variables_by_suffix = CONTINUOUS_REGRESSOR_VARIABLES if is_continuous else REGRESSOR_VARIABLES
        # Specialisation repays its cost only for the quantities that likelihoods and predictions need at many points.
        self._specialized_names = {*ACTION_RECORD_LEVELS, "is_refused", *model_spec.response_regressors}
        self.time_count = 1 if replay.layout.is_open_ended else replay.trial_inputs.time_count
        step_count = 1 if replay.layout.is_open_ended else self.time_count - 1
        self._probability_shape = step_count, len(replay.model.joint_actions)
        self._belief_definitions = define_belief_regressors(replay.model)
        definitions = define_regressors(replay.model, replay.terms) | self._belief_definitions
        self._definitions = {
            name: x for name, x in definitions.items() if replay.has_neurons or x.record_level != "neural"
        }
        self.regressors = {name: x.is_outcome_response for name, x in self._definitions.items()}
        self.drives = {name: name + DRIVE_SUFFIX for name, x in self._definitions.items() if x.drive}
        self._definitions |= {drive: definitions[name] for name, drive in self.drives.items()}

    def predict_quantities(self, values: Floats, participant_index: Ints, names: Collection[str]) -> dict[str, Floats]:
        """Compute each quantity in `names` as (point, trial, step or time, ...).

        Args:
            values: the parameters as (point, parameter), in natural units.
            participant_index: the participant of each point.
            names: "log_probability", "probability" (of every action), or keys of `regressors`. With
                "is_refused", a mask of the points that the task function refuses or at which a continuous filter
                fails, those points raise no error and their other quantities are undefined.
        """
        return self._compute_quantities(values, participant_index, names, {*names} <= self._specialized_names)

    def _compute_quantities(
        self, values: Floats, participant_index: Ints, names: Collection[str], uses_programs: bool
    ) -> dict[str, Floats]:
        """Do the work of `predict_quantities`: on the engine, except where `uses_programs` and a program applies."""
        is_refused = np.zeros(len(participant_index), bool) if "is_refused" in names else None
        names = [name for name in names if name != "is_refused"]
        record_level = max(
            ACTION_RECORD_LEVELS[name] if name in ACTION_RECORD_LEVELS else LEVELS[self._definitions[name].record_level]
            for name in names
        )
        variables, quantities = self._list_recorded_variables(names), dict[str, Floats]()
        output_names = tuple(sorted({*names} - {"log_probability", *self.drives.values()}))
        point_count, padded_trial_count = len(participant_index), self.max_trial_count + 1  # the last receives padding
        # Trials are contiguous, since a regressor is read at one time and reduced over trials.
        shapes = [self._probability_shape if name == "probability" else (self.time_count,) for name in output_names]
        bounds = list(accumulate(map(math.prod, shapes), initial=0))
        regressors = np.full((point_count, bounds[-1], padded_trial_count), np.nan)
        for name, shape, (start, stop) in zip(output_names, shapes, pairwise(bounds)):
            quantities[name] = (
                regressors[:, start:stop].swapaxes(1, 2).reshape(point_count, padded_trial_count, *shape, copy=False)
            )

        def get_output(name: str, trial_shape: Sequence[int]) -> Floats:
            if name not in quantities:
                quantities[name] = np.full((point_count, padded_trial_count, *trial_shape), np.nan)
            return quantities[name]

        for batch in self.batches:
            needs_engine = batch.block_counts[participant_index] > 0
            if uses_programs and variables is not None and (program := self._get_program(batch, output_names)):
                log_probability = get_output("log_probability", [self.time_count - 1])
                needs_engine &= program.write_outputs(values, participant_index, log_probability, regressors)
            for job, points, rows in batch.iterate_jobs(
                values, participant_index, np.flatnonzero(needs_engine), record_level, variables, is_refused
            ):
                cost = (
                    job.run_count
                    * job.trial_inputs.trial_count
                    * (NEURAL_TRIAL_COST if batch.replay.has_neurons else 1)
                )
                for level in job.list_levels():
                    level.tolerates_failures = is_refused is not None
                max_threads = cost // MIN_TRIALS_PER_THREAD if batch.encoder.is_traced else job.run_count
                execute_job(job, threads=min(max_threads, count_threads(None)) if max_threads > 1 else 1)
                if is_refused is not None:
                    is_refused[points[job.find_failed_runs()]] = True
                for name, recorded in _read_quantities(job, names, self._definitions).items():
                    recorded = recorded.swapaxes(1, 2) if batch.replay.layout.is_open_ended else recorded
                    if name == "log_probability" and batch.has_whole_participants and len(points) == len(values):
                        quantities[name] = recorded
                    else:
                        get_output(name, recorded.shape[2:])[points[:, None], batch.trial_index[rows]] = recorded
        results: dict[str, np.ndarray] = {x: quantities[x][:, : self.max_trial_count] for x in names if x in quantities}
        for name in {*output_names} - {"probability"}:
            equalize_uniform_values(results[name])
        return results if is_refused is None else results | {"is_refused": is_refused}

    def _list_recorded_variables(self, names: Collection[str]) -> frozenset[str] | None:
        """Return the variables that the quantities `names` need, or None for all."""
        variables = set(names) & ACTION_RECORD_LEVELS.keys()
        for name in set(names) - variables:
            by_suffix = (keys for suffix, keys in self._variables_by_suffix.items() if name.endswith(suffix))
            if (keys := BELIEF_VARIABLES if name in self._belief_definitions else next(by_suffix, None)) is None:
                return None
            variables |= {"probability", "posterior", *keys}
        return frozenset(variables)

    def _get_program(self, batch: _Batch, regressor_names: tuple[str, ...]) -> SpecializedReplay | None:
        """Return the program for `regressor_names` in `batch`, which is built on first use. None means the engine."""
        if regressor_names not in batch.programs:
            variables = self._list_recorded_variables(regressor_names)
            definitions = {name: self._definitions.get(name, ACTION_PROBABILITY) for name in regressor_names}
            request = RegressorRequest(
                batch.replay.median_task, definitions, frozenset({"posterior", *(variables or ())})
            )
            batch.programs[regressor_names] = batch.build_program(request)
        return batch.programs[regressor_names]

    @property
    def slow_path_reason(self) -> str | None:
        """Why the task function has been called for each likelihood instead of being traced, or None."""
        return next(filter(None, (batch.encoder.slow_path_reason for batch in self.batches)), None)

    def verify_formulas(self, values: Floats, participant_index: Ints) -> bool:
        """Return whether the traced formulas reproduce real Tasks at `values`, for each point's participant.

        If the virtual machine has been used, it must also reproduce the engine.
        """
        for batch in (batch for batch in self.batches if batch.encoder.is_traced):
            point, contexts = _expand_items(batch.context_counts, participant_index)
            if len(point) and not batch.encoder.verify_formulas(values, point, batch.context_index[contexts]):
                return False
        program_keys = {key for batch in self.batches for key, program in [*batch.programs.items()] if program}
        return all(self._verify_programs(values, participant_index, key) for key in program_keys)

    def _verify_programs(self, values: Floats, participant_index: Ints, regressor_names: Collection[str]) -> bool:
        names = ["log_probability", "is_refused", *regressor_names]
        actual, expected = (
            self._compute_quantities(values, participant_index, names, uses_programs) for uses_programs in (True, False)
        )
        is_valid = expected.pop("is_refused") == 0
        return np.array_equal(actual["is_refused"] == 0, is_valid) and all(
            np.allclose(actual[name][is_valid], x[is_valid], PROGRAM_TOLERANCE, PROGRAM_TOLERANCE, equal_nan=True)
            for name, x in expected.items()
        )


class _Batch:
    """Blocks of similar length. A run is one block at one point, and selects a task per trial by its context.

    Attributes:
        trial_index: each trial's index among its participant's trials, by (block, position).
        has_whole_participants: each block holds all the trials of a participant, in order and without padding.
        context_index: each participant's indices in `replay.contexts`, concatenated.
        local_context: the index among the participant's contexts, by (block, trial or 1).
        programs: the results of `build_program` so far, by the names of their regressors.
    """

    def __init__(self, replay: Replay, participant_index: Ints, trial_index: Ints, trial_counts: Sequence[int]) -> None:
        self.replay, self.trial_index = replay, replay.layout.to_grid(trial_index, max(trial_counts))
        self.has_whole_participants = all(np.array_equal(x, np.arange(max(trial_counts))) for x in self.trial_index)
        self.encoder = ParameterEncoder(replay.model_spec, replay.contexts.columns)
        block_participant, context_count = replay.layout.to_grid(participant_index, 0)[:, 0], len(replay.contexts)
        self.block_counts = np.bincount(block_participant, minlength=len(trial_counts))
        pairs, inverse = np.unique(
            block_participant[:, None] * context_count + replay.context_index, return_inverse=True
        )
        self.context_index = pairs % context_count
        self.context_counts = np.bincount(pairs // context_count, minlength=len(trial_counts))
        offsets = _compute_offsets(self.context_counts)[block_participant, None]
        self.local_context = (inverse.reshape(replay.context_index.shape) - offsets).astype(np.int32)
        if not np.ptp(self.local_context, axis=1).any():
            self.local_context = self.local_context[:, :1]
        self.programs: dict[tuple[str, ...], SpecializedReplay | None] = {}
        self.bytes_per_run: dict[object, int] = {}
        self._block_participant, self._trial_counts = block_participant, np.array(trial_counts)

    def __getstate__(self) -> dict[str, object]:
        """Omit `programs`, which hold memory addresses. A copy builds its own."""
        return vars(self) | {"programs": {}}

    def build_program(self, regressors: RegressorRequest) -> SpecializedReplay | None:
        """Return the specialised replay of these blocks with `regressors`, or None if they all need the engine."""
        try:
            return SpecializedReplay(
                self.replay, self.encoder, self._block_participant, self.trial_index, self._trial_counts, regressors
            )
        except SpecializationError:
            return None

    def iterate_jobs(
        self,
        values: Floats,
        participant_index: Ints,
        pending: Ints,
        record_level: int,
        variables: frozenset[str] | None,
        is_refused: Flags | None,
    ) -> Iterator[tuple[Job, Ints, Ints]]:
        """Yield jobs of limited size for the `pending` points, each with the point and the block of every run.

        A point that the task function refuses is marked in `is_refused`. If that is None, the error is raised.
        """
        key = record_level, variables
        while len(pending):
            max_tasks = MAX_TRACED_ROWS if self.encoder.is_traced else MAX_BUILT_TASKS
            run_bytes = self.bytes_per_run.get(
                key, 0 if self.encoder.is_traced or record_level == SCORES else MAX_RECORD_BYTES
            )
            load = self.context_counts[participant_index[pending]] / max_tasks
            load += self.block_counts[participant_index[pending]] * run_bytes / MAX_RECORD_BYTES
            points, pending = np.split(pending, [max(8, int(np.searchsorted(load.cumsum(), 1)))])
            participants = participant_index[points]
            run_point, rows = _expand_items(self.block_counts, participants)
            task_point, contexts = _expand_items(self.context_counts, participants)
            task_offsets = _compute_offsets(self.context_counts[participants]).astype(np.int32)
            task_index = task_offsets[run_point, None] + self.local_context[rows]
            requests = self.encoder(values[points], task_point, self.context_index[contexts])
            for request, error in requests.refusals.items():
                if is_refused is None:
                    raise error
                is_refused[points[task_point[request]]] = True
            if not requests.tasks:
                continue
            reject_noise(requests.tasks)
            job = requests.build_job(
                self.replay.trial_inputs, task_index, record_level=record_level, variable_keys=variables, row=rows
            )
            if key not in self.bytes_per_run:
                self.bytes_per_run[key] = job.count_record_bytes(record_level) // job.run_count
                if not run_bytes and self.bytes_per_run[key] * job.run_count > MAX_RECORD_BYTES:  # split them again
                    pending = np.concatenate([points, pending])
                    continue
            yield job, points[run_point], rows


def _compute_offsets(counts: Ints) -> Ints:
    return counts.cumsum() - counts


def _expand_items(counts: Ints, participant_index: Ints) -> tuple[Ints, Ints]:
    """List the items of each point's participant, where participant p has `counts[p]` consecutive items.

    Returns:
        For each listed item, its point's index in `participant_index`, and its index among all items.
    """
    point = np.repeat(np.arange(len(participant_index)), counts[participant_index])
    shifts = _compute_offsets(counts)[participant_index] - _compute_offsets(counts[participant_index])
    return point, np.arange(len(point)) + shifts[point]


def _read_quantities(job: Job, names: Collection[str], definitions: dict[str, Regressor]) -> dict[str, Floats]:
    quantities = {name: getattr(job.record, name) for name in names if name in ACTION_RECORD_LEVELS}
    if len(quantities) < len(names):
        job = copy.copy(job)
        job.tasks = job.tasks[:1]  # regressors read only what was recorded
        traces = build_traces(job, True, {"mode": "replay"})
        for name in set(names) - quantities.keys():
            drive = definitions[name].drive if name.endswith(DRIVE_SUFFIX) else None
            quantities[name] = (drive or definitions[name].formula)(traces)
    return quantities
