"""The engine's parameter arrays for many sets of values: from formulas where valid, and otherwise from real Tasks."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from neuro_aif.data.dataset import factorize_conditions
from neuro_aif.data.trial_inputs import TrialInputs
from neuro_aif.engine.setup.encoding import EncodedTasks
from neuro_aif.fitting.model_spec import REFUSAL_ERRORS, ModelSpec
from neuro_aif.fitting.tracing.guarded_trace import (
    GuardedTrace,
    StepSelector,
    are_rows_close,
    encode_task_numbers,
    trace_task_function,
)
from neuro_aif.fitting.tracing.tracer import UntraceableError
from neuro_aif.model import Task
from neuro_aif.run.job import Job, create_job
from neuro_aif.types import Floats, Ints

MAX_UNTRACED_LEVELS = 16
MAX_PATHS = 64  # for one combination of untraced conditions, including those that failed to trace
MAX_VERIFIED_CONTEXTS = 8  # per point
REFUSED = -1  # the template index of a request for which the task function raised


class TracedRequests(NamedTuple):
    path: GuardedTrace
    requests: Ints
    step_values: Floats  # (step, request)


class EncodedRequests(NamedTuple):
    """Request i starts from `tasks[template_index[i]]`. Those in `traced_requests` then take their path's formulas.

    Attributes:
        traced_requests: in the order of the first tasks.
        refusals: the exception of each request that the task function refused. Its rows are those of another task.
    """

    tasks: list[Task]
    template_index: Ints
    traced_requests: list[TracedRequests]
    refusals: dict[int, Exception]

    def build_job(self, trial_inputs: TrialInputs, task_index: Ints, **options: Any) -> Job:
        """Build a Job whose `task_index` indexes the requests."""
        if not self.traced_requests:
            return create_job(self.tasks, trial_inputs, task_index=self.template_index.clip(0)[task_index], **options)
        job = create_job(self.tasks, trial_inputs, task_index=task_index, **options)
        job.encoded = job.encoded._replace(rows=self.expand_rows(job.encoded))
        return job

    def expand_rows(self, encoded: EncodedTasks) -> dict[str, Floats]:
        """Return the engine's arrays with a row per request, from `encoded`, which has a row per task."""
        rows = {name: array.take(self.template_index, axis=0, mode="clip") for name, array in encoded.rows.items()}
        for path, requests, step_values in self.traced_requests:
            selection = slice(None) if len(requests) == len(self.template_index) else requests
            for name, (indices, steps) in path.locate_steps(self.tasks, encoded).items():
                for index, step in zip(indices.tolist(), steps.tolist()):
                    rows[name].reshape(len(self.template_index), -1)[selection, index] = step_values[step]
        return rows


class ParameterEncoder:
    """Encodes the tasks of `model_spec`. A request is a set of values in one context, which is a row of `columns`.

    Numeric conditions are traced along with the parameters. If that fails, those with few levels are left untraced,
    with a trace per level; then all conditions are; and finally every task is built by a real call.

    Attributes:
        select_steps: computes the `selected_steps` of each path.
        slow_path_reason: why some tasks have been built by real calls, or None.
    """

    def __init__(
        self, model_spec: ModelSpec, columns: Mapping[str, np.ndarray], select_steps: StepSelector | None = None
    ) -> None:
        self.model_spec, self.columns, self.select_steps = model_spec, columns, select_steps
        self._context_count = len(next(iter(columns.values()), [0]))
        self.parameter_indices = {
            name: np.broadcast_to(indices, self._context_count)
            for name, indices in model_spec.find_parameter_indices(columns).items()
            if name in model_spec.task_arguments
        }
        self._conditions = [name for name in model_spec.conditions if name in model_spec.task_arguments]
        numeric = [name for name in self._conditions if columns[name].dtype.kind in "fi"]
        varied = [name for name in numeric if len(pd.unique(columns[name])) > MAX_UNTRACED_LEVELS]
        self._attempts = list(dict.fromkeys([tuple(numeric), tuple(varied), ()])) if model_spec.allows_tracing else []
        self.slow_path_reason = None if self._attempts else "its traced formulas disagreed with a real call"
        self._reset_traces()

    def __getstate__(self) -> dict[str, Any]:
        """Omit the traces, whose numbers would be pickled as constants. A copy traces the function again."""
        return vars(self) | {"_paths": {}}

    @property
    def is_traced(self) -> bool:
        return bool(self._attempts)

    @property
    def min_path_count(self) -> int:
        """The number of combinations of the conditions that are untraced so far, each of which needs its own trace."""
        return len(self._untraced_contexts)

    def _reset_traces(self) -> None:
        traced = self._attempts[0] if self._attempts else ()
        plain = {name: self.columns[name] for name in self._conditions if name not in traced}
        self._untraced_contexts, self._untraced_context_index = factorize_conditions(plain, self._context_count)
        self._paths: dict[int, list[GuardedTrace | None]] = {}

    def __call__(self, values: Floats, point: Ints, context: Ints) -> EncodedRequests:
        """Encode request i at `values[point[i]]`, in natural units, in the context `context[i]`."""
        template_index, traced_requests = np.full(len(point), REFUSED), []
        while self._attempts:
            try:
                traced_requests = list(self._evaluate_traces(values, point, context))
                break
            except UntraceableError as error:
                del self._attempts[0]
                self.slow_path_reason = None if self._attempts else str(error)
                self._reset_traces()
        for path_index, (_, requests, _) in enumerate(traced_requests):
            template_index[requests] = path_index
        tasks, refusals = [path.task for path, _, _ in traced_requests], {}
        task_indices: dict[object, int | Exception] = {}
        for i in np.flatnonzero(template_index == REFUSED).tolist():
            point_values, c = values[point[i]], context[i]
            key = (
                *(self.columns[name][c] for name in self._conditions),
                *(point_values[indices[c]] for indices in self.parameter_indices.values()),
            )
            if key not in task_indices:
                result = self._build_task(point_values, c)
                task_indices[key] = result if isinstance(result, Exception) else len(tasks)
                tasks += [result] if isinstance(result, Task) else []
            if isinstance(index := task_indices[key], Exception):
                refusals[i] = index
            else:
                template_index[i] = index
        return EncodedRequests(tasks, template_index, traced_requests, refusals)

    def verify_formulas(self, values: Floats, point: Ints, context: Ints) -> bool:
        """Return whether the formulas reproduce real calls. The arguments are those of `__call__`.

        A point with over MAX_VERIFIED_CONTEXTS contexts is compared in one random context on each path that it takes.
        The lowest and the highest value of each traced argument on a path are always compared.
        """
        encoded_requests, rng = self(values, point, context), np.random.default_rng(0)
        sampled_requests, has_few_contexts = list[int](), np.bincount(point) <= MAX_VERIFIED_CONTEXTS
        for path, requests, step_values in encoded_requests.traced_requests:
            arguments = step_values[[step.function is None for step in path.trace.steps]]
            sampled_requests += requests[np.union1d(arguments.argmin(axis=1), arguments.argmax(axis=1))].tolist()
            requests = rng.permutation(requests)
            is_first = ~pd.Index(point[requests]).duplicated()
            sampled_requests += requests[is_first | has_few_contexts[point[requests]]].tolist()
        results = [self._build_task(values[point[i]], context[i]) for i in sampled_requests]
        real_tasks = [result for result in results if isinstance(result, Task)]
        if not results or len(real_tasks) < len(results):
            return not results
        combined = encoded_requests._replace(tasks=[*encoded_requests.tasks, *real_tasks])
        encoded = encode_task_numbers(combined.tasks)
        return all(
            are_rows_close(array[sampled_requests], encoded.rows[name][-len(real_tasks) :])
            for name, array in combined.expand_rows(encoded).items()
        )

    def _build_task(self, values: Floats, context: int) -> Task | Exception:
        """Call the task function, and return its task or the exception with which it refuses `values`."""
        try:
            return self.model_spec.build_task(values, {name: x.item(context) for name, x in self.columns.items()})
        except REFUSAL_ERRORS as error:
            return error

    def _evaluate_traces(self, values: Floats, point: Ints, context: Ints) -> Iterator[TracedRequests]:
        """Yield the requests that take each path, tracing a new path for a request that takes none."""
        arguments = {
            name: values[point, indices[context]] if np.ptp(indices) else values[:, indices[0]].take(point)
            for name, indices in self.parameter_indices.items()
        }
        arguments |= {name: self.columns[name].take(context) for name in self._attempts[0]}
        groups = {0: np.arange(len(point))}
        if len(self._untraced_contexts) > 1:
            groups = pd.Series(point).groupby(self._untraced_context_index[context]).indices
        for context_key, remaining in groups.items():
            paths, path_index = self._paths.setdefault(context_key, []), 0
            while len(remaining) and path_index < MAX_PATHS:
                if path_index == len(paths):
                    first = remaining[0]
                    if isinstance(task := self._build_task(values[point[first]], context[first]), Task):
                        paths.append(
                            self._trace_path(context_key, {k: x.item(first) for k, x in arguments.items()}, task)
                        )
                    if not isinstance(task, Task) or paths[-1] is None:
                        remaining = remaining[1:]
                        path_index = len(paths)
                        continue
                if (path := paths[path_index]) is not None:
                    selected = (
                        arguments if len(remaining) == len(point) else {k: x[remaining] for k, x in arguments.items()}
                    )
                    step_values, is_valid = path.trace.evaluate_steps(selected, len(remaining))
                    if is_valid.any():
                        yield TracedRequests(
                            path, remaining[is_valid], step_values if is_valid.all() else step_values[:, is_valid]
                        )
                    remaining = remaining[~is_valid]
                path_index += 1
            if len(remaining):
                self.slow_path_reason = self.slow_path_reason or f"it has over {MAX_PATHS} combinations of branches"

    def _trace_path(self, context_key: int, traced_arguments: Mapping[str, float], task: Task) -> GuardedTrace | None:
        """Trace a new path. Return None for an untraceable branch of a function that has a traceable one."""
        model_spec = self.model_spec
        fixed = {name: value for name, value in model_spec.fixed.items() if name in model_spec.task_arguments}
        try:
            return trace_task_function(
                model_spec.task_factory,
                {**fixed, **self._untraced_contexts[context_key]},
                traced_arguments,
                task,
                self.select_steps,
            )
        except UntraceableError as error:
            if not self._paths[context_key]:
                raise
            self.slow_path_reason = self.slow_path_reason or f"for some values {error}"
            return None


def can_trace(model_spec: ModelSpec, columns: Mapping[str, np.ndarray]) -> bool:
    """Return whether the task function can be traced at the prior medians, in the first row of `columns`."""
    encoder, first = ParameterEncoder(model_spec, columns), np.zeros(1, int)
    encoder(model_spec.medians[None], first, first)
    return encoder.is_traced


def build_median_tasks(
    model_spec: ModelSpec, columns: Mapping[str, np.ndarray], row_count: int
) -> tuple[list[Task], Ints]:
    """Return tasks at the prior medians, and for each row of `columns` the index of one with the same support."""
    distinct_contexts, context_index = factorize_conditions(columns, row_count)
    first, support_index = model_spec.build_median_task(distinct_contexts[0]), np.arange(len(distinct_contexts))
    if len(distinct_contexts) > MAX_UNTRACED_LEVELS:
        priors = {name: dataclasses.replace(prior, by=None) for name, prior in model_spec.priors.items()}
        plain = dataclasses.replace(model_spec, priors=priors)
        encoded_requests = ParameterEncoder(plain, distinct_contexts.columns)(
            plain.medians[None], np.zeros_like(support_index), support_index
        )
        support_index = pd.factorize(encoded_requests.template_index)[0]  # a path's guards fix which entries are 0
    others = [
        model_spec.build_median_task(distinct_contexts[i]) for i in np.unique(support_index, return_index=True)[1][1:]
    ]
    return [first, *others], support_index[context_index]
