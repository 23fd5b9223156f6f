"""One branch path through a task function: a formula for each of the engine's numbers, and the formulas' guards."""

import copy
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from neuro_aif.data.trial_inputs import TrialInputs
from neuro_aif.declarations import SCORES
from neuro_aif.engine.setup.encoding import ENCODED_SETTINGS, EncodedTasks
from neuro_aif.fitting.tracing.numpy_shims import Rebinder
from neuro_aif.fitting.tracing.tracer import Step, Trace, Traced, UntraceableError, locate_user_code
from neuro_aif.model import Task
from neuro_aif.model.task_factory import TaskFactory
from neuro_aif.model.world import count_steps
from neuro_aif.run.job import create_job
from neuro_aif.symbolic import allow_symbolic_numbers
from neuro_aif.types import Floats, Ints

RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-9, 1e-13  # between a formula and a real call

type StepLocations = dict[str, tuple[Ints, Ints]]
"""For each of the engine's arrays, the flat indices in a task's row that are traced, and the step of each."""

type StepSelector = Callable[[Task], list[int]]
"""Returns steps of a symbolic task's trace. It runs while the trace records, so it may evaluate the task's rules."""


class GuardedTrace(NamedTuple):
    """A traced call.

    Attributes:
        task: the result of a real call with the same arguments.
        symbolic_task: the result of the traced call.
        locations: a cache of `locate_steps`, by layout.
        selected_steps: the result of the StepSelector, if there was one.
    """

    task: Task
    symbolic_task: Task
    trace: Trace
    locations: dict[object, StepLocations]
    selected_steps: list[int]

    def locate_steps(self, tasks: Sequence[Task], encoded: EncodedTasks) -> StepLocations:
        """Return where this path's steps belong in `encoded`, the encoding of `tasks`, which include `task`."""
        key = encoded.structure, *(array.shape[1:] for array in encoded.rows.values())
        if key not in self.locations:
            with allow_symbolic_numbers():
                rows = encode_task_numbers([self.symbolic_task, *tasks]).rows
            self.locations[key] = {name: self._locate_in_row(array[0]) for name, array in rows.items()}
        return self.locations[key]

    def _locate_in_row(self, row: np.ndarray) -> tuple[Ints, Ints]:
        steps = np.array([x.step if isinstance(x, Traced) and x.trace is self.trace else -1 for x in row.flat], int)
        return np.flatnonzero(steps >= 0), steps[steps >= 0]


def encode_task_numbers(tasks: Sequence[Task]) -> EncodedTasks:
    """Encode `tasks` as a job would."""
    model = tasks[0].acting_model
    times = model.trial_length or 1
    outcomes, actions = np.zeros((1, 1, times, len(model.modalities))), np.zeros((1, 1, count_steps(model, times)))
    trial_inputs = TrialInputs.from_codes(model, outcomes, actions)
    return create_job(tasks, trial_inputs, record_level=SCORES, row=[0], task_index=0).encoded


def are_rows_close(actual: Floats, expected: Floats) -> bool:
    return np.allclose(actual, expected, RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE)


def trace_task_function(
    task_factory: TaskFactory,
    fixed_arguments: Mapping[str, object],
    traced_arguments: Mapping[str, float],
    task: Task,
    select_steps: StepSelector | None = None,
) -> GuardedTrace:
    """Trace `task_factory` with respect to `traced_arguments`. `task` is its result for the same arguments.

    Raises:
        UntraceableError: if the function does something that cannot be recorded.
    """
    _validate_task(task)
    trace, rebind, traced_factory = Trace(), Rebinder(), copy.copy(task_factory)
    try:
        with allow_symbolic_numbers():
            traced_factory.function = rebind(task_factory.function)
            numbers = {name: trace.record_step(Step(name), value) for name, value in traced_arguments.items()}
            symbolic_task = traced_factory({**fixed_arguments, **numbers})
            _validate_task(symbolic_task)
            encoded = encode_task_numbers([symbolic_task, task])
            selected_steps = select_steps(symbolic_task) if select_steps else []
        rebind.validate_assignments()
    except Exception as error:
        location = locate_user_code([*traceback.walk_tb(error.__traceback__)][::-1])
        message = " ".join(f"{type(error).__name__}: {error}".split())[:100]
        raise UntraceableError(trace.abort_reason or f"{location} needs plain numbers or arrays ({message})") from error
    finally:
        trace.is_recording = False
    if trace.abort_reason:
        raise UntraceableError(trace.abort_reason)
    is_valid = trace.evaluate_steps({name: np.array([x]) for name, x in traced_arguments.items()}, 1)[1]
    if not (is_valid.all() and all(are_rows_close(*array.astype(float)) for array in encoded.rows.values())):
        raise UntraceableError("a traced call and a real call return different tasks")
    return GuardedTrace(task, symbolic_task, trace, {}, selected_steps)


def _validate_task(task: Task) -> None:
    """Raise UntraceableError if running `task` reads numbers that are not in the engine's arrays."""
    features = [*task.hooks, *["a lower level"] * (task.lower is not None)]
    for feature in features + ["a planner"] * (task.parameters.planner is not None):
        raise UntraceableError(f"its task has {feature}")
    for name, value in vars(task.parameters).items():
        if isinstance(value, Traced) and name not in ENCODED_SETTINGS:
            raise UntraceableError(f"its {name} depends on a parameter")
