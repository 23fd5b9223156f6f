"""The engine inputs and tasks with which a model replays encoded trials."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import xarray as xr

from neuro_aif.data.dataset import TrialData, factorize_conditions
from neuro_aif.data.to_trial_inputs import TrialLayout, build_trial_inputs
from neuro_aif.errors import InputError
from neuro_aif.fitting.model_spec import ModelSpec
from neuro_aif.model import Task
from neuro_aif.run.simulation import replay_trial_inputs
from neuro_aif.types import Floats, Ints


def reject_noise(tasks: Iterable[Task]) -> None:
    if any(task.has_noise for task in tasks):
        raise InputError(
            "A task with Noise cannot be fitted: a run gives one sample path, and not a likelihood. Remove the Noise, "
            "and fit action_precision or lapse for variable choices."
        )


class Replay:
    """Trials that are ready for the engine. A run is one block under one set of parameter values.

    For an open-ended model, the trials of a block are the times of a single trial.

    Attributes:
        median_task: the task of the first context, at the prior medians.
        contexts: the distinct combinations of the trials' conditions.
        context_index: the index in `contexts` by (block, trial).
    """

    def __init__(self, model_spec: ModelSpec, trial_data: TrialData, missed: str) -> None:
        self.model_spec, self.trial_data, self.missed = model_spec, trial_data, missed
        self.contexts, context_index = factorize_conditions(trial_data.conditions, len(trial_data))
        task = model_spec.build_median_task(self.contexts[0])
        if task.lower is not None and task.model.trial_length is None:
            raise InputError("To be fitted, a task with a lower level needs a trial_length.")
        reject_noise([task])
        if task.own_outcomes:
            raise InputError(
                "A fit scores actions, and not the outcomes that an agent makes. Leave own_outcomes out of the task, "
                "so that those are taken as given, or make the response an action."
            )
        self.median_task = task
        self.model, self.terms, self.has_neurons = task.acting_model, [*task.terms], task.parameters.traits.has_neurons
        self.layout = TrialLayout.from_blocks(trial_data, task.model.trial_length is None)
        self.context_index = self.layout.to_grid(context_index, 0)
        if self.layout.is_open_ended:
            self.context_index = self.context_index[:, :1]
            if self._varies_within_blocks(context_index):
                raise InputError("An open-ended model cannot change within a block. Give it a trial_length.")
            if trial_data.learning is not None and self._varies_within_blocks(trial_data.learning):
                raise InputError("An open-ended model learns throughout a block or not at all. Give it a trial_length.")
        self.trial_inputs = build_trial_inputs(task, trial_data, self.layout, missed)

    def _varies_within_blocks(self, values: np.ndarray) -> bool:
        return bool((self.layout.to_grid(values, 0)[self.layout.row, 0] != values[self.layout.retained]).any())

    def build_tasks(self, values: Floats) -> list[Task]:
        """Build a task for each context under each row of `values`, which is (set, parameter) in natural units."""
        return [self.model_spec.build_task(point, context) for point in values for context in self.contexts]

    def index_runs(self, set_count: int) -> tuple[Ints, Ints]:
        """Index a run for each block under each of `set_count` sets of values.

        Returns:
            Each run's row of `trial_inputs`, and by (run, trial) an index in the order of `build_tasks`.
        """
        task_index = len(self.contexts) * np.arange(set_count)[:, None, None] + self.context_index
        rows = np.tile(np.arange(self.layout.row_count), set_count)
        return rows, task_index.reshape(len(rows), -1)

    def record_traces(self, values: Floats, record: str) -> xr.DataTree:
        """Replay the trials at one set of `values`, at the level `record`. Several blocks form the `agent` axis."""
        tasks, (rows, task_index) = self.build_tasks(values[None]), self.index_runs(1)
        block_names = np.array(pd.unique(self.trial_data.blocks[self.layout.retained]), str)
        return replay_trial_inputs(
            tasks,
            self.trial_inputs,
            row=rows,
            task_index=task_index,
            has_agents=len(block_names) > 1,
            coordinates={"agent": block_names} if len(block_names) > 1 else None,
            missed=self.missed,
            record=record,
        )
