"""Replays on the engine's virtual machine, with one routine for each distinct trial and path through the task function.

Whether a point runs here or on the engine depends only on that point and on its participant's data.
"""

import threading
from collections import defaultdict
from functools import partial

import numpy as np
import pandas as pd

from neuro_aif.data.dataset import factorize_rows
from neuro_aif.engine.specialization import virtual_machine as vm
from neuro_aif.engine.specialization.expressions import SpecializationError
from neuro_aif.engine.specialization.kernel_tracing import TrialCodes
from neuro_aif.engine.specialization.linker import Linker
from neuro_aif.fitting.likelihood.replay import Replay
from neuro_aif.fitting.likelihood.symbolic_regressors import RegressorRequest, trace_with_regressors
from neuro_aif.fitting.tracing.parameter_encoder import ParameterEncoder
from neuro_aif.fitting.tracing.symbolic_tasks import NO_PATH, SymbolicTasks
from neuro_aif.run.workers import map_in_threads
from neuro_aif.types import Flags, Floats, Ints

MIN_TRIALS_PER_ROUTINE = 3  # in a participant's data: with fewer, tracing costs more than it saves
MAX_PARTICIPANT_COST = 1_000_000  # their routine count times the largest `Routine.cost`: 1 to 2 s
MIN_STEPS_PER_THREAD = 4000  # about half a millisecond
NO_ROUTINE = -1


class SpecializedReplay:
    """The program for the rows of `replay`, along the paths that its contexts take near the prior medians.

    Args:
        replay: the trials.
        encoder: the encoder for `replay.contexts`.
        row_participant: the participant of each row.
        trial_index: the index of each (row, trial) among its participant's trials.
        trial_counts: the number of trials of each participant, including those outside `replay`.
        regressors: those to compute, besides the log probabilities.

    Raises:
        SpecializationError: if no participant's trials can be specialised.
    """

    def __init__(
        self,
        replay: Replay,
        encoder: ParameterEncoder,
        row_participant: Ints,
        trial_index: Ints,
        trial_counts: Ints,
        regressors: RegressorRequest,
    ) -> None:
        row, trial = np.nonzero(replay.trial_inputs.length)
        if not len(row) or trial_counts.max() < MIN_TRIALS_PER_ROUTINE or replay.layout.is_open_ended:
            raise SpecializationError("No trial can repeat often enough.")
        self._replay, self._tasks, self._linker = replay, SymbolicTasks(encoder, len(replay.contexts)), Linker()
        self._trial_counts, self._regressors = trial_counts, regressors
        context_path, is_last = self._tasks.context_path, np.append(np.diff(row) > 0, True)
        context = replay.context_index[row, trial]
        next_context = np.where(is_last, context, np.roll(context, -1))  # its carry-over ends this trial
        carry_over_path = self._tasks.find_carry_over_paths()[next_context]
        routine = self._link_trials(row, trial, context_path[context], carry_over_path, row_participant[row])
        if (routine == NO_ROUTINE).all():
            raise SpecializationError("No trial has a routine.")

        # Each row starts with a further call, which sets its state.
        first_calls = np.flatnonzero(np.roll(is_last, 1))
        start_paths, inverse = np.unique(context_path[replay.context_index[row[first_calls], 0]], return_inverse=True)
        start_routines = np.array([self._link_routine(None, path, path)[0] for path in start_paths.tolist()])[inverse]
        contexts = np.insert([context, next_context], first_calls, replay.context_index[row[first_calls], 0], axis=1)
        routine = np.insert(routine, first_calls, start_routines)
        row, trial = (np.insert(x, first_calls, x[first_calls]) for x in (row, trial))

        self._is_supported = np.bincount(row_participant[row], routine == NO_ROUTINE, len(trial_counts)) == 0
        self._row_participant, self._code = row_participant, self._linker.generate_code()
        self._thread_registers = defaultdict[int, vm.Registers](
            partial(vm.Registers, {"register": self._code.register_count})
        )
        keys = self._code.leaf_keys
        self._program = vm.Program(
            instructions=self._code.instructions,
            routine_starts=self._code.routine_starts,
            constants=keys[vm.CONSTANT],
            row_starts=np.searchsorted(row, np.arange(len(row_participant) + 1)),
            call_routine=routine,
            call_trial=trial_index[row, trial],
            trial_values=self._tasks.gather_trial_values(keys[vm.LOAD_TRIAL], contexts, len(keys[vm.LOAD_POINT])),
        )

    def _link_trials(self, row: Ints, trial: Ints, path: Ints, carry_over_path: Ints, participant: Ints) -> Ints:
        """Return the routine of each trial, or NO_ROUTINE if it has none or its participant would need too many."""
        inputs = self._replay.trial_inputs
        offers = np.empty((*inputs.length.shape, 0), int) if inputs.offers is None else inputs.offers
        fields = inputs.length, inputs.learning_enabled, inputs.outcomes, inputs.actions, offers
        codes = [x[row, trial].reshape(len(row), -1) for x in fields]
        routine_index = factorize_rows([path, carry_over_path, *np.hstack(codes).T])
        first_uses = np.unique(factorize_rows([participant, routine_index]), return_index=True)[1]
        routine_counts = np.bincount(participant[first_uses], minlength=len(self._trial_counts))
        is_eligible = routine_counts * MIN_TRIALS_PER_ROUTINE <= self._trial_counts
        first_uses = first_uses[is_eligible[participant[first_uses]]]
        routines = np.full(routine_index.max() + 1, NO_ROUTINE)
        for index, uses in pd.Series(first_uses).groupby(routine_index[first_uses]).indices.items():
            users, i = participant[first_uses[uses]], first_uses[uses[0]]
            if is_eligible[users].any():
                (length,), (learning_enabled,), *sequences = (tuple(x[i].tolist()) for x in codes)
                trial_codes = TrialCodes(length, learning_enabled, *sequences)
                routines[index], cost = self._link_routine(trial_codes, int(path[i]), int(carry_over_path[i]))
                is_eligible[users] &= routine_counts[users] * cost <= MAX_PARTICIPANT_COST
        return np.where(is_eligible[participant], routines[routine_index], NO_ROUTINE)

    def _link_routine(self, codes: TrialCodes | None, path: int, carry_over_path: int) -> tuple[int, float]:
        """Link the routine of a trial with `codes`, or of the start of a row.

        Returns:
            Its number and its `cost`; or NO_ROUTINE and infinity.
        """
        if NO_PATH not in (path, carry_over_path):
            pattern, values, guards = self._tasks.describe_task(path, carry_over_path)
            if routine := trace_with_regressors(self._tasks.encoded.structure, pattern, codes, self._regressors):
                return self._linker.add_routine(routine, values.__getitem__, guards), routine.cost
        return NO_ROUTINE, np.inf

    def write_outputs(
        self, values: Floats, participant_index: Ints, log_probability: Floats, regressors: Floats
    ) -> Flags:
        """Write the defined values of each point to two C-contiguous arrays.

        Args:
            values: the parameters as (point, parameter), in natural units.
            participant_index: the participant of each point.
            log_probability: as (point, trial, step).
            regressors: as (point, regressor and time, trial).

        Returns:
            A mask of the points that need the engine instead, whose outputs are undefined.
        """
        points = np.argsort(participant_index, kind="stable")
        bounds = np.searchsorted(participant_index[points], [self._row_participant, self._row_participant + 1])
        rows = np.flatnonzero((bounds[0] < bounds[1]) & self._is_supported[self._row_participant])
        evaluation = vm.Evaluation(
            groups=np.column_stack([rows, *bounds[:, rows]]),
            points=points,
            point_values=self._tasks.compute_point_values(self._code.leaf_keys[vm.LOAD_POINT], values),
            log_probability=log_probability,
            regressors=regressors,
            has_failed=~self._is_supported[participant_index],
        )

        def execute_groups(subset: slice) -> None:
            registers = self._thread_registers[threading.get_ident()]
            vm.execute_program(self._program, registers, evaluation, subset.start, subset.stop)

        map_in_threads(execute_groups, len(rows), log_probability.size // MIN_STEPS_PER_THREAD)
        return evaluation.has_failed > 0
