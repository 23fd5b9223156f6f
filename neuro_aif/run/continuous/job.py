"""A batch of runs of continuous tasks, encoded for the continuous engine."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neuro_aif.data.trial_inputs import TrialInputs
from neuro_aif.declarations import BELIEFS, CONTINUOUS_VARIABLES, ENGINE, NEURAL
from neuro_aif.engine.continuous import encoding
from neuro_aif.engine.continuous.state import ContinuousBlock, Record
from neuro_aif.engine.continuous.vectors import WIDTH
from neuro_aif.errors import InputError
from neuro_aif.model import Task
from neuro_aif.model.continuous.equations import find_observable_states
from neuro_aif.model.continuous.world import bind_continuous_world
from neuro_aif.model.interventions import reject_noise_without_neurons
from neuro_aif.model.structure_signature import validate_same_structure
from neuro_aif.run.base_job import BaseJob
from neuro_aif.run.continuous.failures import make_failure_error
from neuro_aif.types import Flags, Ints

_KEYS_WITHOUT_SUMMARY = ("probability", "posterior", "utility")  # the choice computes these, even on the binary filter


class ContinuousJob(BaseJob):
    """The counterpart of `Job`, with the same arguments. `variable_keys` selects only among the beliefs.

    Args:
        upper_tasks: for a lower level, the task above each of `tasks`.
    """

    block_width = WIDTH

    def __init__(
        self,
        tasks: Sequence[Task],
        trial_inputs: TrialInputs,
        *,
        record_level: int,
        row: Sequence[int] | np.ndarray,
        task_index: ArrayLike,
        agents: ArrayLike = 0,
        seed: int = 0,
        variable_keys: Collection[str] | None = None,
        depth: int = 0,
        upper_tasks: Sequence[Task] = (),
    ) -> None:
        validate_same_structure(tasks)
        self.tasks, self.trial_inputs, self.seed, self.depth = tasks, trial_inputs, seed, depth
        self.model, self.run_count, self.lower = tasks[0].model, len(row), None
        parameters = tasks[0].parameters
        for task in tasks:
            reject_noise_without_neurons(task.interventions, parameters.traits)
        self.record_level = record_level if parameters.traits.has_neurons else min(record_level, BELIEFS)
        self.variables = [
            variable
            for variable in CONTINUOUS_VARIABLES
            if variable.level <= self.record_level
            and (variable_keys is None or variable.key in variable_keys or variable.level != BELIEFS)
        ]
        self.upper_outcomes = upper_tasks[0].model.outcomes[upper_tasks[0].links[0].modality] if upper_tasks else ()
        self.upper_time_count = upper_tasks[0].model.trial_length if upper_tasks else None
        variants, base_index, variant_index = _apply_changes(tasks, np.asarray(task_index), trial_inputs.trial_count)
        links = [upper_tasks[index].links if upper_tasks else () for index in base_index]
        self.encoded = encoding.encode_continuous_tasks(
            variants, trial_inputs.worlds or self._list_reflex_worlds(), links
        )
        self.sizes = encoding.compute_axis_sizes(
            self.encoded,
            self.run_count,
            trial_inputs.trial_count,
            parameters.iterations * (self.record_level >= NEURAL),
        )
        self.inputs = self.build_inputs(row, variant_index, agents)
        if trial_inputs.world is None:
            self.inputs.world = np.zeros((0, 0))
        self.record = Record()

    def _list_reflex_worlds(self) -> list[Any]:
        """Return the world to simulate in a replay. Only reflexes need one, for the effect of their actions."""
        if not self.model.reflexes:
            return []
        bound_world = bind_continuous_world(self.tasks[0].worlds(1)[0], self.model)
        return [(self.model, bound_world)] if bound_world.state_definitions or bound_world.outcome_definitions else []

    def _list_record_fields(self, record_level: int) -> list[str]:
        return [x.key for x in self.variables if x.source == ENGINE and x.level <= record_level]

    def count_level_record_bytes(self, record_level: int) -> int:
        return encoding.compute_record_bytes(self.sizes, self._list_record_fields(record_level))

    def count_block_bytes(self) -> int:
        return encoding.compute_block_bytes(self.sizes)

    def allocate_level_record(self) -> None:
        self.record = encoding.allocate_record(self.sizes, self._list_record_fields(self.record_level))

    def create_block(self) -> ContinuousBlock:
        summarises = any(x.level >= BELIEFS and x.key not in _KEYS_WITHOUT_SUMMARY for x in self.variables)
        return encoding.allocate_block(self.encoded, self.sizes, self.inputs, self.record, summarises)

    def finalize_level_record(self) -> None:
        """Raise InputError for the first run that failed, unless the job `tolerates_failures`.

        A state that causes outcomes only in the model, and not in the world, has no true value.
        """
        encoded = self.encoded
        if encoded.world_structure and self.record.true_state is not None:
            for name in find_observable_states(encoded.structure) - find_observable_states(encoded.world_structure):
                self.record.true_state[..., encoded.equations.state_names.index(name)] = np.nan
        for run in np.flatnonzero(self.find_failed_runs())[: 0 if self.tolerates_failures else 1]:
            raise self.make_failure_error(run)

    def find_failed_runs(self) -> Flags:
        return self.record.failure[:, 0] > 0

    def make_failure_error(self, run: int) -> InputError:
        """Return the error that describes the failure of `run`."""
        agent = int(self.inputs.agent[run]) if np.ptp(self.inputs.agent) else None
        return make_failure_error(self.encoded, self.record.failure[run].tolist(), agent, self.upper_time_count)


def _apply_changes(tasks: Sequence[Task], task_index: Ints, trial_count: int) -> tuple[list[Task], list[int], Ints]:
    """Expand the `changes` of `tasks` into tasks of their own.

    Returns:
        Those tasks; the index in `tasks` of each; and `task_index`, for (run, trial), as indices of them.
    """
    if tasks[0].changes is None:
        return list(tasks), list(range(len(tasks))), task_index
    variants, base_index, table = list[Task](), list[int](), np.empty((len(tasks), trial_count), int)
    for index, task in enumerate(tasks):
        validate_change_count(task, trial_count)
        for trial, variant in expand_changes(task).items():
            table[index, trial:] = len(variants)
            variants.append(variant)
            base_index.append(index)
    return variants, base_index, table[task_index, np.arange(trial_count)]


def expand_changes(task: Task) -> dict[int, Task]:
    """Return the task that is in effect from trial 0, and from each trial at which the `changes` of `task` begin."""
    schedule = task.changes if isinstance(task.changes, Mapping) else dict(enumerate(task.changes or ()))
    return {trial: task.replace(changes=None, **change or {}) for trial, change in {0: None, **schedule}.items()}


def validate_change_count(task: Task, trial_count: int) -> None:
    """Raise InputError if `task` has a list of changes that is shorter than `trial_count`."""
    if isinstance(task.changes, tuple) and len(task.changes) < trial_count:
        raise InputError(f"The task lists changes for {len(task.changes)} trials, but {trial_count} are needed.")
