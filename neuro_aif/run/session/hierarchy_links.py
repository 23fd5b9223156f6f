"""Links that set a lower level's habits, preferences or precision, and the evidence that they return.

A Link to an initial state is implemented in `engine/kernels/hierarchy.py`.
"""

from typing import cast

import numpy as np

from neuro_aif.engine.generated_types import SETTING
from neuro_aif.engine.state import Block
from neuro_aif.model import HabitLink, PrecisionLink, PreferenceLink, Task
from neuro_aif.model.links import ParameterLink
from neuro_aif.model.sparse_table import LOG_FLOOR, Table
from neuro_aif.run.job import Job
from neuro_aif.run.session.lane_writer import LaneWriter
from neuro_aif.types import Floats

_MIN_BETA_FRACTION = 1 / 64  # the lower bound on (β - affective charge) / β


def _log_with_floor(x: Floats) -> Floats:
    return np.log(x + LOG_FLOOR)


def _list_discrete_links(task: Task) -> list[ParameterLink]:
    """List the parameter links of `task`, whose lower level is discrete, and so has no ValueLink."""
    return cast(list[ParameterLink], task.parameter_links)


class ParameterLinks:
    """Applies the parameter links of a job between its `upper` and `lower` blocks."""

    def __init__(self, job: Job, upper: Block, lower: Block) -> None:
        assert job.lower is not None
        self._tasks, self._upper, self._lower = job.tasks, upper, lower
        self._lane_writer = LaneWriter(job.lower.encoded, lower)

    def _list_active_lanes(self) -> list[tuple[int, Task]]:
        lanes = np.flatnonzero(self._upper.clock.active[0]).tolist()
        return [(lane, self._tasks[self._upper.model.task_index[lane]]) for lane in lanes]

    def _get_outcome_slice(self, modality: int) -> slice:
        return slice(*self._upper.layout.outcome_starts[modality : modality + 2])

    def _compute_expected_value(self, link: ParameterLink, lane: int) -> Floats:
        """Return the columns of `link`, averaged over the outcome that the upper level predicts in `lane`."""
        predicted = self._upper.scratch.predicted[self._get_outcome_slice(link.modality), lane]
        return ((link.betas if isinstance(link, PrecisionLink) else link.matrix) * predicted).sum(axis=-1)

    def set_lower_parameters(self) -> None:
        """Set the lower level's linked habits, preferences and precision to their expected values."""
        for lane, task in self._list_active_lanes():
            for link in _list_discrete_links(task):
                expected = self._compute_expected_value(link, lane)
                if isinstance(link, HabitLink):
                    self._lane_writer.set_array(lane, "habits", 0, Table.from_dense(expected))
                elif isinstance(link, PreferenceLink):
                    self._lane_writer.set_array(
                        lane, "preferences", link.lower_modality, Table.from_dense(_log_with_floor(expected)[:, None])
                    )
                else:
                    self._lower.model.settings[SETTING.beta, self._lane_writer.get_lane_slice(lane)] = expected

    def update_upper_evidence(self) -> None:
        """Multiply each linked modality's evidence by the likelihood of the lower level's trial under each outcome."""
        upper = self._upper
        for lane, task in self._list_active_lanes():
            log_likelihoods: dict[int, Floats] = {}
            for link in _list_discrete_links(task):
                log_likelihoods[link.modality] = log_likelihoods.get(link.modality, 0.0) + self._compute_log_likelihood(
                    link, lane
                )
            for g, log_likelihood in log_likelihoods.items():
                evidence = upper.history.observation[upper.clock.now, self._get_outcome_slice(g), lane]
                if any(link.modality == g for link in task.state_links):
                    log_likelihood = log_likelihood + _log_with_floor(evidence)
                elif upper.scheme.spm.sends_posterior:
                    log_likelihood = log_likelihood + _log_with_floor(
                        upper.scratch.predicted[self._get_outcome_slice(g), lane]
                    )
                weights = np.exp(log_likelihood - log_likelihood.max())
                evidence[:] = weights / weights.sum()

    def _compute_log_likelihood(self, link: ParameterLink, lane: int) -> Floats:
        """Return the log-likelihood of the lower level's trial in `lane` under each outcome of `link`."""
        trial_buffer = self._lower.trial_buffer
        time_count = int(trial_buffer.length[0, lane])
        if isinstance(link, HabitLink):
            return self._compute_habit_log_likelihood(link, lane, time_count)
        if isinstance(link, PreferenceLink):
            outcome_slice = slice(*self._lower.layout.outcome_starts[link.lower_modality :][:2])
            observations = trial_buffer.observation[:time_count, outcome_slice, lane]
            if self._upper.scheme.spm.sends_posterior:
                return (
                    link.matrix.T
                    * (observations * _log_with_floor(self._compute_expected_value(link, lane))).sum(axis=0)
                ).sum(axis=1)
            return _log_with_floor((observations[observations.any(axis=1), :, None] * link.matrix).sum(axis=1)).sum(
                axis=0
            )
        # The evidence for an exponential prior over γ with rate β is β / (β - charge).
        charge = trial_buffer.affective_charge[max(time_count - 2, 0), lane]
        return -link.gain * np.log(np.maximum(1 - charge / link.betas, _MIN_BETA_FRACTION))

    def _compute_habit_log_likelihood(self, link: HabitLink, lane: int, time_count: int) -> Floats:
        """Score the policy posterior, divided by the top-down habits. A receding horizon has one per action."""
        layout, trial_buffer = self._lower.layout, self._lower.trial_buffer
        posteriors = trial_buffer.posterior[:time_count, :, lane]
        if self._upper.scheme.spm.sends_posterior:
            return _log_with_floor(
                (link.matrix.T * posteriors[max(time_count - 1 - bool(layout.horizon), 0)]).sum(axis=1)
            )
        takes_chosen_action = (
            layout.plans[:, 0] == trial_buffer.chosen[: time_count - 1, lane, None] if layout.horizon else None
        )
        evidence = (posteriors[-1:] if takes_chosen_action is None else posteriors[:-1] * takes_chosen_action) + 1e-300
        evidence = evidence / (self._compute_expected_value(link, lane) + LOG_FLOOR)
        return _log_with_floor((evidence[:, :, None] * link.matrix).sum(axis=1) / evidence.sum(axis=1)[:, None]).sum(
            axis=0
        )
